"""Calibration from a table: of verdicts that it records, or of a judge that is run on its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.items import Row, cell_text
from fleetable.journal.budget import Budget
from fleetable.judge.batch import judge_all
from fleetable.judge.calibration import calibrate, split_of
from fleetable.judge.judge import INCONSISTENT, Case, Judge
from fleetable.judge.sheets import FAIL, PASS, cell_at, label_of, majority, passes
from fleetable.runtime.runtime import open_runtime


@dataclass(frozen=True)
class Columns:
    labels: Sequence[str]
    """With several, their majority."""
    verdict: str | None = None
    id: str | None = None
    input: str = "input"
    output: str = "output"
    other: str | None = None
    target: str = "target"
    positive: str | None = None
    aliases: Mapping[str, str] = field(default_factory=dict)

    def needed(self) -> list[str]:
        return [
            *self.labels,
            *([self.verdict] if self.verdict else [self.input, self.output]),
            *filter(None, (self.other, self.id)),
        ]


async def against_labels(
    rows: Sequence[Row], columns: Columns, split: str, judge: Judge | None, folder: Folder, budget: Budget
) -> dict[str, Any]:
    ids = [cell_text(row.get(columns.id or "id")) or f"line {row['@line']}" for row in rows]
    labelled = [
        (id, row, label)
        for id, row in zip(ids, rows, strict=True)
        if (label := majority(label_of(cell_at(row, name), columns.aliases) for name in columns.labels))
        and split in ("all", split_of(cell_text(row.get(columns.output)) or id))
    ]
    if not labelled:
        raise InputError(f"No row has a label in {', '.join(columns.labels)}.")
    ids, rows, labels = (list(column) for column in zip(*labelled, strict=True))
    about: dict[str, Any] = {"judge": judge.pin(folder) if judge else None, "models": [], "split": split}
    if columns.verdict:
        verdicts = [label_of(cell_at(row, columns.verdict), columns.aliases) for row in rows]
        return calibrate(ids, labels, verdicts, columns.positive and label_of(columns.positive)) | about
    if judge is None or judge.pairwise != bool(columns.other) or len(judge.criteria(folder)) > 1:
        raise InputError(
            "Give --verdict COLUMN, or a judge of one criterion to run. A pairwise judge, and only that, takes --other COLUMN."
        )
    labels = [_pass_or_fail(id, label, columns) for id, label in zip(ids, labels, strict=True)]
    async with open_runtime(folder, budget, [judge.model]) as runtime:
        found = await judge_all(runtime, judge, [_case(row, columns, judge) for row in rows])
    kept = [index for index, verdict in enumerate(found) if not verdict.failed]  # a server's failure is not the judge's
    verdicts = [None if (value := found[index].value) is None else PASS if value > 0.5 else FAIL for index in kept]
    about |= {"models": sorted({verdict.model for verdict in found} - {""}), "lost": len(found) - len(kept)}
    if judge.pairwise and (read := [verdict for verdict in found if verdict.value is not None]):
        about["consistency"] = sum(not verdict.reason.startswith(INCONSISTENT) for verdict in read) / len(read)
    return calibrate([ids[index] for index in kept], [labels[index] for index in kept], verdicts, PASS) | about


def _pass_or_fail(id: str, label: str, columns: Columns) -> str:
    """For a pair, a pass is a win of the first response."""
    positive = (
        label_of(columns.positive) if columns.positive else "1" if columns.other and label in ("1", "2") else None
    )
    if (passed := label == positive if positive else passes(label)) is None:
        raise InputError(
            f"{id}: the label `{label}` is neither pass nor fail. Correct it, or name the passing one with --positive."
        )
    return PASS if passed else FAIL


def _case(row: Row, columns: Columns, judge: Judge) -> Case:
    shown = (
        row.get("transcript") if judge.read == "transcript" and row.get("transcript") else cell_at(row, columns.output)
    )
    rival = cell_text(cell_at(row, columns.other)) if columns.other else None
    return Case(cell_text(cell_at(row, columns.input)), cell_text(shown), cell_text(row.get(columns.target)), rival)
