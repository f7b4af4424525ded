"""Labels on a study's trials, given blind to the arm. They live in labels.jsonl, which is meant for git."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from sqlalchemy import Connection

from fleetable.agent.transcript import blind_messages, read_agent, speaker
from fleetable.core.errors import InputError
from fleetable.core.items import Item, Row, cell_text, fold
from fleetable.core.messages import Message, as_task, as_text
from fleetable.core.outcomes import LOST
from fleetable.core.outdated import Outdated
from fleetable.core.prompts import clip
from fleetable.core.tables import read_table, spreadsheet_text
from fleetable.journal.browse import count_steps
from fleetable.journal.records import read_trial
from fleetable.journal.store import Store
from fleetable.judge.judge import Judge
from fleetable.judge.label_log import SETTLED, TrialLabels, by_trial, passed
from fleetable.judge.sheets import read_sheet
from fleetable.judge.words import FAIL, PASS, label_of, passes
from fleetable.scoring.context import followups_in
from fleetable.study.analysis.label_sample import Pool, Sample
from fleetable.study.analysis.results import current_trials
from fleetable.study.spec.arms import CONTROL, distinct
from fleetable.study.spec.data.prompts import opening
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading

PREFIX = "t-"
"""A spreadsheet would turn a bare digest such as 12e345 into a number."""
MAX_CELL = 32_000
"""Excel holds no more characters than this in one cell."""

RaterKind = Literal["person", "model"]
Shown = dict[str, str]
"""What a rater sees of a trial, by the column of the sheet."""


def labels_path(design: Design) -> Path:
    return design.file.path.with_name("labels.jsonl")


def sample(design: Design, size: int | None = None, subject: str | None = None) -> list[Shown]:
    """Give the trials to label about a subject, which by default is the metric. The sample stays from then on."""
    with reading(design) as connection:
        pool, items = _finished(design, connection)
        with _locked(design):
            drawn = sample_of(design, subject or design.metric.label, pool).fix(size)
        return [blind(design, items[trial], trial, connection)[0] for trial in drawn]


def sample_of(design: Design, subject: str, pool: Pool) -> Sample:
    return Sample(design, subject, pool, labels_by_trial(design, subject))


def _finished(design: Design, connection: Connection) -> tuple[Pool, dict[str, Item]]:
    arm_of, items = {}, {}
    for arm in distinct(design.arms.values()):
        for row, record, _ in current_trials(design, arm, connection):
            if record.outcome not in LOST:
                arm_of[record.id], items[record.id] = arm.id, design.items[row]
    return Pool(arm_of), items


@contextmanager
def _locked(design: Design) -> Iterator[None]:
    """Keep other raters, in any process, from writing labels or samples meanwhile."""
    with closing(Store(design.folder.state, create=False)) as store, store.lock("labels"):
        yield


def blind(design: Design, item: Item, trial: str, connection: Connection) -> tuple[Shown, list[Message]]:
    """Give all that a rater may see of a trial, and also its transcript as messages."""
    record, agent = read_trial(connection, trial), speaker(count_steps(connection, trial))
    events = read_agent(connection, trial, agent) if agent else []
    events = [event for event in events if event.step.agent == agent]
    messages = blind_messages(events)
    task = opening(design.arms[CONTROL].settings.dataset, item.row)
    shown = {
        "trial": PREFIX + trial,
        "input": as_task(task),
        "target": cell_text(item.target),
        "output": record.output if record else "",
        "transcript": as_text(messages),
    }
    # These two let `judge calibrate` show a judge what it sees in a run.
    if any(arm.settings.followups for arm in design.arms.values()):
        shown["conversation"] = as_task([*task, *followups_in(events)])
    if any(isinstance(scorer, Judge) and scorer.reads_item(design.folder) for scorer in design.settings.scorers):
        shown["item_columns"] = cell_text(item.row)
    return shown, messages


def as_sheet(trials: Sequence[Shown]) -> str:
    columns = ["trial", "label", "note", "input", "target", "output", "transcript"]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerows(
        [columns, *([spreadsheet_text(clip(trial.get(name, ""), MAX_CELL)) for name in columns] for trial in trials)]
    )
    return "\ufeff" + text.getvalue()  # the mark makes Excel read it as UTF-8


def from_sheet(design: Design, path: Path, encoding: str | None) -> list[tuple[Shown, bool | None, str]]:
    """Read the labels in a sheet. The whole sheet is checked before any of it is stored."""
    rows = read_sheet(path, ["trial", "label"], encoding=encoding)
    named = {cell_text(row["trial"]).strip().lower() for row in rows}
    with reading(design) as connection:
        items = _finished(design, connection)[1].items()
        known = {PREFIX + id: blind(design, item, id, connection)[0] for id, item in items if PREFIX + id in named}
    given = []
    for row in rows:
        label, note = label_of(row["label"]), cell_text(row.get("note")).strip()
        if label is not None and passes(label) is None:
            raise InputError(f"the label `{label}` should be pass or fail, or blank.", path, row["@line"])
        trial = cell_text(row["trial"]).strip().lower()
        if trial not in known:
            raise InputError(f"`{trial}` is no trial of this study as it now stands.", path, row["@line"])
        if label or note:
            given.append((known[trial], passes(label), note))
    return given


def add_labels(
    design: Design, given: Iterable[tuple[Shown, bool | None, str]], rater: str, by: RaterKind | None, scorer: str
) -> None:
    with _locked(design):
        _append(design, given, rater_of(design, rater, by), scorer, settles=False)


class Rater(NamedTuple):
    name: str
    by: RaterKind


def rater_of(design: Design, name: str, by: RaterKind | None = None) -> Rater:
    """A rater keeps the first spelling of their name and, unless `by` says otherwise, stays a person or a model."""
    if fold(name) == SETTLED:
        raise InputError(f"`{SETTLED}` marks the labels that settle disputes. Give another name.")
    own = [record for record in label_records(design) if fold(cell_text(record["rater"])) == fold(name)]
    if not own:
        return Rater(name, by or "person")
    return Rater(cell_text(own[0]["rater"]), by or ("model" if own[-1].get("by") == "model" else "person"))


class Answer(NamedTuple):
    """One label, from someone who had the trial's labels in front of them."""

    shown: Shown
    passed: bool
    note: str
    rater: Rater
    subject: str
    settles: bool
    """A label that settles a dispute outranks the raters', and leaves theirs as they are."""
    seen: int | None
    """The version of the trial's labels that was shown. With None, any will do."""


