"""Decoding of several batches, whose few long answers are finished together.

A lane is one prompt under one set of activation edits, and a batch is an array of indices into `Lanes`. An engine runs
a batch through the model: `SharingEngine` with a key-value cache, and `PlainEngine` without one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from numlever.engine.engines import PlainEngine, SharingEngine
from numlever.engine.lanes import Lanes
from numlever.engine.reading import Reader
from numlever.engine.stopping import StopRule

NEARLY_EMPTY = 1 / 8  # A batch waits for others once it has shrunk to this share of the batch size.
MOST_WAITING = 1 / 2  # The waiting lanes are finished once they exceed this share of the batch size.


@dataclass
class _DecodingBatch:
    """The `live` lanes that an engine is still decoding. Each has `length` tokens so far, its prompt included."""

    engine: SharingEngine | PlainEngine
    live: np.ndarray
    length: int


@dataclass(frozen=True)
class Decoder:
    """Teacher-forces the start of each lane's right answer, and then lets the lane write, into `lanes.tokens`.

    Attributes:
        lanes: The lanes. Their `tokens` already hold the right answer, from position `starts`, after the prompt.
        forced_tokens: For each lane, how many tokens of the right answer are fed before it writes.
        token_limits: For each lane, the most tokens that it may write after those.
        stop: Says whether an answer is complete.
        reader: Collects the activations that it was asked for, if any, during the passes.
        choose: Picks the next token of some lanes, given the logits, and each lane's stream, row and length.
    """

    lanes: Lanes
    forced_tokens: np.ndarray
    token_limits: np.ndarray
    stop: StopRule
    reader: Reader
    choose: Callable[[Tensor, np.ndarray, np.ndarray, np.ndarray], np.ndarray]

    def run(
        self, new_engine: Callable[[], SharingEngine | PlainEngine], batches: Sequence[np.ndarray], batch_size: int
    ) -> None:
        """Decodes every batch of lanes to its end. Within a batch, all prompts must have one length.

        A pass costs much the same for two lanes as for twenty. So a batch that is nearly empty waits, with its part of
        the cache, and joins the others that reach its length. No token is padded or computed twice. A batch whose
        engine has no cache that can be merged (`can_join`) never waits.
        """
        waiting: list[_DecodingBatch] = []
        for number, live in enumerate(batches, start=1):
            batch = _DecodingBatch(new_engine(), live, int(self.lanes.starts[live[0]]))
            self._step(batch)
            while len(batch.live) > (NEARLY_EMPTY * batch_size if batch.engine.can_join else 0):
                self._step(batch)
            is_last = number == len(batches)
            if len(batch.live):
                # Joining a batch with no other trims its cache to the live lanes while it waits.
                waiting.append(batch if is_last else _joined([batch]))
            del batch  # This frees the cache of its finished lanes.
            if is_last or sum(len(paused.live) for paused in waiting) > MOST_WAITING * batch_size:
                self._finish(waiting)

    def _finish(self, waiting: list[_DecodingBatch]) -> None:
        """Decodes the waiting batches to their ends, shortest first, and joins those that reach one length."""
        while waiting:
            waiting.sort(key=lambda batch: batch.length)
            if (count := sum(batch.length == waiting[0].length for batch in waiting)) > 1:
                waiting[:count] = [_joined(waiting[:count])]
            self._step(waiting[0])
            if not len(waiting[0].live):
                del waiting[0]

    def _step(self, batch: _DecodingBatch) -> None:
        """Adds one token to each of the batch's lanes, and drops the lanes that have ended."""
        lanes = self.lanes
        live = batch.live
        length = batch.length
        with self.reader.watching(lanes, live) as watch:
            # Lanes with the same history may share a row of logits. `None` lets the pass run through every layer.
            logits, logit_row_of_lane = batch.engine.advance(live, length, None, watch)
            assert logits is not None
            chosen = self.choose(logits, logit_row_of_lane, lanes.row[live], np.full(len(live), length))
        starts = lanes.starts[live]
        written = length - starts - self.forced_tokens[live]  # It is below 0 while the right answer is fed.
        is_writing = written >= 0
        lanes.tokens[live[is_writing], length] = chosen[is_writing]
        # Joined lanes may differ in prompt length, so `tail[offset:]` is one lane's answer so far, without its prompt.
        tails = lanes.tokens[live, starts.min() : length + 1].tolist()
        offsets = starts - starts.min()
        is_done = np.array([self.stop.done(tail[offset:]) for tail, offset in zip(tails, offsets, strict=True)])
        ended = (is_writing & is_done) | (written + 1 >= self.token_limits[live])
        lanes.ends[live[ended]] = length + 1
        batch.live = live[~ended]
        batch.length = length + 1

    def written(self, width: int) -> np.ndarray:
        """Returns the tokens that each lane wrote (lanes, width), filled up with -1."""
        places = (self.lanes.starts + self.forced_tokens)[:, None] + np.arange(width)
        tokens = np.take_along_axis(self.lanes.tokens, places.clip(max=self.lanes.tokens.shape[1] - 1), axis=1)
        return np.where(places < self.lanes.ends[:, None], tokens, -1)


def _joined(batches: Sequence[_DecodingBatch]) -> _DecodingBatch:
    """Returns one batch with the live lanes of these, and with only their rows of the cache."""
    engine = SharingEngine.joining([(batch.engine, batch.live) for batch in batches])
    return _DecodingBatch(engine, np.concatenate([batch.live for batch in batches]), batches[0].length)
