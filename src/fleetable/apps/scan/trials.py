"""A study's trials are read as logs."""

from collections.abc import Iterator, Sequence

from fleetable.agent.transcript import fleet_events
from fleetable.apps.forks.success import pass_mark, passes
from fleetable.apps.scan.logs import Log
from fleetable.core.items import cell_text
from fleetable.core.messages import as_task, images_in
from fleetable.core.outcomes import LOST
from fleetable.journal.records import ScoreRecord
from fleetable.scoring.detectors.scorer import JudgedDetector
from fleetable.scoring.detectors.turns import trial_turns
from fleetable.scoring.scorer import Scorer
from fleetable.study.analysis.labels import PREFIX
from fleetable.study.analysis.results import current_trials
from fleetable.study.spec import lock
from fleetable.study.spec.arms import CONTROL, Arm
from fleetable.study.spec.data.prompts import opening
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading


def trial_logs(design: Design, arms: Sequence[Arm]) -> Iterator[Log]:
    """Lost trials say nothing about the agents, and are left out."""
    lock.verify(design)
    dataset = design.arms[CONTROL].settings.dataset
    judges = [scorer.label for scorer in design.settings.scorers if isinstance(scorer, JudgedDetector)]
    for arm in arms:
        with reading(design) as connection:
            trials = [
                (index, record.epoch, record.id, record.outcome, scores)
                for index, record, scores in current_trials(design, arm, connection)
                if record.outcome not in LOST
            ]
            for index, epoch, trial, outcome, scores in sorted(trials, key=lambda trial: trial[:2]):
                item = design.items[index]
                task = opening(dataset, item.row)
                yield Log(
                    PREFIX + trial,
                    as_task(task),
                    trial_turns(fleet_events(connection, trial), design.folder, trial),
                    cell_text(item.target),
                    _failed(design.metric, scores[design.metric.label], outcome),
                    {"arm": arm.name, "item": item.id, "epoch": epoch},
                    scores={name: score for name in judges if (score := scores[name]) and score.value is not None},
                    task_images=images_in(task),
                )


def _failed(metric: Scorer, score: ScoreRecord | None, outcome: str) -> bool | None:
    """A score in the worse half of the metric's range is a failure. With no range, only a trial that was cut short is."""
    if score is None or score.value is None or (mark := pass_mark(metric, score.value)) is None:
        return outcome != "completed" or None
    return not passes(metric, score.value, mark)
