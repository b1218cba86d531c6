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

COMPARED = 16  # prompts whose logits are compared
LIKELIEST = 200  # tokens that the server reports
SLOTS = 32
START_SECONDS = 120


@dataclass(frozen=True)
class Server:
    address: Path  # of its socket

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
        found = self._ask("/completion", body)
        return sorted(found, key=lambda each: each["index"]) if isinstance(found, list) else [found]

    def log_probabilities(self, prompts: Sequence[Prompt], vocabulary: int) -> np.ndarray:
        """Of the next token (prompts, vocabulary); NaN for those that the server does not report."""
        found = np.full((len(prompts), vocabulary), np.nan)
        for row, each in zip(found, self._complete(prompts, n_predict=1, n_probs=LIKELIEST), strict=True):
            for token in each["completion_probabilities"][0]["top_logprobs"]:
                row[token["id"]] = token["logprob"]
        return found

    def answers(self, prompts: Sequence[Prompt], stop: StopRule) -> list[Answer | None]:
        ends = [f"{digit}\n" for digit in range(10)]
        found = self._complete(prompts, n_predict=stop.max_tokens, stop=ends, return_tokens=True)
        return [_answer(each["tokens"], stop) for each in found]


def _answer(tokens: list[int], stop: StopRule) -> Answer | None:
    written = tokens[: next((end for end in range(len(tokens)) if stop.done(tokens[:end])), None)]
    return INTEGERS.parse(stop.text(written), stop.done(written))


@contextmanager
def serving(program: str, model: Path, folder: Path, *options: str) -> Iterator[Server]:
    server, log = Server(folder / "server.sock"), folder / "server.log"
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
    wording, model = Wording(**repair.prompt), Model.load(repair.model["name"], dtype="float32")
    problems = draw_problems("add", [options.digits], {"test": options.n}, wording.seed)
    prompts, stop = (
        wording.prompts(problems, model.tokenizer),
        model.stop_rule(PromptSettings().max_tokens, INTEGERS.ending),
    )
    few, truth = prompts[:COMPARED], np.array([problem.answer for problem in problems])

    there, answers = [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        vector, converted = numlever.export(repair, out=folder / "vector.gguf"), options.gguf or folder / "model.gguf"
        if not options.gguf:
            write_model(model.hf, model.tokenizer, converted)
        for flags in ((), ("--control-vector", str(vector))):
            with serving(options.server, converted, folder, *flags) as server:
                there.append(server.log_probabilities(few, model.config.vocab_size))
                answers.append(np.array(server.answers(prompts, stop)))

    shift, plain = there[1] - there[0], _log_probabilities(model, few, ())
    print(f"In llama.cpp the vector shifts log-probabilities by {np.nanmean(abs(shift)):.3f} on average.")
    misplaced = replace(repair, layers=tuple(layer + 1 for layer in repair.layers))
    for label, own in (("numlever's shift", repair), ("Control: the shift from one layer higher", misplaced)):
        gap = abs(shift - (_log_probabilities(model, few, own.edits) - plain))
        print(f"{label} differs by {np.nanmean(gap):.2g} on average and {np.nanmax(gap):.2g} at most.")
    here = model.decode(prompts, [(), repair.edits], stop).tokens.tolist()
    for label, found, tokens in zip(("without", "with"), answers, here, strict=True):
        agree = rate(found == np.array([_answer([token for token in own if token >= 0], stop) for own in tokens]))
        right = rate(found == truth)
        print(f"llama.cpp {label} it: {percent(right)} right; as in numlever {percent(agree)}.")


if __name__ == "__main__":
    main()
