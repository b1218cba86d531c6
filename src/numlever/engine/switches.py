"""Settings of torch that hold for the whole process, and that numlever's passes need one way."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from threading import Lock
from typing import Any

import torch


class Switch:
    """A setting that stays on for as long as any thread is inside it, in whatever order they leave."""

    def __init__(self, setting: Callable[[], AbstractContextManager[Any]]) -> None:
        self.setting = setting
        self.inside = 0
        self.lock = Lock()
        self.undo = ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if not self.inside:
                self.undo.enter_context(self.setting())
            self.inside += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.inside -= 1
            if not self.inside:
                self.undo.close()


@contextmanager
def _no_cudnn_attention() -> Iterator[None]:
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)


# Compiled code does not see hooks that were added after it was compiled.
eagerly = Switch(lambda: torch.compiler.set_stance("force_eager"))
# cuDNN's attention builds a plan for each new shape, and numlever's shapes keep changing.
without_cudnn_attention = Switch(_no_cudnn_attention)
