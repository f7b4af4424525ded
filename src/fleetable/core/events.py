"""What a fleet is doing, in lines for a person who follows one job. A study's many trials stay quiet."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from fleetable.core.errors import shorten

log = logging.getLogger(__name__)

MAX_LINE = 300

_is_followed: ContextVar[bool] = ContextVar("is_followed", default=False)


@contextmanager
def announcing() -> Iterator[None]:
    """Log what is announced in this task, and in the tasks and threads that it starts."""
    token = _is_followed.set(True)
    try:
        yield
    finally:
        _is_followed.reset(token)


def announce(text: str) -> None:
    """Say what has just happened. It takes one line, so that a model's words can't pass for another event."""
    if _is_followed.get():
        log.info("%s", shorten(" ".join(text.split()), MAX_LINE))
