"""Which job starts next. A job that shares steps starts only after the trial that it takes them from has ended."""

from collections import deque
from collections.abc import Callable, Iterator

from fleetable.study.run.plan import Job

FIRST_IN_FLIGHT = 8
WIDENING = 8
"""A run that may stop early adds one trial in flight for each so many that have ended."""


def slow_start(ended: int, *, in_batches: bool = False) -> int:
    """How many trials may be in flight. Those in flight at a stop are paid for, so they are kept to a share of the rest.

    Each round of batches may take hours, so there the number doubles.
    """
    if in_batches:
        return max(WIDENING * FIRST_IN_FLIGHT, ended)
    return max(FIRST_IN_FLIGHT, ended // WIDENING)


class Schedule:
    def __init__(self, jobs: Iterator[Job], admit: Callable[[Job], bool], width: Callable[[], float]) -> None:
        """A source must come before the jobs that follow it. `admit` is asked just before a job would start."""
        self._jobs = jobs
        self._admit = admit
        self._width = width
        self._running = 0
        self._followers: dict[str, list[Job]] = {}
        """For each trial that was drawn and has not ended, the jobs that wait for it."""
        self._ready: deque[Job] = deque()

    def draw(self) -> Job | None:
        """Give a job to start now, if there is room and one is ready. There may be more once another has ended."""
        while self._running < self._width() and (job := self._ready.popleft() if self._ready else self._next_free()):
            if self._admit(job):
                self._running += 1
                return job
            self._ready += self._followers.pop(job.trial, ())
        return None

    def end(self, job: Job) -> None:
        self._running -= 1
        self._ready += self._followers.pop(job.trial, ())

    def _next_free(self) -> Job | None:
        for job in self._jobs:
            self._followers[job.trial] = []
            if job.source not in self._followers:
                return job
            self._followers[job.source].append(job)
        return None
