"""`scan` stores no flags, so the detectors that are code run here, on the trial that is being viewed."""

from collections.abc import Iterator, Mapping

from sqlalchemy import Connection

from fleetable.agent.transcript import fleet_events
from fleetable.apps.scan.choose import CODE, choose_detectors
from fleetable.journal.records import ScoreRecord
from fleetable.scoring.detectors.scorer import CodeDetector, JudgedDetector
from fleetable.scoring.detectors.turns import Flag, trial_turns
from fleetable.study.spec.design import Design


def code_detectors(design: Design) -> dict[str, CodeDetector]:
    """Return the built-in detectors, with the study's own settings where it has any."""
    return {one.label: one for one in choose_detectors([CODE], design) if isinstance(one, CodeDetector)}


def run_detectors(
    detectors: Mapping[str, CodeDetector], design: Design, connection: Connection, trial: str
) -> list[tuple[str, Flag]]:
    turns = trial_turns(fleet_events(connection, trial), design.folder, trial)
    return [(name, flag) for name, detector in detectors.items() for flag in detector.start().flags(turns)]


def judges_flags(design: Design, scores: Mapping[str, ScoreRecord]) -> Iterator[tuple[str, Flag]]:
    """Yield the flags of the study's judged detectors, which store a flag as their score's reason."""
    for scorer in design.settings.scorers:
        score = scores.get(scorer.label)
        if isinstance(scorer, JudgedDetector) and score and score.value:
            yield scorer.label, Flag.parse(score.reason)
