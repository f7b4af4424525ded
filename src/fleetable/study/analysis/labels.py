"""Labels on a study's trials, given blind to the arm. They live in labels.jsonl, which is meant for git."""

import csv
import heapq
import io
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import msgspec
from sqlalchemy import Connection

from fleetable.agent.transcript import blind_messages, read_agent, speaker
from fleetable.core.errors import InputError
from fleetable.core.hashing import digest
from fleetable.core.items import Item, Row, cell_text
from fleetable.core.messages import Message, as_task, as_text
from fleetable.core.outcomes import LOST
from fleetable.core.prompts import clip
from fleetable.core.tables import read_table, spreadsheet_text
from fleetable.journal.browse import count_steps
from fleetable.journal.records import read_trial
from fleetable.judge.judge import Judge
from fleetable.judge.sheets import FAIL, PASS, SETTLED, by_trial, label_of, passes, read_sheet
from fleetable.scoring.context import followups_in
from fleetable.study.analysis.results import current_trials
from fleetable.study.spec.arms import CONTROL
from fleetable.study.spec.data.prompts import opening
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading

PREFIX = "t-"
"""A spreadsheet would turn a bare digest such as 12e345 into a number."""
MAX_CELL = 32_000
"""Excel holds no more characters than this in one cell."""

Shown = dict[str, str]
"""What a rater sees of a trial, by the column of the sheet."""


def labels_path(design: Design) -> Path:
    return design.file.path.with_name("labels.jsonl")


def sample(design: Design, size: int, only: Iterable[str] | None = None) -> list[Shown]:
    """Draw trials to label, evenly from the arms. `only` limits the draw to the trials of these names."""
    arms = {arm.id: arm for arm in design.arms.values()}.values()
    wanted = None if only is None else set(only)
    rows: dict[str, int] = {}
    ranked = []
    with reading(design) as connection:
        for arm in arms:
            own = {
                record.id: index
                for index, record, _ in current_trials(design, arm, connection)
                if record.outcome not in LOST and (wanted is None or PREFIX + record.id in wanted)
            }
            ranked.append(rank(own, size))
            rows |= {trial: own[trial] for trial in ranked[-1]}
        return [blind(design, design.items[rows[trial]], trial, connection)[0] for trial in draw(ranked, size)]


def rank(trials: Iterable[str], size: int) -> list[str]:
    """Rank trials by a hash, so that every rater gets the same trials and a larger sample keeps them."""
    return heapq.nsmallest(size, trials, key=_rank_key)


def draw(ranked: Iterable[Sequence[str]], size: int) -> list[str]:
    """Take the same number from each arm's ranked trials, in an order that says nothing of the arms."""
    turns = sorted((place, _rank_key(trial), trial) for own in ranked for place, trial in enumerate(own[:size]))
    return sorted((trial for *_, trial in turns[:size]), key=_rank_key)


def _rank_key(trial: str) -> str:
    return digest("sample", trial)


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
    known = {
        trial["trial"]: trial
        for trial in sample(design, len(rows), (cell_text(row["trial"]).strip().lower() for row in rows))
    }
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
    design: Design,
    given: Iterable[tuple[Shown, bool | None, str]],
    rater: str,
    by: Literal["person", "model"],
    scorer: str,
    *,
    settles: bool = False,
) -> None:
    """A label that `settles` a dispute outranks the raters', and leaves theirs as they are."""
    about = {"rater": rater, "by": by, "scorer": scorer, "time": datetime.now(UTC).isoformat(timespec="seconds")}
    if settles:
        about |= {"rater": SETTLED, "settled_by": rater}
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
    """Each rater's latest label of each trial."""
    latest: dict[Any, Row] = {}
    path = labels_path(design)
    if not path.exists():
        return []
    for line, row in read_table(path, []):
        if not {"trial", "rater", "label"} <= row.keys():
            raise InputError("a label needs `trial`, `rater` and `label`. Mend or remove this line.", path, line)
        latest[row["trial"], row["rater"], row.get("scorer")] = row
    return list(latest.values())


def labels_by_trial(design: Design, scorer: str) -> dict[str, dict[str, Row]]:
    """The records about one scorer, by trial and then by rater."""
    found: dict[str, dict[str, Row]] = {}
    for record in label_records(design):
        if record.get("scorer") == scorer:
            found.setdefault(record["trial"].removeprefix(PREFIX), {})[record["rater"]] = record
    return found


def passed(record: Row) -> bool | None:
    return passes(label_of(record["label"]))


def is_disputed(given: Mapping[str, Row]) -> bool:
    """Whether the raters disagree. That stays so once the dispute has been settled."""
    return {passed(record) for rater, record in given.items() if rater != SETTLED} >= {True, False}


def read_labels(design: Design, scorer: str) -> dict[str, bool]:
    rows = by_trial(record for record in label_records(design) if record.get("scorer") == scorer)
    return {row["trial"].removeprefix(PREFIX): label for row in rows if (label := passed(row)) is not None}
