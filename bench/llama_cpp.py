"""Checks an exported control vector in llama.cpp: does it shift the logits as in numlever, and fix as many answers?

Usage: python -m bench.llama_cpp runs/fix/repairs/constant.safetensors [--server PATH/llama-server]
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from http.client import HTTPConnection
from pathlib import Path
from socket import AF_UNIX, socket
from typing import Any

import numpy as np
import torch

import numlever
from bench.gguf_model import write_model
from numlever import Repair
from numlever.engine import Arm, StopRule
from numlever.methods.stats import rate
from numlever.model import Model
from numlever.reporting.words import percent
from numlever.settings import PromptSettings
from numlever.tasks import Answer, Prompt, Wording, draw_problems
from numlever.tasks.answers.rule import INTEGERS

COMPARED = 16  # The logits of so many prompts are compared.
LIKELIEST = 200  # The server reports so many of the likeliest tokens.
SLOTS = 32
START_SECONDS = 120


@dataclass(frozen=True)
class Server:
    """A client of a llama-server that listens on the Unix socket at `address`."""

    address: Path

    def _ask(self, route: str, body: dict[str, Any] | None = None) -> Any:
        connection = HTTPConnection("localhost")
        with socket(AF_UNIX) as connection.sock:
            connection.sock.connect(str(self.address))
            connection.request("POST" if body else "GET", route, json.dumps(body) if body else None)
            return json.load(connection.getresponse())

    def is_ready(self) -> bool:
        try:
            return self._ask("/health").get("status") == "ok"
        except OSError:
            return False

    def _complete(self, prompts: Sequence[Prompt], **options: Any) -> list[dict[str, Any]]:
        body = {"prompt": [prompt.ids for prompt in prompts], "samplers": ["top_k"], "top_k": 1, **options}
        response = self._ask("/completion", body)
        if not isinstance(response, list):
            return [response]
        return sorted(response, key=lambda completion: completion["index"])

    def log_probabilities(self, prompts: Sequence[Prompt], vocabulary: int) -> np.ndarray:
        """Returns the next token's log-probabilities (prompts, vocabulary), with NaN where the server gives none."""
        log_probabilities = np.full((len(prompts), vocabulary), np.nan)
        completions = self._complete(prompts, n_predict=1, n_probs=LIKELIEST)
        for row, completion in zip(log_probabilities, completions, strict=True):
            for token in completion["completion_probabilities"][0]["top_logprobs"]:
                row[token["id"]] = token["logprob"]
        return log_probabilities

    def answers(self, prompts: Sequence[Prompt], stop: StopRule) -> list[Answer | None]:
        ends = [f"{digit}\n" for digit in range(10)]
        completions = self._complete(prompts, n_predict=stop.max_tokens, stop=ends, return_tokens=True)
        return [_answer(completion["tokens"], stop) for completion in completions]


def _answer(tokens: list[int], stop: StopRule) -> Answer | None:
    """Returns the answer that the tokens give, read up to where the stop rule would have ended them."""
    end = next((count for count in range(len(tokens)) if stop.done(tokens[:count])), len(tokens))
    written = tokens[:end]
    return INTEGERS.parse(stop.text(written), stop.done(written))


@contextmanager
def serving(program: str, model: Path, folder: Path, *options: str) -> Iterator[Server]:
    """Runs llama-server on a socket in `folder` for the length of the block."""
    server = Server(folder / "server.sock")
    log = folder / "server.log"
    server.address.unlink(missing_ok=True)
    exact = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off", "--cache-ram", "0"]
    sizes = ["--parallel", str(SLOTS), "--ctx-size", str(256 * SLOTS), "--threads", str(torch.get_num_threads())]
    command = [program, "--model", str(model), "--host", str(server.address), *exact, *sizes, *options]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not server.is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"llama-server did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.2)
            yield server
        finally:
            process.kill()


def _log_probabilities(model: Model, prompts: Sequence[Prompt], edits: Arm) -> np.ndarray:
    states = model.read(prompts, ["last"], [model.n_layers - 1], [edits])[0, 0, 0]
    return model.unembed(states).log_softmax(dim=1).numpy()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.llama_cpp", description=__doc__)
    parser.add_argument("repair", type=Path)
    parser.add_argument("--server", default="llama-server")
    parser.add_argument("--gguf", type=Path, help="the repair's model, if it is converted already")
    parser.add_argument("--digits", type=int, default=5)
    parser.add_argument("--n", type=int, default=300)
    options = parser.parse_args(arguments)
    repair = Repair.load(options.repair)
    wording = Wording(**repair.prompt)
    model = Model.load(repair.model["name"], dtype="float32")
    problems = draw_problems("add", [options.digits], {"test": options.n}, wording.seed)
    prompts = wording.prompts(problems, model.tokenizer)
    max_tokens = PromptSettings().token_limit(wording, model.tokenizer, model.hf, prompts)
    stop = model.stop_rule(max_tokens, INTEGERS.ending)
    compared = prompts[:COMPARED]
    truth = np.array([problem.answer for problem in problems])

    # Each list gets an entry without the control vector, and then one with it.
    server_log_probabilities = []
    server_answers = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        vector = numlever.export(repair, out=folder / "vector.gguf")
        converted = options.gguf or folder / "model.gguf"
        if not options.gguf:
            write_model(model.hf, model.tokenizer, converted)
        for flags in ((), ("--control-vector", str(vector))):
            with serving(options.server, converted, folder, *flags) as server:
                server_log_probabilities.append(server.log_probabilities(compared, model.config.vocab_size))
                server_answers.append(np.array(server.answers(prompts, stop)))

    server_shift = server_log_probabilities[1] - server_log_probabilities[0]
    print(f"In llama.cpp the vector shifts log-probabilities by {np.nanmean(abs(server_shift)):.3f} on average.")
    clean = _log_probabilities(model, compared, ())
    misplaced = replace(repair, layers=tuple(layer + 1 for layer in repair.layers))
    for label, applied in (("numlever's shift", repair), ("Control: the shift from one layer higher", misplaced)):
        shift = _log_probabilities(model, compared, applied.edits) - clean
        gap = abs(server_shift - shift)
        print(f"{label} differs by {np.nanmean(gap):.2g} on average and {np.nanmax(gap):.2g} at most.")
    tokens_by_arm = model.decode(prompts, [(), repair.edits], stop).tokens.tolist()
    for label, answers, padded_rows in zip(("without", "with"), server_answers, tokens_by_arm, strict=True):
        expected = [_answer([token for token in row if token >= 0], stop) for row in padded_rows]
        agreement = rate(answers == np.array(expected))
        accuracy = rate(answers == truth)
        print(f"llama.cpp {label} it: {percent(accuracy)} right; as in numlever {percent(agreement)}.")


if __name__ == "__main__":
    main()