def add_answer(design: Design, answer: Answer, pool: Pool, size: int | None) -> None:
    """Store a label, and fix the sample that it is from. An answer that is sent twice is stored once."""
    trial, name = answer.shown["trial"].removeprefix(PREFIX), SETTLED if answer.settles else answer.rater.name
    with _locked(design):
        labelled = labels_by_trial(design, answer.subject)
        labels = labelled.get(trial, TrialLabels())
        if answer.seen not in (None, labels.version(name)):
            if _is_repeated(answer, labels.settlement if answer.settles else labels.votes.get(name)):
                return
            raise Outdated("This trial was labelled since your page was drawn, so your label was not stored.")
        if not answer.settles:
            Sample(design, answer.subject, pool, labelled).fix(size, including=[trial])
        given = [(answer.shown, answer.passed, answer.note)]
        _append(design, given, answer.rater, answer.subject, settles=answer.settles)


def _is_repeated(answer: Answer, record: Row | None) -> bool:
    if record is None:
        return False
    who = record.get("settled_by", record["rater"])
    return (who, passed(record), record.get("note")) == (answer.rater.name, answer.passed, answer.note)


def _append(
    design: Design, given: Iterable[tuple[Shown, bool | None, str]], rater: Rater, subject: str, *, settles: bool
) -> None:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    about = {"rater": rater.name, "by": rater.by, "scorer": subject, "time": now}
    if settles:
        about |= {"rater": SETTLED, "settled_by": rater.name}
    records = [
        {"trial": t["trial"], "label": {True: PASS, False: FAIL, None: None}[verdict], "note": note, **about, **t}
        for t, verdict, note in given
    ]
    try:
        with labels_path(design).open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            lines = msgspec.json.Encoder().encode_lines(records)
            if file.read(1) not in (b"", b"\n"):  # an editor may leave the last line unended
                lines = b"\n" + lines
            file.write(lines)
    except OSError as error:
        raise InputError(f"the file can't be written ({error.strerror}).", labels_path(design)) from None


def label_records(design: Design) -> list[Row]:
    """Every label that was ever given, the oldest first."""
    path = labels_path(design)
    records = []
    for line, row in read_table(path, []) if path.exists() else ():
        if not {"trial", "rater", "label"} <= row.keys():
            raise InputError("a label needs `trial`, `rater` and `label`. Mend or remove this line.", path, line)
        records.append(row)
    return records


def labels_by_trial(design: Design, subject: str) -> dict[str, TrialLabels]:
    return {trial.removeprefix(PREFIX): own for trial, own in by_trial(label_records(design), subject).items()}


def read_labels(design: Design, scorer: str) -> dict[str, bool]:
    found = labels_by_trial(design, scorer).items()
    return {trial: label for trial, own in found if (label := passes(own.label)) is not None}
