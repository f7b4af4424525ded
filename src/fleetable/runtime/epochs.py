"""The epoch of the trial that is running, from which a model with a seed gets its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

EPOCH = ContextVar("epoch", default=0)
_OFFSET = ContextVar("epoch_offset", default=0)


@contextmanager
def in_epoch(epoch: int) -> Iterator[None]:
    token = EPOCH.set(epoch + _OFFSET.get())
    try:
        yield
    finally:
        EPOCH.reset(token)


@contextmanager
def reseeded(offset: int) -> Iterator[None]:
    """Give a trial's models the seeds of a far later epoch, as each continuation of a fork needs."""
    token = _OFFSET.set(offset)
    try:
        yield
    finally:
        _OFFSET.reset(token)
