"""Which items are really held out. One that was ever run or shown outside the holdout is not.

A hash of its id proposes an item for the holdout. Ids can change, so the journal remembers items by their input.
"""

from collections.abc import Container, Iterable, Sequence
from contextlib import closing

from sqlalchemy import Connection, func, select

from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.items import Item
from fleetable.core.templates import render
from fleetable.journal.marks import put_marks, queue_mark, read_marks
from fleetable.journal.schema import arms, provenance, trials
from fleetable.journal.store import Store
from fleetable.journal.writer import Writer
from fleetable.study.spec.data.prompts import opening
from fleetable.study.spec.settings import StudySettings

HOLDOUT = ":holdout"
"""The journal records runs on the holdout under the study's version with this suffix."""

_SEEN = "items seen"
"""Each of these marks maps a row's digest to its input's. The item is known again as long as one of them stays."""


class SeenItems:
    """Remembers the items that are run or shown outside the holdout, and keeps them out of it from then on."""

    def __init__(self, settings: StudySettings) -> None:
        self._dataset = settings.dataset
        parts = settings.model_copy(update={"scorers": []}).parts()
        self._templates = sorted({text for part in parts for text in part.templates()})

    def queue(self, writer: Writer, item: Item) -> None:
        queue_mark(writer, _SEEN, item.digest, self._input_digest(item))

    def record(self, connection: Connection, items: Iterable[Item]) -> None:
        if seen := {item.digest: self._input_digest(item) for item in items}:
            put_marks(connection, _SEEN, seen)

    def record_reused(self, connection: Connection, items: Iterable[Item]) -> None:
        """Remember those of these items that have trials, which a run shows without running them again."""
        have_trials = set(connection.scalars(select(trials.c.item).distinct()))
        known = read_marks(connection, _SEEN)
        self.record(connection, (item for item in items if item.id in have_trials and item.digest not in known))

    def release(self, items: Sequence[Item], folder: Folder) -> None:
        """Take out of the holdout, with its cluster, each item whose input was seen or also occurs outside it."""
        with closing(Store(folder.state, create=False)) as store, store.connect() as connection:
            marks = read_marks(connection, _SEEN)
            seen_ids = _seen_before_inputs_were_recorded(connection)
        inputs = {item.id: self._input_digest(item) for item in items}
        if 2 * len(set(inputs.values())) < len(items):  # most items ask the same, so other columns tell them apart
            inputs = {item.id: item.digest for item in items}
        seen = set(marks.values())
        seen |= {inputs[item.id] for item in items if item.id in seen_ids or _is_marked(item, marks)}
        while True:
            seen |= {inputs[item.id] for item in items if not item.held_out}
            spoilt = {item.cluster or item.id for item in items if item.held_out and inputs[item.id] in seen}
            if not spoilt:
                return
            for item in items:
                if (item.cluster or item.id) in spoilt:
                    item.held_out = False

    def _input_digest(self, item: Item) -> str:
        """Digest what the study's settings ask of an agent on this item."""
        try:
            messages = [message.marked_text() for message in opening(self._dataset, item.row)]
            return digest(messages, [render(template, item.row) for template in self._templates])
        except InputError:  # a run refuses this row, with its file and line
            return item.digest


def _is_marked(item: Item, marks: Container[str]) -> bool:
    return item.digest in marks or any(version.digest in marks for version in item.earlier)


def _seen_before_inputs_were_recorded(connection: Connection) -> set[str]:
    """The ids of the items on which fleetable 0.1.0 ran an arm before that arm first ran on the holdout."""
    first_on_holdout = (
        select(arms.c.id, func.min(arms.c.started).label("started"))
        .where(arms.c.version.endswith(HOLDOUT))
        .group_by(arms.c.id)
        .subquery()
    )
    query = (
        select(trials.c.item)
        .outerjoin(provenance, provenance.c.trial == trials.c.id)
        .outerjoin(first_on_holdout, first_on_holdout.c.id == trials.c.arm)
        .where(provenance.c.trial.is_(None))
        .where(first_on_holdout.c.started.is_(None) | (trials.c.finished < first_on_holdout.c.started))
    )
    return set(connection.scalars(query.distinct()))
