"""A study's trials, for other tools."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import IO, Any, NotRequired, TypedDict

import msgspec
from sqlalchemy import Connection

from fleetable.agent.transcript import read_conversations
from fleetable.agent.trial import ACCOUNT
from fleetable.core.extras import require
from fleetable.core.items import cell_text
from fleetable.core.outcomes import BLAME
from fleetable.core.tables import spreadsheet_text
from fleetable.core.usage import Usage
from fleetable.journal.records import ScoreRecord, TrialRecord, arms_tried, by_label, has_score_parts, read_trials
from fleetable.study.analysis.results import Scores, current_trials, has_unseen_calls
from fleetable.study.io.item_columns import ItemColumns
from fleetable.study.spec import lock
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading

_STACK, _TOKENS = "stack:", "tokens:"
"""These start the names, among a trial's counts, of the serving stacks seen and of each role's tokens."""
_PARQUET_BATCH = 10_000


class ExportRow(TypedDict):
    """One trial, as `export` prints it."""

    arm: str
    item: str
    epoch: int
    outcome: str
    blame: str
    output: str
    scores: dict[str, float | None]
    reasons: dict[str, str]
    tokens: dict[str, int | None]
    usd: float | None
    seconds: float
    calls: int
    error: str | None
    stack: str | None
    counts: dict[str, Any]
    fleet: dict[str, Any]
    trial: str
    arm_id: str
    messages: NotRequired[list[dict[str, Any]]]
    """The first agent's conversation."""
    other_agents: NotRequired[dict[str, list[dict[str, Any]]]]
    columns: NotRequired[dict[str, str]]
    """The item's input, target and columns, which only a flat table gets."""


def trial_lines(
    design: Design, *, everything: bool = False, messages: bool = False, columns: bool = False
) -> Iterator[ExportRow]:
    """The study's trials. `everything` adds those of earlier versions, and of arms since edited or deleted."""
    if not everything:
        lock.verify(design)
    with reading(design) as connection:
        for row in _all_trials(design, connection) if everything else _current_trials(design, connection, columns):
            if messages:
                _add_conversations(row, connection)
            yield row


def _current_trials(design: Design, connection: Connection, with_columns: bool) -> Iterator[ExportRow]:
    """Every trial gets the same names of scores, as a table needs, though a scorer may give some only at times."""
    blank: Scores = {}
    if has_score_parts(connection):
        for arm in design.arms.values():
            for _, _, scores in current_trials(design, arm, connection):
                blank |= dict.fromkeys(scores)
    items = ItemColumns(design, ExportRow.__annotations__) if with_columns else None
    for name, arm in design.arms.items():
        is_unseen = has_unseen_calls(arm, connection)
        columns = items.of(arm) if items else {}
        for index, record, scores in current_trials(design, arm, connection):
            row = _row(name, record._replace(item=design.items[index].id), blank | scores)
            if is_unseen:
                row["usd"], row["tokens"] = None, dict.fromkeys(row["tokens"])
            if columns:
                row["columns"] = {column: cell_text(cells[index]) for column, cells in columns.items()}
            yield row


def _all_trials(design: Design, connection: Connection) -> Iterator[ExportRow]:
    held_out = {item.id for item in design.all_items if item.held_out}
    for arm, name in arms_tried(connection).items():
        for record, scores in read_trials(connection, arm):
            if record.item not in held_out:
                yield _row(name, record, _by_name(scores))


def _by_name(scores: dict[str, ScoreRecord]) -> Scores:
    """Where several versions of a scorer have one name, the start of each one's key tells them apart."""
    uses = Counter(score.name for score in scores.values())
    keys = {score.name if uses[score.name] == 1 else f"{score.name}@{key[:8]}": key for key, score in scores.items()}
    return {**by_label(scores, keys)}


