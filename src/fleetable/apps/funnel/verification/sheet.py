"""People get the shortlist as files: a dossier for each candidate, and one sheet for their verdicts."""

import csv
import io
import re
from collections.abc import Collection
from pathlib import Path

from fleetable.apps.funnel import history
from fleetable.apps.funnel.candidate import VerifierVerdict
from fleetable.apps.funnel.verification import verdicts
from fleetable.core.errors import InputError
from fleetable.core.files import write_whole
from fleetable.core.hashing import digest
from fleetable.core.items import Row, cell_text, fold
from fleetable.core.tables import read_table, spreadsheet_text
from fleetable.journal.marks import put_marks, read_marks

FOLDER = "verify"
COLUMNS = ("candidate", "verdict", "cost", "notes", "by", "round", "dossier")

_NAMES = {
    "candidate": ("candidate", "id", "candidate_id", "candidate id"),
    "verdict": ("verdict", "verified"),
    "cost": ("cost", "usd", "cost_usd", "cost usd", "cost (usd)", "cost ($)"),
    "notes": ("notes", "note", "reason", "comment", "comments"),
    "by": ("by", "verifier"),
}


def sheet_path(path: Path) -> Path:
    return history.funnel_folder(path).root / FOLDER / "sheet.csv"


def dossier_name(id: str) -> str:
    """The name also finds a row whose id a spreadsheet took for a number or a date."""
    return f"dossiers/{re.sub(r'[^A-Za-z0-9.]+', '-', id).strip('-.')[:60] or 'candidate'}-{digest(id)[:8]}.md"


def dossier_text(entry: verdicts.SentCandidate) -> str:
    """An indented block stays text, whatever it holds."""
    fields = "\n".join(f"{name}: {cell_text(value)}" for name, value in entry["fields"].items())
    data = "\n".join(f"    {line}" for line in fields.splitlines())
    # A Markdown viewer would run a model's HTML, and fetch its images.
    prose = re.sub(
        r"\\*(<(?=[A-Za-z/!?])|!(?=\[))", r"\\\1", f"# {' '.join(entry['candidate'].split())}\n\n{entry['dossier']}"
    )
    return f"{prose.strip()}\n\n## Data\n\n{data}\n"


def send(path: Path, *, by_people: bool, encoding: str | None = None) -> None:
    """The sheet is written only when its rows must change, and keeps all that people typed."""
    entries = {dossier_name(entry["candidate"]): entry for entry in verdicts.shortlist(path)}
    sheet = sheet_path(path)
    with history.journal(history.funnel_folder(path)) as connection:
        sent = read_marks(connection, history.SENT)
        given = history.read_verdicts(connection)
    withdrawn = {dossier_name(id) for id in sent if id not in given} - entries.keys()
    for name in withdrawn:
        (sheet.parent / name).unlink(missing_ok=True)
    for name, entry in entries.items():
        write_whole(sheet.parent / name, dossier_text(entry))
    old = [row for _, row in _rows(sheet, encoding)] if sheet.exists() else []
    rows = [row for row in old if row.get("dossier") not in withdrawn or _is_touched(row)]
    listed = {row.get("dossier") for row in rows} | {dossier_name(_cell(row, "candidate")) for row in rows}
    new = [entry for name, entry in entries.items() if by_people and name not in listed and not entry["verdict"]]
    if new or len(rows) < len(old):
        header = list(old[0] if old else COLUMNS)
        header += [name for name in COLUMNS if not set(_NAMES.get(name, [name])) & set(map(fold, header))]
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(map(spreadsheet_text, header))
        for row in [*rows, *map(_new_row, new)]:
            writer.writerow(spreadsheet_text(cell_text(row.get(name))) for name in header)
        write_whole(sheet, text.getvalue().encode("utf-8-sig"))  # Excel needs the mark to read UTF-8


def _is_touched(row: Row) -> bool:
    return any(cell.strip() for name, cell in row.items() if fold(name) not in ("candidate", "round", "dossier"))


def _new_row(entry: verdicts.SentCandidate) -> Row:
    ids = dict.fromkeys(_NAMES["candidate"], entry["candidate"])
    return Row(ids, round=entry["round"], dossier=dossier_name(entry["candidate"]))


def collect(path: Path, sheet: Path | None = None, encoding: str | None = None) -> int:
    """Record a sheet's verdicts, all or none, and count them.

    Of the funnel's own sheet only edited rows count, so that a stale row can't undo a later verdict from elsewhere.
    """
    if not (sheet or sheet_path(path).exists()):
        return 0
    sheet = sheet or sheet_path(path)
    own = sheet.resolve() == sheet_path(path).resolve()
    with history.journal(history.funnel_folder(path)) as connection:
        found = _read(sheet, encoding, read_marks(connection, history.SENT))
        seen = read_marks(connection, history.SHEET_ROWS) if own else {}
        new = {id: verdict for id, verdict in found.items() if seen.get(id) != verdict.content}
        history.put_verdicts(connection, new)
        put_marks(connection, history.SHEET_ROWS, {id: verdict.content for id, verdict in new.items() if own})
    return len(new)


def _read(sheet: Path, encoding: str | None, sent: Collection[str]) -> dict[str, VerifierVerdict]:
    files = {dossier_name(id): id for id in sent}
    found = {}
    rows = _rows(sheet, encoding)
    has_decimal_comma = any(re.search(r"\d,\d\d?(?![\d,])", _cell(row, "cost")) for _, row in rows)
    for line, row in rows:
        try:
            cost = _cell(row, "cost")
            if has_decimal_comma and re.fullmatch(r"\D*[1-9]\d{0,2}\.\d{3}\D*", cost):
                raise InputError(f"other costs have a decimal comma, so the point in `{cost}` is unclear. Remove it.")
            verdict = verdicts.read_verdict(*(_cell(row, name) for name in ("verdict", "cost", "notes", "by")))
            if verdict is None:
                continue
            id = _identify(row, files, sent)
            if found.setdefault(id, verdict).content != verdict.content:
                raise InputError(f"`{id}` has two rows that differ. Keep one.")
        except InputError as error:
            raise InputError(f"{error.problem} Nothing was recorded.", sheet, line) from None
    return found


def _identify(row: Row, files: dict[str, str], sent: Collection[str]) -> str:
    typed = _cell(row, "candidate")
    by_file = files.get(cell_text(row.get("dossier")).strip())
    typed = typed if typed in sent else typed.removeprefix("'")
    if by_file and typed in sent and typed != by_file and not typed.replace(".", "").isdigit():
        raise InputError(f"this row names `{typed}`, and the dossier of `{by_file}`. Was one column sorted alone?")
    if not (by_file or typed):
        raise InputError("this row names no candidate. Fill in the column `candidate`.")
    return by_file or verdicts.find(typed, sent)


def _rows(sheet: Path, encoding: str | None) -> list[tuple[int, Row]]:
    try:
        return list(read_table(sheet, ["verdict"], encoding=encoding))
    except InputError as error:
        try:
            return list(read_table(sheet, ["verified"], encoding=encoding))
        except InputError:
            raise error from None


def _cell(row: Row, name: str) -> str:
    return next((cell_text(row[alias]).strip() for alias in _NAMES[name] if row.get(alias) not in (None, "")), "")
