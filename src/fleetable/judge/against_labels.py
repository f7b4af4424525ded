"""Calibration from a table: of verdicts that it records, or of a judge that is run on its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import NamedTuple

from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.items import Row, cell_text, cell_value
from fleetable.core.messages import markers_in
from fleetable.core.prompts import prompt_version, using_prompts
from fleetable.journal.budget import Budget
from fleetable.journal.images import image_of_marker
from fleetable.journal.provenance import prompts_of_journal
from fleetable.journal.store import Store
from fleetable.judge.batch import judge_all
from fleetable.judge.calibration import Calibration, calibrate, split_of
from fleetable.judge.judge import Case, Judge, Verdict
from fleetable.judge.sheets import cell_at, row_name
from fleetable.judge.words import FAIL, PASS, label_of, majority, passes
from fleetable.runtime.runtime import open_runtime


@dataclass(frozen=True)
class Columns:
    """The names of the table's columns, and how to read their labels."""

    labels: Sequence[str]
    """The columns of true labels. If there are several, their majority counts."""
    verdict: str | None = None
    id: str | None = None
    input: str = "input"
    output: str = "output"
    other: str | None = None
    target: str = "target"
    positive: str | None = None
    aliases: Mapping[str, str] = field(default_factory=dict)

    def needed(self) -> list[str]:
        judged = [self.verdict] if self.verdict else [self.input, self.output]
        return [*self.labels, *judged, *filter(None, (self.other, self.id))]


class _Labelled(NamedTuple):
    id: str
    row: Row
    label: str


async def against_labels(
    rows: Sequence[Row],
    columns: Columns,
    split: str,
    judge: Judge | None,
    folder: Folder,
    budget: Budget,
    prompts: int | None = None,
) -> Calibration:
    """Measure a judge under this prompt version, or else under that of the folder's journal."""
    with using_prompts(prompts) if prompts else prompts_of_journal(folder.state):
        return await _calibrate(_labelled(rows, columns, split), columns, split, judge, folder, budget)


async def _calibrate(
    labelled: list[_Labelled], columns: Columns, split: str, judge: Judge | None, folder: Folder, budget: Budget
) -> Calibration:
    if columns.verdict:
        verdicts = [label_of(cell_at(one.row, columns.verdict), columns.aliases) for one in labelled]
        positive = label_of(columns.positive) if columns.positive else None
        found = calibrate([one.id for one in labelled], [one.label for one in labelled], verdicts, positive)
        found["models"] = []
    else:
        found = await _run(_checked(judge, columns, folder), labelled, columns, folder, budget)
    found["judge"] = judge.pin(folder) if judge else None
    found["split"] = split
    return found


def _labelled(rows: Sequence[Row], columns: Columns, split: str) -> list[_Labelled]:
    labelled = []
    for row in rows:
        id = row_name(row, columns.id)
        label = majority(label_of(cell_at(row, name), columns.aliases) for name in columns.labels)
        if label and split in ("all", split_of(cell_text(row.get(columns.output)) or id)):
            labelled.append(_Labelled(id, row, label))
    if not labelled:
        raise InputError(f"No row has a label in {', '.join(columns.labels)}.")
    return labelled


def _checked(judge: Judge | None, columns: Columns, folder: Folder) -> Judge:
    if judge is None or len(judge.criteria(folder)) > 1 or judge.rating_scale:
        raise InputError("Give --verdict COLUMN, or a judge to run that has one criterion and no `scale`.")
    if judge.pairwise != bool(columns.other):
        raise InputError("A pairwise judge, and only that, takes --other COLUMN.")
    judge.check_templates(folder)
    return judge


async def _run(
    judge: Judge, labelled: list[_Labelled], columns: Columns, folder: Folder, budget: Budget
) -> Calibration:
    labelled = [one._replace(label=_pass_or_fail(one.id, one.label, columns)) for one in labelled]
    async with open_runtime(folder, budget, judge.models) as runtime:
        cases = [_with_images(one.id, _case(one.row, columns, judge), runtime.store) for one in labelled]
        verdicts = await judge_all(runtime, judge, cases)
    # A server's failure is not the judge's.
    kept = [(one, verdict) for one, verdict in zip(labelled, verdicts, strict=True) if not verdict.failed]
    found = calibrate(
        [one.id for one, _ in kept], [one.label for one, _ in kept], [_as_label(verdict) for _, verdict in kept], PASS
    )
    found["models"] = sorted({verdict.model for verdict in verdicts} - {""})
    found["lost"] = len(verdicts) - len(kept)
    read = [(one.label, verdict.value, verdict.consistent) for one, verdict in kept if verdict.value is not None]
    if judge.pairwise and read:
        found["consistency"] = fmean(consistent for _, _, consistent in read)
        found["accuracy_over_orders"] = fmean(value if label == PASS else 1 - value for label, value, _ in read)
    return found


def _with_images(id: str, case: Case, store: Store) -> Case:
    """A study's labels name each image by its marker, and the study's journal holds it."""
    images = []
    for marker in markers_in(f"{case.task} {case.response} {case.rival}"):
        image = image_of_marker(store.connect, marker)
        if image is None:
            raise InputError(
                f"{id}: the judge can't be shown {marker}. Calibrate it in the study that these labels are of."
            )
        images.append(image)
    return replace(case, images=tuple(images))


def _as_label(verdict: Verdict) -> str | None:
    if verdict.value is None:
        return None
    return PASS if verdict.value > 0.5 else FAIL


def _pass_or_fail(id: str, label: str, columns: Columns) -> str:
    """Read a label as a pass or a fail. For a pair, a pass is a win of the first response."""
    if columns.positive:
        passed = label == label_of(columns.positive)
    elif columns.other and label in ("1", "2"):
        passed = label == "1"
    else:
        passed = passes(label)
    if passed is None:
        raise InputError(
            f"{id}: the label `{label}` is neither pass nor fail. Correct it, or name the passing one with --positive."
        )
    return PASS if passed else FAIL


def _case(row: Row, columns: Columns, judge: Judge) -> Case:
    """A study's labels may hold a `conversation` and `item_columns`, so that the judge is shown what it sees in a run."""
    task = cell_at(row, columns.input)
    shown = cell_at(row, columns.output)
    if judge.read == "transcript":
        shown = row.get("transcript") or shown
    elif "rater" in row and prompt_version() >= 2:
        task = row.get("conversation") or task
    item = cell_value(row.get("item_columns"))
    return Case(
        task=cell_text(task),
        response=cell_text(shown),
        reference=cell_text(row.get(columns.target)),
        rival=cell_text(cell_at(row, columns.other)) if columns.other else None,
        item=Row(item) if isinstance(item, dict) else row,
    )
