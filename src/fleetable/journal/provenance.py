"""Which code ran each trial, and which prompt version a journal's work goes on under."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, func, select

from fleetable.core.prompts import LATEST, defaulting_to_prompts, prompt_version
from fleetable.journal.marks import put_marks, read_marks
from fleetable.journal.rows import upsert
from fleetable.journal.schema import provenance, trials
from fleetable.journal.store import Store
from fleetable.journal.writer import Writer

_VERSIONS = (provenance.c.fleetable, provenance.c.prompts, provenance.c.plugins)
_MARK = "prompts"
JOURNAL = "journal"
"""The key of the mark that holds the prompt version under which the journal was begun."""


class Provenance(NamedTuple):
    """The versions of the code behind a trial or a lock."""

    fleetable: str
    prompts: int
    plugins: tuple[tuple[str, str], ...] = ()
    """The name and version of each installed plug-in that was used, sorted by name."""

    @classmethod
    def of(cls, fleetable: str, prompts: int, plugins: Mapping[str, str]) -> "Provenance":
        return cls(fleetable, prompts, tuple(sorted(plugins.items())))

    def as_json(self) -> dict[str, object]:
        return {"fleetable": self.fleetable, "prompts": self.prompts, "plugins": dict(self.plugins)}

    def __str__(self) -> str:
        plugins = [f"{name} {version}" for name, version in self.plugins]
        return ", ".join([f"fleetable {self.fleetable}", f"prompt version {self.prompts}", *plugins])


UNRECORDED = Provenance("0.1.0", 1)
"""Only fleetable 0.1.0 wrote trials and locks without their provenance. Its plug-ins' versions are not known."""


def put_provenance(writer: Writer, trial: str, arm: str, code: Provenance) -> None:
    plugins = msgspec.json.encode(dict(code.plugins)).decode()
    writer.put(upsert(provenance), (trial, arm, code.fleetable, code.prompts, plugins))


def read_provenance(connection: Connection, arm: str) -> dict[str, Provenance]:
    """The provenance of an arm's trials, ended or not, by trial. One that is absent is `UNRECORDED`."""
    query = select(provenance.c.trial, *_VERSIONS).where(provenance.c.arm == arm)
    return {trial: _decode(*code) for trial, *code in connection.execute(query)}


def count_provenance(connection: Connection, arm: str) -> Counter[Provenance]:
    """How many of an arm's ended trials each version of the code began. It takes one query, and few rows."""
    query = (
        select(func.count(), *_VERSIONS)
        .select_from(trials.outerjoin(provenance, provenance.c.trial == trials.c.id))
        .where(trials.c.arm == arm)
        .group_by(*_VERSIONS)
    )
    counts: Counter[Provenance] = Counter()
    for count, fleetable, prompts, plugins in connection.execute(query):
        counts[_decode(fleetable, prompts, plugins) if fleetable else UNRECORDED] += count
    return counts


def _decode(fleetable: str, prompts: int, plugins: str) -> Provenance:
    return Provenance.of(fleetable, prompts, msgspec.json.decode(plugins))


def read_prompt_version(connection: Connection, work: str = JOURNAL) -> int | None:
    """The prompt version that the journal notes for a piece of work, if it notes one."""
    return read_marks(connection, _MARK).get(work)


def put_prompt_version(connection: Connection, work: str, version: int) -> None:
    put_marks(connection, _MARK, {work: version})


def settle_prompt_version(store: Store) -> int:
    """The prompt version under which this journal was begun. A new journal takes the one in force."""
    with store.connect() as connection:
        version = read_prompt_version(connection)
    if version is None:
        version = prompt_version()
        store.write(lambda connection: put_prompt_version(connection, JOURNAL, prompt_version()))
    return version


def prompt_version_of_work(store: Store, work: str, *, has_begun: bool) -> int:
    """The prompt version of one of many jobs in a journal. A new job takes the latest, and keeps it."""
    with store.connect() as connection:
        version = read_prompt_version(connection, work)
        if version is None and has_begun:  # only fleetable 0.1.0 began jobs without noting it
            version = read_prompt_version(connection)
    if version is None:
        version = LATEST
        store.write(lambda connection: put_prompt_version(connection, work, LATEST))
    return version


@contextmanager
def prompts_of_journal(state: Path) -> Iterator[None]:
    """Default to a journal's prompt version before its runtime is open, as reading settings or a calibration needs."""
    with closing(Store(state, create=False)) as store, store.connect() as connection:
        version = read_prompt_version(connection)
    with defaulting_to_prompts(version or LATEST):
        yield
