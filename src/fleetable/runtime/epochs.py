"""The epoch of the trial that is running, from which a model with a seed gets its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

EPOCH = ContextVar("epoch", default=0)


@contextmanager
def in_epoch(epoch: int) -> Iterator[None]:
    token = EPOCH.set(epoch)
    try:
        yield
    finally:
        EPOCH.reset(token)
