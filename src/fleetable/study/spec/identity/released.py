"""The rows behind a journal of fleetable 0.1.0, which kept their digests and nothing else.

An earlier row is taken as found only on proof: its digest comes out again, or its trial holds the same messages.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, combinations, islice

from sqlalchemy import Connection, select

from fleetable.agent.tools.offered import Offered
from fleetable.core.errors import InputError
from fleetable.core.hashing import digest
from fleetable.core.items import Item, cell_text, fold
from fleetable.core.messages import Message
from fleetable.journal.marks import put_marks, read_marks
from fleetable.journal.records import arms_tried, read_inputs, read_steps, unfinished
from fleetable.journal.schema import trials
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.data.prompts import opening
from fleetable.study.spec.data.settings import DatasetSettings
from fleetable.study.spec.identity.rows import RowVersion, cells_of

MAX_GUESSES = 200_000
"""The search for added columns digests at most about this many rows."""

_UNWATCHED = "unwatched arms"
_UNKNOWN = "?"
"""This stands for a cell whose earlier text is not known, and so differs from any text."""
_FLEETS_THAT_READ_ONLY_TEMPLATES = ("solo", "parallel", "lead", "forum", "swarm", "command")


@lru_cache(maxsize=256)
def may_have_read_all(arm: Arm) -> bool:
    """Whether a trial of this arm gave its whole item to code: a user's, or a fleet's that looks beyond templates."""
    parts = list(arm.settings.model_copy(update={"scorers": []}).parts())
    return (
        arm.settings.fleet.kind not in _FLEETS_THAT_READ_ONLY_TEMPLATES
        or any(name.endswith(".py") for name in arm.identity.get("files", ()))
        or any(name not in registry.builtin for part in parts for registry, name in part.plugins())
        or any(isinstance(part, Offered) for part in parts)
    )


def unwatched_arms(connection: Connection) -> set[str]:
    """The ids of the arms that ran before reads were recorded."""
    return set(read_marks(connection, _UNWATCHED).get("ids", arms_tried(connection)))


def record_unwatched_arms(connection: Connection) -> None:
    put_marks(connection, _UNWATCHED, {"ids": sorted(unwatched_arms(connection))})


class ReleasedRows:
    def __init__(
        self,
        dataset: DatasetSettings,
        arms: Sequence[Arm],
        items: Sequence[Item],
        key_of: Callable[[Arm, Item, str], str],
    ) -> None:
        """`key_of` gives the key under which an arm's trials are stored, for an item's row of a given digest."""
        self._arms = arms
        self._items = items
        self._key_of = key_of
        self._dataset = dataset
        self._keys: set[str] = set()
        self._begun: set[str] = set()

    def versions(self, connection: Connection, only_if_edited: bool) -> list[RowVersion]:
        """The version of each of today's rows on which trials ran."""
        self._keys = set(connection.scalars(select(trials.c.item_key)))
        is_edited = not self._keys or not self._keys <= {item.digest for item in self._items}
        if only_if_edited and not is_edited:
            return []
        self._begun = unfinished(connection)
        if not self._keys and not self._begun:
            return []
        found, missing = [], []
        for item in self._items:
            if self._has_run(item, item.digest):
                found.append(RowVersion(item.digest, item.id, item.digest, cells_of(item.row), unwatched=True))
            else:
                missing.append(item)
        if not is_edited or not missing:
            return found
        added = self._added_columns(missing)
        before = self._all_without(missing, added) if added else {}
        found += [version for version in before.values() if version.unwatched]
        left = [item for item in missing if not added or not before[item.digest].unwatched]
        for item, version in self._by_opening(connection, left, {version.digest for version in found}):
            before.pop(item.digest, None)
            found.append(version)
        # Rows that never ran keep their ids too, since those decide the sample and the holdout.
        return found + [version for version in before.values() if not version.unwatched]

    def _has_run(self, item: Item, row_digest: str) -> bool:
        if row_digest in self._keys:
            return True
        for arm in self._arms:
            with suppress(InputError):  # a row outside the sample need not have its files
                key = self._key_of(arm, item, row_digest)
                if key in self._keys or (self._begun and digest(arm.id, key, 0) in self._begun):
                    return True
        return False

    def _all_without(self, items: Sequence[Item], columns: set[str]) -> dict[str, RowVersion]:
        """Each row without these columns, by its digest today. Rows that become alike were numbered as copies."""
        copies: Counter[str] = Counter()
        found = {}
        for item in items:
            version = self._without(item, columns)
            copies[version.digest] += 1
            copy = copies[version.digest]
            found[item.digest] = self._without(item, columns, copy) if copy > 1 else version
        return found

    def _without(self, item: Item, columns: set[str], copy: int = 1) -> RowVersion:
        texts = {fold(name): text for name, cell in item.row.items() if (text := cell_text(cell))}
        content = digest({column: text for column, text in texts.items() if column not in columns})
        suffix = f"-{copy}" if copy > 1 else ""
        cells = {column: cell for column, cell in cells_of(item.row).items() if column not in columns}
        row_digest = content + suffix
        return RowVersion(row_digest, content[:12] + suffix, row_digest, cells, self._has_run(item, row_digest))

    def _added_columns(self, items: Sequence[Item]) -> set[str]:
        """The columns without which some of these rows have trials."""
        columns = list(dict.fromkeys(fold(name) for item in items for name in item.row))
        columns = [column for column in columns if column not in self._dataset.input_columns]
        # Where many rows have run, a few of the rows are enough to find one of them.
        sample = items[:: max(1, min(len(self._keys), len(items)) // 50)]
        for guess in islice(_guesses(columns), max(3, MAX_GUESSES // len(sample))):
            if any(self._without(item, guess).unwatched for item in sample):
                return guess
        return set()

    def _by_opening(
        self, connection: Connection, items: Sequence[Item], taken: set[str]
    ) -> Iterator[tuple[Item, RowVersion]]:
        """Know a row whose cells were edited by the messages that opened its trial. Its other cells stay unknown."""
        arms = {arm.id: arm for arm in self._arms if not arm.item_files}
        query = select(trials.c.id, trials.c.arm, trials.c.item_key, trials.c.item).order_by(trials.c.finished.desc())
        query = query.where(trials.c.arm.in_(arms), trials.c.epoch == 0)
        orphans = [row for row in connection.execute(query) if row.item_key not in taken]
        waiting = {id: self._by_messages(arms[id], items) for id in {row.arm for row in orphans}}
        owners: dict[str, tuple[Item, str]] = {}
        proven: defaultdict[str, set[str]] = defaultdict(lambda: set(self._dataset.id_columns))
        for trial, arm, key, id in orphans:
            for messages in _recorded_openings(connection, trial):
                alike = waiting[arm].get(digest(id if self._dataset.id else "", messages), ())
                free = (item for item in alike if item.digest not in proven)
                item = owners[key][0] if key in owners else next(free, None)
                if item and any(item is other for other in alike):
                    owners[key] = (item, id)
                    proven[item.digest] |= arms[arm].settings.dataset.prompt_columns
        for key, (item, id) in owners.items():
            known = proven[item.digest]
            cells = {column: cell if column in known else _UNKNOWN for column, cell in cells_of(item.row).items()}
            yield item, RowVersion(key, id, key, cells, unwatched=True)

    def _by_messages(self, arm: Arm, items: Sequence[Item]) -> dict[str, list[Item]]:
        found = defaultdict(list)
        for item in items:
            with suppress(InputError):  # a run refuses this row, with its file and line
                found[digest(item.id if self._dataset.id else "", opening(arm.settings.dataset, item.row))].append(item)
        return found


def _guesses(columns: list[str]) -> Iterator[set[str]]:
    """Sets of columns that may have been added, the likeliest first: the last ones, neighbours, and then any."""
    ends = range(len(columns), 0, -1)
    neighbours = (columns[start:end] for end in ends for start in reversed(range(end)))
    any_others = chain.from_iterable(combinations(columns, size) for size in range(2, len(columns)))
    return map(set, chain(neighbours, any_others))


def _recorded_openings(connection: Connection, trial: str) -> Iterator[list[Message]]:
    """The first messages of a trial, with and without the system prompt, which may be the arm's or the row's."""
    steps = [step for step in read_steps(connection, trial) if step.inputs]
    if steps:
        messages = read_inputs(connection, min(steps, key=lambda step: step.started))
        yield messages
        if messages[0].role == "system":
            yield messages[1:]
