"""Writes the answers of many lanes in step, and starts further prompts when most have ended.

A lane is one prompt under one set of activation edits, and a batch is an array of indices into `Lanes`.
"""

from collections import deque
from collections.abc import Sequence

import numpy as np

from numlever.engine.engines import Engine
from numlever.engine.lanes import Lanes
from numlever.engine.network import Network
from numlever.engine.reading import Reader
from numlever.engine.sampling import Sampling
from numlever.engine.stopping import Replies, StopRule

NEARLY_EMPTY = 1 / 4  # Further prompts start once the lanes that are left fill only this share of a batch.


class Decoder:
    """Teacher-forces the start of each lane's right answer, and then lets the lane write, into `lanes.tokens`.

    Args:
        lanes: The lanes. Their `tokens` already hold the right answer, from position `starts`, after the prompt.
        forced_tokens: For each lane, how many tokens of the right answer are fed before it writes.
        token_limits: For each lane, the most tokens that it may write after those.
        stop: Says whether an answer is complete.
        reader: Collects the activations that it was asked for, if any, during the passes.
        sampling: Chooses the tokens.
        seeds: Each lane's entry of `Sampling.row_seeds`.
    """

    def __init__(
        self,
        lanes: Lanes,
        forced_tokens: np.ndarray,
        token_limits: np.ndarray,
        stop: StopRule,
        reader: Reader,
        sampling: Sampling,
        seeds: np.ndarray,
    ) -> None:
        self.lanes = lanes
        self.reader = reader
        self.sampling = sampling
        self.seeds = seeds
        self.firsts = lanes.starts + forced_tokens  # Each lane writes from this position on.
        self.limits = self.firsts + token_limits
        self.lengths = lanes.starts.copy()  # Each lane has so many tokens so far, its prompt included.
        forced = zip(lanes.tokens, lanes.starts.tolist(), self.firsts.tolist(), strict=True)
        self.replies = Replies(stop, [tokens[start:first].tolist() for tokens, start, first in forced])

    def run(self, kind: type[Engine], network: Network, batches: Sequence[np.ndarray], batch_size: int) -> None:
        """Decodes every batch of lanes to its end.

        A pass costs much the same for two lanes as for twenty. So if the engine mixes lengths, batches start until
        there are `batch_size` lanes, and again when few of those are left. Otherwise each batch runs by itself.
        """
        if kind.mixes_lengths:  # The forced tokens then go in with the prompt.
            self.lengths = self.firsts.copy()
        waiting = deque(batches)
        while waiting:
            engine = kind(network, self.lanes, decodes=True)
            live = self._step(engine, waiting.popleft())
            while len(live):
                while kind.mixes_lengths and waiting and len(live) + len(waiting[0]) <= batch_size:
                    live = np.concatenate([live, self._step(engine, waiting.popleft())])
                fewest = NEARLY_EMPTY * batch_size if kind.mixes_lengths and waiting else 0
                while len(live) > fewest:
                    live = self._step(engine, live)
                if len(live):
                    live = np.concatenate([live, self._step(engine, waiting.popleft())])

    def _step(self, engine: Engine, live: np.ndarray) -> np.ndarray:
        """Adds one token to each of these lanes, and returns those that have not ended."""
        lengths = self.lengths[live]
        with self.reader.watching(self.lanes, live) as watch:
            # Lanes with the same history may share a row of logits. `None` lets the pass run through every layer.
            logits, logit_row_of_lane = engine.advance(live, lengths, None, watch)
            assert logits is not None
            chosen = self.sampling.choose(logits, logit_row_of_lane, self.seeds[live], lengths)
        if (chosen < 0).any():
            raise engine.network.not_finite()
        is_writing = lengths >= self.firsts[live]
        self.lanes.tokens[live[is_writing], lengths[is_writing]] = chosen[is_writing]
        self.lengths[live] += 1
        has_ended = lengths + 1 >= self.limits[live]
        has_ended[is_writing] |= self.replies.add(live[is_writing], chosen[is_writing])
        return live[~has_ended]

    def written(self, width: int) -> np.ndarray:
        """Returns the tokens that each lane wrote (lanes, width), filled up with -1."""
        places = self.firsts[:, None] + np.arange(width)
        tokens = np.take_along_axis(self.lanes.tokens, places.clip(max=self.lanes.tokens.shape[1] - 1), axis=1)
        return np.where(places < self.lengths[:, None], tokens, -1)
