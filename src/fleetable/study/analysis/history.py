"""What the journal remembers of a study's past, as far as it bears on today's verdicts."""

import math
import time
import uuid
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Connection, select

from fleetable.journal import schema
from fleetable.journal.marks import put_marks, read_marks
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import ACROSS_VERSIONS
from fleetable.study.spec.holdout import HOLDOUT

_LOOKS = "holdout looks"
_SEQUENTIAL = "sequential:"
_BOLD, _CAUTIOUS = True, "cautious"
"""A sequential arm's mark says how its sequence bets. fleetable 0.1.0 bet boldly, and what it stopped keeps its verdict."""
_RACES = "races"


class ArmRun(NamedTuple):
    """The first run of an arm on one version of the study."""

    version: str
    id: str
    name: str
    started: float


def record_look(connection: Connection) -> None:
    put_marks(connection, _LOOKS, {uuid.uuid4().hex: time.time()})


def record_sequential(connection: Connection, version: str, arms: Iterable[Arm]) -> None:
    """Remember that these arms may stop early, so that no fixed test is ever applied to their trials."""
    marked = read_marks(connection, _SEQUENTIAL + version)
    put_marks(connection, _SEQUENTIAL + version, {arm.id: marked.get(arm.id, _CAUTIOUS) for arm in arms})


def record_race(connection: Connection, version: str, arms: Iterable[Arm]) -> None:
    put_marks(connection, _RACES, {version: [arm.id for arm in arms]})


class History:
    """The runs on this version and on earlier ones. Runs on the holdout have a history of their own.

    Runs across versions, as a gate makes them, are no part of either.
    """

    def __init__(self, connection: Connection, version: str) -> None:
        query = select(*schema.arms.c[ArmRun._fields]).order_by(schema.arms.c.started)
        runs = map(ArmRun._make, connection.execute(query))
        self._version = version
        self._runs = [
            run
            for run in runs
            if run.version.endswith(HOLDOUT) == version.endswith(HOLDOUT) and not run.version.endswith(ACROSS_VERSIONS)
        ]
        self._starts: dict[str, float] = {}
        for run in self._runs:
            self._starts.setdefault(run.version, run.started)
        self._sequential = {name: read_marks(connection, _SEQUENTIAL + name) for name in {version, *self._starts}}
        self.looks = len(read_marks(connection, _LOOKS))
        self.race: list[str] = read_marks(connection, _RACES).get(version, [])
        """The ids of the arms in the latest race on this version."""

    @property
    def arms_tried(self) -> set[str]:
        """The ids of the arms that ran on this version, edited and deleted ones included."""
        return {run.id for run in self._runs if run.version == self._version}

    def could_stop_early(self, arm: Arm, oldest_trial: float) -> bool:
        """Whether the arm ran sequentially on this version, or on an earlier one from which it still has a trial."""
        return bool(self._sequential_marks(arm, oldest_trial))

    def bets_boldly(self, arm: Arm, oldest_trial: float) -> bool:
        return _BOLD in self._sequential_marks(arm, oldest_trial)

    def _sequential_marks(self, arm: Arm, oldest_trial: float) -> list[bool | str]:
        versions = [self._version]
        for version, start in self._starts.items():
            end = min((later for later in self._starts.values() if later > start), default=math.inf)
            if oldest_trial < end:
                versions.append(version)
        return [self._sequential[version][arm.id] for version in versions if arm.id in self._sequential[version]]

    def has_changed(self, arm: Arm) -> bool:
        """Whether an arm of this name ran with other settings, on this version or on the last one before it."""
        own = [run for run in self._runs if run.name == arm.name]
        earlier = [run for run in own if run.version != self._version][-1:]
        current = [run for run in own if run.version == self._version]
        return any(run.id != arm.id for run in earlier + current)