def _row(arm: str, record: TrialRecord, scores: Scores) -> ExportRow:
    counts = msgspec.json.decode(record.counts)
    return {
        "arm": arm,
        "item": record.item,
        "epoch": record.epoch,
        "outcome": record.outcome,
        "blame": BLAME[record.outcome],
        "output": record.output,
        "scores": {name: score.value if score else None for name, score in scores.items()},
        "reasons": {name: score.reason if score else "" for name, score in scores.items()},
        "tokens": {kind: getattr(record, f"{kind}_tokens") for kind in Usage.__struct_fields__},
        "usd": record.usd,
        "seconds": record.seconds,
        "calls": record.calls,
        "error": record.error or None,
        "stack": "; ".join(_under(_STACK, counts)) or None,
        "counts": {name: count for name, count in counts.items() if not name.startswith((_STACK, ACCOUNT))},
        "fleet": _fleet_figures(record, counts),
        "trial": record.id,
        "arm_id": record.arm,
    }


def _fleet_figures(record: TrialRecord, counts: dict[str, Any]) -> dict[str, Any]:
    by_role = _under(_TOKENS, counts)
    total = sum(by_role.values())
    return {
        "tokens_by_role": by_role,
        "coordination": counts.get("coordination_tokens", 0) / total if total else None,
        "critical_path": record.seconds,
        "wall_clock": counts["wall_ms"] / 1000,
        **_under(ACCOUNT, counts),
    }


def _under(prefix: str, counts: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in counts.items() if name.startswith(prefix)}


def _add_conversations(row: ExportRow, connection: Connection) -> None:
    conversations = read_conversations(connection, row["trial"])
    chats = {agent: [message.chat() for message in messages] for agent, messages in conversations.items()}
    row["messages"] = chats.pop(next(iter(chats))) if chats else []
    if chats:
        row["other_agents"] = chats


def _flat(row: ExportRow) -> dict[str, Any]:
    """A row for a table, which has no nested values."""
    flat = {key: value for key, value in row.items() if not isinstance(value, dict)}
    for key in ("counts", "fleet"):
        flat[key] = msgspec.json.encode(row[key]).decode()
    for key in ("scores", "reasons", "tokens"):
        flat |= {f"{key}.{name}": value for name, value in row[key].items()}
    return flat | row.get("columns", {})


def _json_lines(lines: Iterable[ExportRow], out: IO[bytes]) -> None:
    for line in lines:
        out.write(msgspec.json.encode(line) + b"\n")


def _csv(lines: Iterable[ExportRow], out: IO[bytes]) -> None:
    text = io.TextIOWrapper(out, "utf-8", newline="")
    writer = None
    for row in map(_flat, lines):
        if writer is None:
            writer = csv.DictWriter(text, list(row))
            writer.writerow({key: spreadsheet_text(key) for key in row})
        writer.writerow(
            {key: spreadsheet_text(value) if isinstance(value, str) else value for key, value in row.items()}
        )
    text.detach()


def _parquet(lines: Iterable[ExportRow], out: IO[bytes]) -> None:
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    types = {
        **dict.fromkeys(("epoch", "calls", "tokens"), "int64"),
        **dict.fromkeys(("scores", "usd", "seconds"), "double"),
    }
    rows = map(_flat, lines)
    batch = list(islice(rows, _PARQUET_BATCH))
    columns = list(batch[0]) if batch else ["arm"]
    schema = arrow.schema([(name, types.get(name.partition(".")[0], "string")) for name in columns])
    with parquet.ParquetWriter(out, schema) as writer:
        while batch:
            writer.write_table(arrow.Table.from_pylist(batch, schema))
            batch = list(islice(rows, _PARQUET_BATCH))


FORMATS: dict[str, Callable[[Iterable[ExportRow], IO[bytes]], None]] = {
    "jsonl": _json_lines,
    "messages": _json_lines,
    "chat": _json_lines,
    "csv": _csv,
    "parquet": _parquet,
}
WITH_MESSAGES = ("messages", "chat")
WITH_COLUMNS = ("csv", "parquet")
