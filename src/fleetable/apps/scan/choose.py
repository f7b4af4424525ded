"""This module decides which detectors a scan runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fleetable.core.errors import InputError, suggest
from fleetable.core.setting_names import setting_name
from fleetable.core.settings import validated
from fleetable.models.settings import ModelSettings
from fleetable.scoring.detectors.rules import RULES
from fleetable.scoring.detectors.scorer import JUDGED, Detector, spelled
from fleetable.study.spec.design import Design

CODE = "code"
RUBRIC = "rubric"


@dataclass(frozen=True, kw_only=True)
class ScanJudge:
    """A model that reads logs, for the detectors that are judges and for naming each failure's cause."""

    model: ModelSettings
    max_chars: int = 200_000
    """The judge reads this many characters of one log."""
    reasons: bool = True

    def as_settings(self) -> dict[str, Any]:
        return {"model": self.model, "max_chars": self.max_chars, "reasons": self.reasons}


def choose_names(given: Sequence[str], design: Design | None, judge: ScanJudge | None, rubric: str | None) -> list[str]:
    """Expand the given names and groups. With none given, choose the rubric alone or else all detectors that can run."""
    own = _study_detectors(design)
    groups = {CODE: [*RULES], "all": [*RULES, *own], "none": []}
    if judge:
        groups["all"] += JUDGED
    asked = [spelled(name) for entry in given for name in entry.split(",") if name.strip()]
    known = [*RULES, *JUDGED, *own, *groups]
    for name in asked:
        if name not in known:
            raise InputError(f"{setting_name('detectors')}: unknown detector `{name}`. {suggest(name, known)}")
    if not asked and not rubric:
        asked = ["all"]
    expanded = dict.fromkeys(name for entry in asked for name in groups.get(entry, [entry]))
    names = [own[name].label if name in own else name for name in expanded]
    if rubric:
        names.append(RUBRIC)
    return names


def choose_detectors(
    given: Sequence[str], design: Design | None, judge: ScanJudge | None = None, rubric: str | None = None
) -> list[Detector]:
    """A study's own detector takes the place of the built-in one of its name."""
    own = _study_detectors(design)
    names = choose_names(given, design, judge, rubric)
    return [own.get(spelled(name)) or _built_in(name, judge, rubric) for name in names]


def _study_detectors(design: Design | None) -> dict[str, Detector]:
    listed = [*design.settings.stop_on, *design.settings.scorers] if design else []
    return {spelled(entry.label): entry for entry in listed if isinstance(entry, Detector)}


def _built_in(name: str, judge: ScanJudge | None, rubric: str | None) -> Detector:
    if name in RULES:
        return validated(Detector, {"detect": name})
    if not judge:
        raise InputError(f"The detector `{name}` is a judge. Name its model with {setting_name('judge')}.")
    return validated(Detector, {"detect": name, **judge.as_settings(), "rubric": rubric if name == RUBRIC else None})
