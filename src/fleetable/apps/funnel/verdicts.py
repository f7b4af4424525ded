"""The verifier's side: the shortlist as it may be seen, and verdicts as they come back."""

import math
import re
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

from fleetable.apps.funnel.candidate import VerifierVerdict
from fleetable.apps.funnel.history import SENT, funnel_folder, journal, put_verdicts, read_rounds, read_verdicts
from fleetable.apps.funnel.stages.results import INCONCLUSIVE, verdict_label
from fleetable.core.errors import InputError, shorten, suggest
from fleetable.core.hashing import digest
from fleetable.core.items import cell_text, fold
from fleetable.journal.marks import read_marks
from fleetable.judge.sheets import label_of, passes

MAX_NOTE = 10_000
WORDS = {True: "verified", False: "refuted", None: INCONCLUSIVE}


def shortlist(path: Path) -> list[dict[str, Any]]:
    """All that went to the verifier, by round. It holds no score, its order is no ranking, and audited rejects look alike."""
    with journal(funnel_folder(path)) as connection:
        rounds, given = read_rounds(connection), read_verdicts(connection)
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


def verdict_data(verdict: VerifierVerdict | None) -> dict[str, Any]:
    if verdict is None:
        return {"verdict": None, "usd": None, "note": "", "by": ""}
    return {"verdict": WORDS[verdict.verified], "usd": verdict.usd, "note": verdict.note, "by": verdict.by}


def record_verdict(path: Path, candidate: str, verdict: Any, usd: Any = None, note: str = "", by: str = "") -> None:
    """`verdict` is a boolean, or a word such as verified, refuted or inconclusive. It replaces an earlier one."""
    record_verdicts(path, [(candidate, required(read_verdict(verdict, usd, note, by)))])


def record_verdicts(path: Path, verdicts: list[tuple[str, VerifierVerdict]]) -> None:
    """All of them, or none."""
    with journal(funnel_folder(path)) as connection:
        sent = read_marks(connection, SENT)
        put_verdicts(connection, {find(id, sent): verdict for id, verdict in verdicts})


def find(candidate: str, sent: Collection[str]) -> str:
    if candidate in sent:
        return candidate
    if len(alike := [id for id in sent if fold(id) == fold(candidate)]) == 1:
        return alike[0]
    raise InputError(
        f"`{shorten(candidate, 80)}` was never sent out for verification. {suggest(candidate[:200], sent)}"
    )


def required(verdict: VerifierVerdict | None) -> VerifierVerdict:
    if verdict is None:
        raise InputError("the verdict is missing. Give verified, refuted or inconclusive.")
    return verdict


def read_verdict(verdict: Any, usd: Any, note: Any, by: Any) -> VerifierVerdict | None:
    """None if the verdict is blank."""
    if (label := verdict_label(verdict)) is None:
        return None
    if (verified := passes(label)) is None and label != INCONCLUSIVE:
        raise InputError(f"`{shorten(cell_text(verdict), 60)}` is no verdict. Write verified, refuted or inconclusive.")
    if len(note := cell_text(note).strip()) > MAX_NOTE:
        raise InputError(f"a note holds at most {MAX_NOTE:,} characters.")
    return VerifierVerdict(verified, read_cost(usd), note, shorten(cell_text(by).strip(), 200), time.time())


def read_cost(cell: Any) -> float | None:
    """Dollars as people type them. 1,250 could be two amounts, so it is refused."""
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
