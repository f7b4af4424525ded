"""The verifier reads the shortlist without its scores, and the verdicts that come back are checked and recorded."""

import math
import re
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypedDict

from sqlalchemy import Connection

from fleetable.apps.funnel.candidate import VerifierVerdict
from fleetable.apps.funnel.history import (
    SENT,
    funnel_folder,
    journal,
    lock_verdicts,
    put_verdicts,
    read_replaced,
    read_rounds,
    read_verdicts,
)
from fleetable.apps.funnel.stages.script_output import INCONCLUSIVE, verdict_label
from fleetable.core.errors import InputError, shorten, suggest
from fleetable.core.hashing import digest
from fleetable.core.items import cell_text, fold
from fleetable.core.outdated import Outdated
from fleetable.journal.marks import read_marks
from fleetable.judge.words import label_of, passes

MAX_NOTE = 10_000
WORDS = {True: "verified", False: "refuted", None: INCONCLUSIVE}


class VerdictData(TypedDict):
    verdict: str | None
    """This is verified, refuted or inconclusive, or None while the verdict is pending."""
    usd: float | None
    note: str
    by: str


class SentCandidate(VerdictData):
    candidate: str
    round: int
    dossier: str
    fields: dict[str, Any]


def shortlist(path: Path) -> list[SentCandidate]:
    """List all that went to the verifier, by round.

    The list holds no score, its order is no ranking, and audited rejects look like the rest.
    """
    with journal(funnel_folder(path)) as connection:
        rounds = read_rounds(connection)
        given = read_verdicts(connection)
    return [
        {
            "candidate": entry.id,
            "round": round.number,
            "dossier": entry.dossier,
            "fields": {name: value for name, value in entry.shown.items() if name != "id"},
            **verdict_data(given.get(entry.id, entry.verdict)),
        }
        for round in rounds
        for entry in sorted(round.result.entries if round.result else (), key=lambda entry: digest(entry.id))
    ]


def verdict_data(verdict: VerifierVerdict | None) -> VerdictData:
    if verdict is None:
        return {"verdict": None, "usd": None, "note": "", "by": ""}
    return {"verdict": WORDS[verdict.verified], "usd": verdict.usd, "note": verdict.note, "by": verdict.by}


def record_verdict(path: Path, candidate: str, verdict: Any, usd: Any = None, note: str = "", by: str = "") -> None:
    """`verdict` is a boolean, or a word such as verified, refuted or inconclusive. It replaces an earlier one."""
    record_verdicts(path, [(candidate, required(read_verdict(verdict, usd, note, by)))])


def record_verdicts(path: Path, verdicts: list[tuple[str, VerifierVerdict]]) -> None:
    """Record all of these verdicts, or none if one is for no candidate that was sent."""
    with journal(funnel_folder(path)) as connection:
        sent = read_marks(connection, SENT)
        put_verdicts(connection, {find(id, sent): verdict for id, verdict in verdicts})


def record_answer(path: Path, candidate: str, verdict: VerifierVerdict, seen: int | None) -> None:
    """Record the verdict of someone who had `seen` so many earlier ones, unless another has come in since."""
    with journal(funnel_folder(path)) as connection:
        lock_verdicts(connection)
        id = find(candidate, read_marks(connection, SENT))
        earlier = verdicts_on(connection, id)
        if earlier and seen not in (None, len(earlier)) and earlier[-1].content != verdict.content:
            other = f"{earlier[-1].by or 'Someone'} found it {WORDS[earlier[-1].verified]}"
            raise Outdated(f"{other} since your page was drawn, so your verdict was not stored.")
        put_verdicts(connection, {id: verdict})


def verdicts_on(connection: Connection, candidate: str) -> list[VerifierVerdict]:
    """List every verdict that was sent in on a candidate. The last one stands."""
    standing = read_verdicts(connection).get(candidate)
    return [*read_replaced(connection).get(candidate, []), standing] if standing else []


def find(candidate: str, sent: Collection[str]) -> str:
    if candidate in sent:
        return candidate
    alike = [id for id in sent if fold(id) == fold(candidate)]
    if len(alike) == 1:
        return alike[0]
    raise InputError(
        f"`{shorten(candidate, 80)}` was never sent out for verification. {suggest(candidate[:200], sent)}"
    )


def required(verdict: VerifierVerdict | None) -> VerifierVerdict:
    if verdict is None:
        raise InputError("the verdict is missing. Give verified, refuted or inconclusive.")
    return verdict


def read_verdict(verdict: Any, usd: Any, note: Any, by: Any) -> VerifierVerdict | None:
    """Read a verdict as people type it, and return None if it is blank."""
    label = verdict_label(verdict)
    if label is None:
        return None
    verified = passes(label)
    if verified is None and label != INCONCLUSIVE:
        raise InputError(f"`{shorten(cell_text(verdict), 60)}` is no verdict. Write verified, refuted or inconclusive.")
    note = cell_text(note).strip()
    if len(note) > MAX_NOTE:
        raise InputError(f"a note holds at most {MAX_NOTE:,} characters.")
    return VerifierVerdict(verified, read_cost(usd), note, shorten(cell_text(by).strip(), 200), time.time())


def read_cost(cell: Any) -> float | None:
    """Read dollars as people type them. 1,250 could be two amounts, so it is refused."""
    typed = str(cell) if isinstance(cell, float) else cell_text(cell)
    if label_of(typed) is None and not isinstance(cell, float):
        return None
    text = re.sub(r"usd|us\$|[$\s'’]", "", fold(typed))
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text) and not fold(typed).startswith("$"):
        plain = text.replace(",", "")
        raise InputError(f"the cost `{typed}` could be {plain} or {text.replace(',', '.')}. Write one of those.")
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?", text):
        text = text.replace(",", "")
    elif re.fullmatch(r"(\d+|\d{1,3}(\.\d{3})+),\d+", text):
        text = text.replace(".", "").replace(",", ".")
    if not re.fullmatch(r"\+?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", text) or not math.isfinite(float(text) * 1e9):
        raise InputError(f"the cost `{shorten(typed, 60)}` is no amount of US dollars. Write one such as 120.50.")
    return float(text)
