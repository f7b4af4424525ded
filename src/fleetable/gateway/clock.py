"""An outside agent's own time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class AgentClock:
    """It runs while the agent's program works. Of a wait for the model, only the time of the replies counts."""

    def __init__(self) -> None:
        self._counted = 0.0
        self._since = time.monotonic()
        self._calls_in_flight = 0
        self._reply_seconds = 0.0

    @property
    def seconds(self) -> float:
        return self._counted if self._calls_in_flight else self._counted + time.monotonic() - self._since

    def restart(self) -> None:
        self._since = time.monotonic()

    def count_reply(self, seconds: float) -> None:
        self._reply_seconds += seconds

    @contextmanager
    def waiting(self) -> Iterator[None]:
        if not self._calls_in_flight:
            self._counted, self._since = self.seconds, time.monotonic()
        self._calls_in_flight += 1
        try:
            yield
        finally:
            self._calls_in_flight -= 1
            if not self._calls_in_flight:  # Replies that overlap take no longer than the wait did.
                self._counted += min(self._reply_seconds, time.monotonic() - self._since)
                self._since, self._reply_seconds = time.monotonic(), 0.0
