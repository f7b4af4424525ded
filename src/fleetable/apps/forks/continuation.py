"""One continuation: a trial of its own, whose first steps are copies. It belongs to no arm, so no mean counts it."""

from dataclasses import replace

import msgspec
from msgspec import Struct
from sqlalchemy import Connection

from fleetable.apps.forks.changes import changed_settings
from fleetable.apps.forks.origin import Origin, Point
from fleetable.apps.forks.request import UNCHANGED, Change
from fleetable.core.hashing import digest
from fleetable.journal.marks import read_marks
from fleetable.study.io.show import find_item
from fleetable.study.run.plan import Job
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import Design

MARK = "continuation"
"""Each continuation has a mark of this kind, which says what it continues."""
_PREFIX = "fork-"


class Continuation(Struct, frozen=True, omit_defaults=True):
    """With the continuation's own steps, this is enough to take it up or to replay it."""

    id: str
    origin: str
    arm: str
    item: str
    epoch: int
    point: Point
    change: Change = UNCHANGED
    was_resumed: bool = False

    @classmethod
    def of(cls, design: Design, origin: Origin, point: Point, change: Change, sample: object) -> "Continuation":
        """The same arguments name the same continuation, which is therefore paid for once."""
        other = design.trial_id(design.arm(change.arm), origin.item, 0) if change.arm else ""
        what = (change.message, change.result, change.call, other)
        id = digest(origin.record.id, origin.record.finished, point.agent, point.turn, what, sample)
        return cls(_PREFIX + id, origin.record.id, origin.arm.name, origin.item.id, origin.record.epoch, point, change)

    @property
    def seed(self) -> int:
        return int(self.id[-8:], 16)

    def job(self, design: Design) -> Job:
        recorded = design.arm(self.arm)
        other = design.arm(self.change.arm) if self.change.arm else None
        settings = changed_settings(recorded, other, self.point, self.change.message)
        arm = replace(arm_of_forks(recorded, self.origin), settings=settings)
        return Job(arm, find_item(design, self.item), self.epoch, self.id)


def arm_of_forks(recorded: Arm, origin: str) -> Arm:
    """All the continuations of one trial are stored under an arm's id that no study has."""
    return replace(recorded, known_as=_PREFIX + origin)


def read_continuations(connection: Connection) -> dict[str, Continuation]:
    return {id: msgspec.convert(mark, Continuation) for id, mark in read_marks(connection, MARK).items()}
