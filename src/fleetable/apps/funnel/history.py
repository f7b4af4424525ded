"""Beside its calls, a funnel's journal holds its rounds, what went to the verifier, and verdicts."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct
from sqlalchemy import Connection

from fleetable.apps.funnel.candidate import Lesson, VerifierVerdict
from fleetable.apps.funnel.settings import FILE
from fleetable.apps.funnel.shortlist import CampaignResult
from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.journal.marks import put_marks, read_marks
from fleetable.journal.store import Store

FORMAT = 1
ROUNDS = "funnel:rounds"
SENT = "funnel:sent"
VERDICTS = "funnel:verdicts"
REPLACED = "funnel:replaced verdicts"
SHEET_ROWS = "funnel:rows"
CALLS = "funnel:calls"
_LOCK = "funnel:lock"


class Round(Struct):
    number: int
    started: float
    lessons: list[Lesson] = []
    sent: list[str] = []
    """`lessons` and `sent` are fixed when the round starts, so that a late verdict changes no prompt."""
    question: str = ""
    result: CampaignResult | None = None
    version: str = ""
    """This digest changes with the result."""
    finished: float = 0
    reruns: list[CampaignResult] = []
    format: int = FORMAT


def is_funnel(path: Path) -> bool:
    return (path / FILE).is_file() or (path.name == FILE and path.is_file())


def funnel_folder(path: Path) -> Folder:
    """A funnel's journal, and so its budget, is apart from that of a study in the same folder."""
    if not is_funnel(path):
        raise InputError(
            f"there is no {FILE} here. Name a funnel's folder, or start one with `fleetable init DIR --template funnel`.",
            path,
        )
    root = (path.parent if path.is_file() else path).absolute()
    return Folder(root, root / ".fleetable" / "funnel", reads_env=True)


@contextmanager
def journal(folder: Folder) -> Iterator[Connection]:
    """Open the journal for one transaction. A funnel that never ran reads as empty."""
    store = Store(folder.state, create=False)
    try:
        with store.connect() as connection:
            yield connection
    finally:
        store.close()


def read_rounds(connection: Connection) -> list[Round]:
    found = read_marks(connection, ROUNDS).values()
    if any(one["format"] > FORMAT for one in found):
        raise InputError("A newer fleetable ran this funnel. Upgrade fleetable.")
    return sorted((msgspec.convert(one, Round) for one in found), key=lambda one: one.number)


def put_round(connection: Connection, round: Round) -> None:
    """What once went out stays on record, so that its verdict is welcome after an edit has changed the shortlist."""
    put_marks(connection, ROUNDS, {str(round.number): round})
    put_marks(connection, SENT, {entry.id: round.number for entry in round.result.entries} if round.result else {})


def read_verdicts(connection: Connection) -> dict[str, VerifierVerdict]:
    return msgspec.convert(read_marks(connection, VERDICTS), dict[str, VerifierVerdict])


def read_replaced(connection: Connection) -> dict[str, list[VerifierVerdict]]:
    """Read the verdicts that later ones took the place of, the oldest first."""
    return msgspec.convert(read_marks(connection, REPLACED), dict[str, list[VerifierVerdict]])


def lock_verdicts(connection: Connection) -> None:
    """Write before reading, so that no other verifier's verdict comes in until this transaction ends."""
    put_marks(connection, _LOCK, {VERDICTS: None})


def put_verdicts(connection: Connection, verdicts: dict[str, VerifierVerdict]) -> None:
    """A verdict that is replaced stays on record. One that is only repeated keeps its time, and so its cycle time."""
    if not verdicts:
        return
    lock_verdicts(connection)
    given, replaced = read_verdicts(connection), read_replaced(connection)
    new = {id: one for id, one in verdicts.items() if id not in given or given[id].content != one.content}
    put_marks(connection, REPLACED, {id: [*replaced.get(id, []), given[id]] for id in new if id in given})
    put_marks(connection, VERDICTS, new)


def trails_file(folder: Folder, round: int) -> Path:
    """This file has a line for every candidate, and each run writes it anew."""
    return folder.state / f"round-{round}.jsonl"
