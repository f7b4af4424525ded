"""Single items on which an arm and its baseline differ, with what each of them answered."""

from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from fleetable.core.images import Image
from fleetable.core.items import cell_text
from fleetable.core.messages import as_task, images_in
from fleetable.core.prompts import clip
from fleetable.journal.records import read_trial
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.spec.data.prompts import opening

EXCERPT = 1500


class Answer(NamedTuple):
    arm: str
    score: float
    output: str


class Example(NamedTuple):
    id: str
    is_gain: bool
    input: str
    images: list[Image]
    target: str
    answers: list[Answer]
    """The baseline's, and then the arm's."""


def gains_and_losses(evidence: Evidence, arm: str) -> tuple[list[int], list[int]]:
    """The rows of the items on which the arm did better than its baseline, and worse. The largest come first."""
    gains = np.nan_to_num(evidence.metric.gains(arm))
    order = np.argsort(-np.abs(gains), kind="stable")
    return order[gains[order] > 0].tolist(), order[gains[order] < 0].tolist()


def example(evidence: Evidence, arm: str, row: int, connection: Connection, *, is_gain: bool) -> Example:
    item = evidence.design.items[row]
    task = opening(evidence.design.settings.dataset, item.row)
    return Example(
        id=item.id,
        is_gain=is_gain,
        input=clip(as_task(task), EXCERPT),
        images=list(images_in(task)),
        target=clip(cell_text(item.target), 400),
        answers=[_typical_answer(evidence, name, row, connection) for name in (evidence.baselines[arm], arm)],
    )


def _typical_answer(evidence: Evidence, arm: str, row: int, connection: Connection) -> Answer:
    """The arm's answer to an item, from the epoch whose score is nearest to the mean."""
    design, metric = evidence.design, evidence.metric
    score = float(metric.means[arm][row])
    epoch = int(np.nanargmin(abs(metric.values[arm][row] - score)))
    record = read_trial(connection, design.trial_id(design.arms[arm], design.items[row], epoch))
    return Answer(arm, score, clip(record.output, EXCERPT) if record else "")
