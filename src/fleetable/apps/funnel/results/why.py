"""`why` says what became of one candidate at each stage."""

import heapq
from collections.abc import Iterator
from operator import eq
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import msgspec

from fleetable.apps.funnel.candidate import EXITS, CandidateEvent, VerifierVerdict
from fleetable.apps.funnel.history import Round, funnel_folder, journal, read_rounds, read_verdicts, trails_file
from fleetable.apps.funnel.settings import SOURCE
from fleetable.apps.funnel.verification.verdicts import VerdictData, verdict_data
from fleetable.core.errors import InputError, shorten
from fleetable.core.folder import Folder
from fleetable.core.items import cell_text, fold

_LINE = msgspec.json.Decoder(tuple[str, msgspec.Raw])


class CandidateHistory(TypedDict):
    """`funnel why --json` prints this."""

    candidate: str
    round: int
    status: str
    stage: str
    reason: str
    audited: bool
    lineage: list[dict[str, Any]]
    verification: VerdictData | None


class _Fate(NamedTuple):
    status: str
    stage: str
    reason: str


def why(path: Path, candidate: str) -> CandidateHistory:
    """Trace a candidate through the round in which it went to the verifier, or else through the last.

    Part of an id will do, if only one candidate has it.
    """
    folder = funnel_folder(path)
    with journal(folder) as connection:
        rounds = [round for round in read_rounds(connection) if round.result]
        given = read_verdicts(connection)
    if not rounds:
        raise InputError("this funnel has not finished a run. Start one with `fleetable funnel`.", path)
    sent = {entry.id: (round, entry) for round in rounds if round.result for entry in round.result.entries}
    id = candidate if candidate in sent else _resolve(folder, rounds[-1], candidate)
    round, entry = sent.get(id, (rounds[-1], None))
    trail = entry.trail if entry else _trail(folder, round, id)
    verdict = given.get(id, entry and entry.verdict)
    fate = _fate(trail, verdict)
    return {
        "candidate": id,
        "round": round.number,
        "status": fate.status,
        "stage": fate.stage,
        "reason": fate.reason,
        "audited": bool(entry and entry.rejected_by),
        "lineage": [msgspec.structs.asdict(event) for event in trail],
        "verification": verdict_data(verdict) if verdict else None,
    }


class Departure(NamedTuple):
    """Where and why a candidate left the funnel."""

    candidate: str
    status: str
    stage: str
    reason: str


def departures(path: Path, text: str = "") -> Iterator[Departure]:
    """List the candidates that left in the last round, and whose id or trail holds a text.

    A reject that waits for its audit is left out, since its verifier must not learn that it is one.
    """
    folder = funnel_folder(path)
    with journal(folder) as connection:
        rounds = [round for round in read_rounds(connection) if round.result]
        given = read_verdicts(connection)
    entries = [entry for round in rounds if round.result for entry in round.result.entries]
    waiting = {entry.id for entry in entries if not given.get(entry.id, entry.verdict)}
    wanted = fold(text)
    for id, line in _lines(folder, rounds[-1]) if rounds else ():
        trail = msgspec.json.decode(line, type=list[CandidateEvent])
        left = next((event for event in trail if event.what in EXITS), None)
        if left and id not in waiting and (not wanted or wanted in fold(_words_of(id, trail))):
            yield Departure(id, left.what, left.stage, left.reason)


def _words_of(id: str, trail: list[CandidateEvent]) -> str:
    said = (cell_text(value) for event in trail for value in (event.reason, *event.fields.values()))
    return "\n".join([id, *said])


def _fate(trail: list[CandidateEvent], verdict: VerifierVerdict | None) -> _Fate:
    if left := next((event for event in trail if event.what in EXITS), None):
        return _Fate(left.what, left.stage, left.reason)
    if trail[0].what == "planted":
        return _Fate("passed", trail[-1].stage, "it was planted, so it needs no verdict")
    found = verdict_data(verdict)
    return _Fate(found["verdict"] or "pending", "verify", found["note"])


def _lines(folder: Folder, round: Round) -> Iterator[tuple[str, msgspec.Raw]]:
    path = trails_file(folder, round.number)
    if not path.exists():
        raise InputError("this file is missing. `fleetable funnel` writes it again, from the recorded calls.", path)
    with path.open("rb") as file:
        yield from map(_LINE.decode, file)


def _resolve(folder: Folder, round: Round, typed: str) -> str:
    ids = {id for id, _ in _lines(folder, round)}
    wanted = fold(typed)
    if typed in ids:
        return typed
    alike = [id for id in ids if wanted == fold(id)] or [id for id in ids if wanted in fold(id)]
    if len(alike) == 1 and (fold(alike[0]) == wanted or not _is_cut_number(wanted, fold(alike[0]))):
        return alike[0]
    near = heapq.nsmallest(5, alike or ids, key=lambda id: (-sum(map(eq, wanted, fold(id))), len(id), id))
    hint = ""
    if round.result and round.result.accounts[0].rejects:
        hint = " A row that could not be read goes by its FILE:LINE."
    raise InputError(f"There is no candidate `{shorten(typed, 80)}`. The nearest ids: {', '.join(near)}.{hint}")


def _is_cut_number(part: str, id: str) -> bool:
    """Whether the part ends or starts within a number of the id: c12 is another candidate than c123."""
    before, _, after = id.partition(part)
    return any(len(edge) == 2 and edge.isdigit() for edge in (part[-1:] + after[:1], before[-1:] + part[:1]))


def _trail(folder: Folder, round: Round, id: str) -> list[CandidateEvent]:
    """Where rows share an id, return the trail of the one that went on."""
    trails = (
        msgspec.json.decode(trail, type=list[CandidateEvent]) for name, trail in _lines(folder, round) if name == id
    )
    return max(trails, key=lambda trail: trail[-1].stage != SOURCE)
