"""Production output: a table, OpenTelemetry spans as OTLP JSON, or the gateway's journal."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from fleetable.agent.transcript import TranscriptEvent, read_events
from fleetable.core.errors import InputError
from fleetable.core.hashing import digest
from fleetable.core.images import Image
from fleetable.core.items import Row, cell_text, cell_value
from fleetable.core.messages import Message, as_task, images_in
from fleetable.core.tables import missing_column, read_table
from fleetable.gateway.serve import PREFIX
from fleetable.journal.records import trials_like
from fleetable.journal.store import Store

_TIMES = ("time", "timestamp", "date", "created_at")


class Output(NamedTuple):
    id: str
    day: str
    input: str
    output: str
    images: tuple[Image, ...] = ()


class Columns(NamedTuple):
    input: str = "input"
    output: str = "output"
    time: str | None = None


def read_outputs(path: Path, columns: Columns) -> Iterator[Output]:
    if path.is_dir():
        yield from _gateway(path if path.name == ".fleetable" else path / ".fleetable")
        return
    # The Collector's file exporter writes a line for each batch, whatever the file is called.
    is_json_lines = path.suffix == ".json" and path.is_file() and _first_line(path).rstrip().endswith(b"}")
    for line, row in read_table(path, [columns.input, columns.output], format="jsonl" if is_json_lines else None):
        try:
            yield from _spans(row) if "resourceSpans" in row else [_row(row, columns)]
        except KeyError as error:
            raise missing_column(error.args[0], row, path, line) from None
        except (ValueError, OverflowError, TypeError, AttributeError) as error:
            raise InputError(
                f"{error}. A time should be ISO 8601, as in 2026-03-01T09:30Z, or a Unix time.", path, line
            ) from None


def _first_line(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline()


def _day(value: Any) -> str:
    """Give a time's date in UTC. A Unix time may be in seconds, or in milli-, micro- or nanoseconds."""
    text = cell_text(value).strip()
    if text.replace(".", "", 1).isdigit() and len(text) > 8:
        seconds = float(text)
        while seconds > 1e11:
            seconds /= 1000
        return datetime.fromtimestamp(seconds, UTC).date().isoformat()
    moment = datetime.fromisoformat(text)
    return (moment.astimezone(UTC) if moment.tzinfo else moment).date().isoformat()


def _row(row: Row, columns: Columns) -> Output:
    time = row[columns.time or next((name for name in _TIMES if row.get(name) is not None), "time")]
    texts = cell_text(row[columns.input]), cell_text(row[columns.output])
    return Output(digest(cell_text(row.get("id")), cell_text(time).strip(), texts), _day(time), *texts)


def _spans(batch: Row) -> Iterator[Output]:
    spans = (
        span
        for resource in batch["resourceSpans"]
        for scope in resource.get("scopeSpans", ())
        for span in scope.get("spans", ())
    )
    for span in spans:
        attributes = {attribute["key"]: _plain(attribute["value"]) for attribute in span.get("attributes", ())}
        if attributes.get("gen_ai.operation.name") in ("invoke_agent", "invoke_workflow"):
            continue  # These spans repeat the messages of a model call's span.
        asked = _messages(attributes.get("gen_ai.input.messages"))
        said = _messages(attributes.get("gen_ai.output.messages"))
        if said and said[0].content:
            id = digest(span["traceId"], span["spanId"])
            yield Output(id, _day(span["startTimeUnixNano"]), as_task(asked), said[0].content)


def _plain(value: dict[str, Any]) -> Any:
    if "arrayValue" in value:
        return [_plain(part) for part in value["arrayValue"].get("values", ())]
    if "kvlistValue" in value:
        return {pair["key"]: _plain(pair["value"]) for pair in value["kvlistValue"].get("values", ())}
    return next(iter(value.values()), None)


def _messages(value: Any) -> list[Message]:
    messages = []
    for entry in cell_value(value) or ():
        parts = [part for part in entry["parts"] if part["type"] != "reasoning"]
        text = "\n".join(cell_text(part.get("content", part.get("response"))) for part in parts)
        messages.append(Message(entry["role"], text.strip()))
    return messages


def _gateway(state: Path) -> Iterator[Output]:
    with closing(Store(state, create=False)) as store:
        if not store.exists:
            raise InputError("there is no journal here. Name the --dir of `fleetable serve`, or a file.", state.parent)
        with store.connect() as connection:
            for trial in trials_like(connection, PREFIX):
                yield from _answers(trial, chain.from_iterable(read_events(connection, trial).values()))


def _answers(trial: str, events: Iterable[TranscriptEvent]) -> Iterator[Output]:
    """Yield each reply of a served conversation that is an answer, and not a tool call."""
    history: list[Message] = []
    for event in events:
        history += event.inputs
        if event.step.kind != "model" or not event.result:
            continue
        reply = event.result.message
        if not reply.tool_calls:
            id, day = digest(trial, event.step.seq), _day(event.step.started)
            yield Output(id, day, as_task(history), reply.content, images_in(history))
        history.append(reply)
