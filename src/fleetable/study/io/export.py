"""A study's trials, for other tools."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import IO, Any

import msgspec
from sqlalchemy import Connection

from fleetable.agent.transcript import read_conversations
from fleetable.agent.trial import ACCOUNT
from fleetable.core.extras import require
from fleetable.core.outcomes import BLAME
from fleetable.core.tables import spreadsheet_text
from fleetable.core.usage import Usage
from fleetable.journal.records import TrialRecord, arms_tried, read_trials
from fleetable.study.analysis.results import Scores, current_trials
from fleetable.study.run.plan import reading
from fleetable.study.spec import lock
from fleetable.study.spec.design import Design

ExportRow = dict[str, Any]


def trial_lines(design: Design, *, everything: bool = False, messages: bool = False) -> Iterator[ExportRow]:
    """With `everything`, also the trials of earlier versions, and of arms that were since edited or deleted."""
    if not everything:
        lock.verify(design)
    with reading(design) as connection:
        for name, record, scores in _all(design, connection) if everything else _current(design, connection):
            line = _line(name, record, scores)
            if messages:
                agents = {
                    agent: [m.chat() for m in said] for agent, said in read_conversations(connection, record.id).items()
                }
                line["messages"] = agents.pop(next(iter(agents))) if agents else []
                line |= {"other_agents": agents} if agents else {}
            yield line


def _current(design: Design, connection: Connection) -> Iterator[tuple[str, TrialRecord, Scores]]:
    for name, arm in design.arms.items():
        for index, record, scores in current_trials(design, arm, connection):
            yield name, record._replace(item=design.items[index].id), scores


def _all(design: Design, connection: Connection) -> Iterator[tuple[str, TrialRecord, Scores]]:
    hidden = {item.id for item in design.all_items if item.held_out}
    for arm, name in arms_tried(connection).items():
        for record, scores in (trial for trial in read_trials(connection, arm) if trial[0].item not in hidden):
            names = [score.name for score in scores.values()]
            yield (
                name,
                record,
                {s.name if names.count(s.name) == 1 else f"{s.name}@{key[:8]}": s for key, s in scores.items()},
            )


def _line(arm: str, record: TrialRecord, scores: Scores) -> ExportRow:
    counts = msgspec.json.decode(record.counts)
    return {
        "arm": arm,
        "item": record.item,
        "epoch": record.epoch,
        "outcome": record.outcome,
        "blame": BLAME[record.outcome],
        "output": record.output,
        "scores": {name: score and score.value for name, score in scores.items()},
        "reasons": {name: score.reason if score else "" for name, score in scores.items()},
        "tokens": dict(zip(Usage.__struct_fields__, record[8:13], strict=True)),
        "usd": record.usd,
        "seconds": record.seconds,
        "calls": record.calls,
        "error": record.error or None,
        "stack": "; ".join(name.removeprefix("stack:") for name in counts if name.startswith("stack:")) or None,
        "counts": {name: count for name, count in counts.items() if not name.startswith(("stack:", ACCOUNT))},
        "fleet": _fleet(record, counts),
        "trial": record.id,
        "arm_id": record.arm,
    }


def _fleet(record: TrialRecord, counts: dict[str, Any]) -> ExportRow:
    roles = {name.removeprefix("tokens:"): count for name, count in counts.items() if name.startswith("tokens:")}
    return {
        "tokens_by_role": roles,
        "coordination": counts.get("coordination_tokens", 0) / total if (total := sum(roles.values())) else None,
        "critical_path": record.seconds,
        "wall_clock": counts["wall_ms"] / 1000,
    } | {name.removeprefix(ACCOUNT): value for name, value in counts.items() if name.startswith(ACCOUNT)}


def _flat(line: ExportRow) -> ExportRow:
    flat = {key: value for key, value in line.items() if not isinstance(value, dict)}
    flat |= {key: msgspec.json.encode(line[key]).decode() for key in ("counts", "fleet")}
    return flat | {
        f"{key}.{name}": value for key in ("scores", "reasons", "tokens") for name, value in line[key].items()
    }


def _json_lines(lines: Iterable[ExportRow], out: IO[bytes]) -> None:
    for line in lines:
        out.write(msgspec.json.encode(line) + b"\n")


def _csv(lines: Iterable[ExportRow], out: IO[bytes]) -> None:
    text = io.TextIOWrapper(out, "utf-8", newline="")
    writer = None
    for row in map(_flat, lines):
        if writer is None:
            writer = csv.DictWriter(text, list(row))
            writer.writeheader()
        writer.writerow(
            {key: spreadsheet_text(value) if isinstance(value, str) else value for key, value in row.items()}
        )
    text.detach()


def _parquet(lines: Iterable[ExportRow], out: IO[bytes]) -> None:
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    kinds: dict[Any, str] = dict.fromkeys(("epoch", "calls", "tokens"), "int64") | dict.fromkeys(
        ("scores", "usd", "seconds"), "double"
    )
    rows = map(_flat, lines)
    batch = list(islice(rows, 10_000))
    schema = arrow.schema(
        [(key, kinds.get(key.partition(".")[0], "string")) for key in (batch[0] if batch else ["arm"])]
    )
    with parquet.ParquetWriter(out, schema) as writer:
        while batch:
            writer.write_table(arrow.Table.from_pylist(batch, schema))
            batch = list(islice(rows, 10_000))


FORMATS: dict[str, Callable[[Iterable[ExportRow], IO[bytes]], None]] = {
    "jsonl": _json_lines,
    "messages": _json_lines,
    "chat": _json_lines,
    "csv": _csv,
    "parquet": _parquet,
}
WITH_MESSAGES = ("messages", "chat")
