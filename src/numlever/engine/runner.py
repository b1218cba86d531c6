"""Takes tokenised prompts through a model in batches, under many arms of edits at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from numlever.engine.attaching import taken_over
from numlever.engine.batching import (
    BATCHES_TOGETHER,
    CPU_READ_LANES,
    FEWEST_TOKENS,
    MOST_LANES,
    is_out_of_memory,
    lanes_that_fit,
    pack,
)
from numlever.engine.decoding import Decoding
from numlever.engine.edits import Arm, Boost, Replace
from numlever.engine.engines import PlainEngine, SharingEngine
from numlever.engine.lanes import Lanes
from numlever.engine.network import Network, unwrapped, weight_of
from numlever.engine.parts import Parts
from numlever.engine.reading import Reader, places_of
from numlever.engine.stopping import StopRule
from numlever.engine.transfers import rows_of, sent
from numlever.errors import NumleverError
from numlever.tasks import Prompt

Run = Callable[[Sequence[Arm], np.ndarray], None]  # is given some pairs of row and arm
Cut = Callable[[np.ndarray], list[np.ndarray]]  # gives the places of each part of some pairs
Score = Callable[[np.ndarray, Tensor], Tensor]  # from some rows and their last logits, on the device, a value for each
Keep = Tensor | Score | None  # of the logits: some tokens', a score, or all
HEAD_ROWS = 512  # the most rows of logits that `unembed` holds on the device


@dataclass(frozen=True)
class Generation:
    tokens: np.ndarray  # (arms, rows, max_tokens), filled up with -1
    activations: Tensor  # (1, sites, positions, rows, width) of the first arm, in float32


class Runner:
    """The model is never moved, cast or left changed."""

    def __init__(self, hf: Any) -> None:
        self.hf, self.network = unwrapped(hf), Network(unwrapped(hf))
        self.engine: type[SharingEngine | PlainEngine] = SharingEngine
        self.config = hf.config.get_text_config(decoder=True)
        self.n_layers = len(self.network.blocks)
        self.d_model: int = self.config.hidden_size
        self.parts = Parts(self.network, self.d_model)
        self.batch = lanes_that_fit(hf, self.network.device)  # the most lanes in one pass, if they are short
        self.shrunk_to: int | None = None  # set when memory ran out and a batch was halved

    @property
    def dtype(self) -> torch.dtype:
        return self.hf.dtype

    def lanes(self, tokens: int) -> int:
        """The most lanes of that length in one pass."""
        return max(self.batch * FEWEST_TOKENS // max(tokens, FEWEST_TOKENS), 1)

    def lanes_together(self, tokens: int) -> int:
        """The most whose batches fill each other up while they decode."""
        return min(BATCHES_TOGETHER * self.lanes(tokens), MOST_LANES)

    def read(
        self,
        prompts: Sequence[Prompt],
        at: Sequence[str] | np.ndarray,
        sites: Sequence[Any],
        arms: Sequence[Arm] = ((),),
        wanted: np.ndarray | None = None,
    ) -> Tensor:
        """Activations (arms, sites, positions, rows, width), in float32 on the CPU, at names or at tokens."""
        return self.reading(prompts, at, sites, arms, wanted, stacked=True).stack

    def reading(
        self,
        prompts: Sequence[Prompt],
        at: Sequence[str] | np.ndarray,
        sites: Sequence[Any],
        arms: Sequence[Arm] = ((),),
        wanted: np.ndarray | None = None,
        stacked: bool = False,
    ) -> Reader:
        """Answer steps are teacher-forced. Nothing runs above the highest site or after the last position."""
        wanted = np.ones((len(arms), len(prompts)), dtype=bool) if wanted is None else wanted
        more = max((len(prompt.answer_ids) for prompt in prompts), default=0)
        places = at if isinstance(at, np.ndarray) else places_of(prompts, at)
        reader = Reader(self.parts, prompts, places, sites, len(arms), stacked)
        self._check(prompts, arms, wanted, more)

        def run(arms: Sequence[Arm], pairs: np.ndarray) -> None:
            length = int(reader.places[pairs[:, 0]].max(initial=0)) + 1
            lanes = Lanes(pairs, prompts, arms, room=max(length - len(prompts[pairs[0, 0]]), 0))
            live, top = np.arange(len(lanes)), max(site.layer for site in reader.sites)
            with reader.watching(lanes, live) as watch:
                self.engine(self.network, lanes).advance(live, length, top, watch)

        most = CPU_READ_LANES * len(arms) if self.network.device.type == "cpu" else MOST_LANES
        self._in_batches(prompts, arms, wanted, run, partial(self._batches, prompts, more=more, most=most))
        self._finish(reader)
        return reader

    def decode(
        self,
        prompts: Sequence[Prompt],
        arms: Sequence[Arm],
        stop: StopRule,
        *,
        wanted: np.ndarray | None = None,
        at: Sequence[str] = (),
        sites: Sequence[Any] = (),
    ) -> Generation:
        """The plain argmax continuation of each prompt under each arm.

        `wanted` (arms, rows) leaves pairs out. The first arm's activations at the positions `at` are read on the
        way; for answer steps, a teacher-forced run goes beside it.
        """
        wanted = np.ones((len(arms), len(prompts)), dtype=bool) if wanted is None else wanted
        reader, most = Reader(self.parts, prompts, places_of(prompts, at), sites), wanted * stop.max_tokens
        given = np.zeros_like(most)
        if forced := any(row.max(initial=0) >= len(p) for p, row in zip(prompts, reader.places, strict=True)):
            arms, most = [arms[0], *arms], np.vstack([wanted[0], most])
            given = np.vstack([[len(prompt.answer_ids) for prompt in prompts], given])
        tokens = self._decode(prompts, arms, stop, given, most, reader)
        self._finish(reader)
        return Generation(tokens[int(forced) :], reader.stack)

    def resume(self, prompts: Sequence[Prompt], arms: Sequence[Arm], stop: StopRule, most: np.ndarray) -> np.ndarray:
        """Feeds each prompt's `answer_ids`, then generates up to `most` (arms, rows) tokens, laid out as above.

        Prompts that differ only in how much of the answer they give share all their work.
        """
        given = np.tile([len(prompt.answer_ids) for prompt in prompts], (len(arms), 1))
        return self._decode(prompts, arms, stop, given, most, Reader(self.parts, prompts, places_of(prompts, ()), ()))

    def _decode(
        self,
        prompts: Sequence[Prompt],
        arms: Sequence[Arm],
        stop: StopRule,
        given: np.ndarray,
        most: np.ndarray,
        reader: Reader,
    ) -> np.ndarray:
        """Each pair of arm and row is fed `given` tokens of the right answer, and then writes up to `most`."""
        steps = int((given + most).max(initial=1))
        self._check(prompts, arms, most > 0, steps - 1)
        tokens = np.full((*most.shape, int(most.max(initial=1))), -1, dtype=np.int32)
        more = steps // 2  # answers that end make room for those that run on

        def run(arms: Sequence[Arm], pairs: np.ndarray) -> None:
            lanes = Lanes(pairs, prompts, arms, room=steps)
            own, full = (lanes.arm, lanes.row), self.lanes(int(lanes.starts.max()) + more)
            decoding = Decoding(lanes, given[own], most[own], stop, reader, self._argmax)
            decoding.run(partial(self.engine, self.network, lanes), self._batches(prompts, pairs, more), full)
            tokens[own] = decoding.written(tokens.shape[2])

        def cut(pairs: np.ndarray) -> list[np.ndarray]:
            return _whole_rows(pairs[:, 0], self.lanes_together(max(map(len, prompts)) + more))

        self._in_batches(prompts, arms, most > 0, run, cut)
        return tokens

    def last_logits(
        self, prompts: Sequence[Prompt], arms: Sequence[Arm], keep: Keep = None, most: int = MOST_LANES
    ) -> Tensor:
        """(arms, rows, ...) on the CPU: the float32 logits after each prompt. Only what is kept leaves the device."""
        wanted, found = np.ones((len(arms), len(prompts)), dtype=bool), list[Tensor]()
        self._check(prompts, arms, wanted, 0)

        def run(arms: Sequence[Arm], pairs: np.ndarray) -> None:
            lanes = Lanes(pairs, prompts, arms, room=0)
            live = np.arange(len(lanes))
            logits, stream = self.engine(self.network, lanes).advance(live, int(lanes.starts[0]), None, None)
            assert logits is not None
            self._argmax(logits)  # refuses NaN
            if callable(keep):
                own = keep(lanes.row, rows_of(logits, stream).float()).cpu()
            else:
                own = (logits if keep is None else logits[:, sent(keep, logits.device)]).float().cpu()[stream]
            if not found:
                found.append(own.new_empty(*wanted.shape, *own.shape[1:]))
            found[0][lanes.arm, lanes.row] = own

        self._in_batches(prompts, arms, wanted, run, partial(self._batches, prompts, more=0, most=most))
        return found[0]

    def unembed(self, outputs: Tensor, keep: Keep = None) -> Tensor:
        """Logits (n, tokens) for outputs of the last block (n, d_model), or what `keep` makes of them.

        The model's own forward resumes after that block, so no norm, scale, cap or bias is missed.
        """
        arms = [(Replace(self.n_layers - 1, outputs),)]
        return self.last_logits([Prompt((0,))] * len(outputs), arms, keep, HEAD_ROWS)[0]

    def choices(self, outputs: Tensor) -> np.ndarray:
        """The token that follows from each output of the last block (n, d_model)."""
        if not len(outputs):
            return np.zeros(0, dtype=np.int64)
        return self.unembed(outputs, lambda _, logits: logits.argmax(dim=-1)).numpy()

    def unembedding_rows(self, tokens: Sequence[int]) -> Tensor:
        """The rows of the output matrix (tokens, d_model)."""
        weight = weight_of(self.hf.get_output_embeddings())
        if weight.shape[1] != self.d_model:
            raise NumleverError(
                "The output matrix is not as wide as the residual stream, so its rows cannot be added to a state."
            )
        return weight[list(tokens)].float().cpu()

    def _in_batches(
        self, prompts: Sequence[Prompt], arms: Sequence[Arm], wanted: np.ndarray, run: Run, cut: Cut
    ) -> None:
        """Calls `run` on each part of the (row, arm) pairs. Edits that are attached to the model join every arm."""
        order = np.array(sorted(range(len(prompts)), key=lambda row: (len(prompts[row]), prompts[row].ids)), dtype=int)
        with taken_over(self, prompts) as groups, self.network.running():
            for attached, rows in groups.items():
                places, arm_numbers = np.nonzero((wanted & rows).T[order])
                if len(pairs := np.stack([order[places], arm_numbers], axis=1)):
                    self.halving([pairs[part] for part in cut(pairs)], partial(run, [attached + arm for arm in arms]))

    def _batches(
        self, prompts: Sequence[Prompt], pairs: np.ndarray, more: int, most: int = MOST_LANES
    ) -> list[np.ndarray]:
        """Places among `pairs`, with room for `more` tokens. A batch has one prompt length, so nothing is padded."""
        lengths = np.array([len(prompts[row]) for row in pairs[:, 0].tolist()])
        return [
            places[part]
            for length in np.unique(lengths).tolist()
            for places in [np.flatnonzero(lengths == length)]
            for part in _whole_rows(pairs[places, 0], min(self.lanes(length + more), most))
        ]

    def halving(self, batches: Sequence[np.ndarray], run: Callable[[np.ndarray], None]) -> list[np.ndarray]:
        """Runs each batch, in halves if memory runs out, and gives the parts that ran. `run` must leave nothing behind
        when it fails."""
        done = []
        for batch in batches:
            queue = [batch]
            while queue:
                try:
                    run(queue[0])
                    done.append(queue.pop(0))
                except (RuntimeError, MemoryError) as error:
                    if not is_out_of_memory(error):
                        raise
                    if len(queue[0]) == 1:
                        raise NumleverError(
                            "Memory ran out on a single prompt. Use --dtype bfloat16, a smaller model or a larger "
                            "device."
                        ) from None
                    queue = [half for part in queue for half in np.array_split(part, 2) if len(half)]
                    self.shrunk_to = min(len(queue[0]), self.shrunk_to or self.batch)
        return done

    def _argmax(self, logits: Tensor) -> np.ndarray:
        top, token = logits.max(dim=-1)
        chosen = torch.where(top.isfinite(), token, -1).cpu().numpy()  # the step's one wait for the device
        if (chosen < 0).any():
            raise self._not_finite()
        return chosen

    def _finish(self, reader: Reader) -> None:
        if not reader.is_finite():
            raise self._not_finite()
        reader.mark_missing()

    def _not_finite(self) -> NumleverError:
        return NumleverError(
            f"The model gave NaN or infinity in {str(self.dtype).removeprefix('torch.')}. "
            "Use --dtype float32 or bfloat16, or a smaller strength."
        )

    def check_length(self, tokens: int) -> None:
        """Refuses a sequence that is longer than the model can be run on."""
        fix = "Use fewer --shots, a shorter template or a lower --max-tokens."
        limit = getattr(self.config, "max_position_embeddings", None)
        if limit and 0 < limit < tokens:
            raise NumleverError(f"Prompt and answer may take {tokens} tokens, but the model holds {limit}. {fix}")
        for original in _longrope_lengths(self.config):
            if original < tokens:
                raise NumleverError(
                    f"Prompt and answer may take {tokens} tokens. Past {original}, this model's LongRoPE encodes every "
                    f"position anew, so earlier tokens' activations would depend on later ones. {fix}"
                )

    def _check(self, prompts: Sequence[Prompt], arms: Sequence[Arm], wanted: np.ndarray, more: int) -> None:
        """Refuses an edit that would apply nowhere. Up to `more` tokens are fed after each prompt."""
        self.check_length(max(map(len, prompts), default=0) + more)
        reached = {}
        for arm, rows in zip(arms, wanted, strict=True):
            for edit in arm:
                edit.check(len(prompts), self.parts.shape(edit.site))
                if edit.at not in reached:
                    spans = ((edit.span(prompt), len(prompt) + more) for prompt in prompts)
                    reached[edit.at] = np.array([span is not None and span[0] < end for span, end in spans], bool)
                if not reached[edit.at][rows].all():
                    raise NumleverError(
                        f"An edit at {edit.at} would apply nowhere: a prompt has no such position, or it lies "
                        "past --max-tokens. `numlever inspect` lists the positions."
                    )


def _longrope_lengths(config: Any) -> list[int]:
    """Returns the lengths past which LongRoPE changes its frequencies. Each kind of layer may have its own settings."""
    rope = getattr(config, "rope_parameters", None) or {}
    return [
        settings["original_max_position_embeddings"]
        for settings in (rope, *rope.values())
        if isinstance(settings, dict) and settings.get("rope_type") == "longrope"
    ]


def _whole_rows(rows: np.ndarray, most: int) -> list[np.ndarray]:
    """Cuts the places of lanes, which stand row by row, into runs of at most so many. A row's arms share their work
    and their rounding, so they stay together if they fit."""
    edges = np.append(np.flatnonzero(np.diff(rows, prepend=-1)), len(rows))
    runs = pack(np.arange(len(edges) - 1), np.diff(edges), len(edges), most)
    places = [np.arange(edges[run[0]], edges[run[-1] + 1]) for run in runs]
    return [part for own in places for part in np.array_split(own, -(-len(own) // most))]


def writing_tokens(model: Runner, tokens: Sequence[Sequence[int]], strength: float) -> Boost:
    """After the last block, adds the unembedding row of each row's next token, step by step."""
    options = sorted({token for own in tokens for token in own})
    steps = [torch.from_numpy(np.searchsorted(options, own)) for own in tokens]
    choices = torch.nn.utils.rnn.pad_sequence(steps, batch_first=True, padding_value=-1)
    return Boost(model.n_layers - 1, model.unembedding_rows(options), choices, strength, at="answer")
