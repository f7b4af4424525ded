"""Which detectors a scan runs."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from fleetable.core.errors import InputError, suggest
from fleetable.core.settings import first_problem
from fleetable.scoring.detectors.rules import RULES
from fleetable.scoring.detectors.scorer import JUDGED, Detector, spelled
from fleetable.study.spec.design import Design

CODE, OWN = "code", "rubric"


def choose_names(given: Sequence[str], design: Design | None, judge: dict[str, Any], rubric: str | None) -> list[str]:
    """By default all that can run."""
    own = _own(design)
    groups = {CODE: [*RULES], "all": [*RULES, *own, *JUDGED * bool(judge)], "none": []}
    asked = [spelled(name) for entry in given for name in entry.split(",") if name.strip()]
    known = [*RULES, *JUDGED, *own, *groups]
    if unknown := next((name for name in asked if name not in known), None):
        raise InputError(f"--detector: unknown detector `{unknown}`. {suggest(unknown, known)}")
    names = (name for entry in asked or ["none" if rubric else "all"] for name in groups.get(entry, [entry]))
    return [own[name].label if name in own else name for name in dict.fromkeys(names)] + [OWN] * bool(rubric)


def choose_detectors(
    given: Sequence[str], design: Design | None, judge: dict[str, Any], rubric: str | None
) -> list[Detector]:
    """A study's own detector takes the place of the built-in one of its name."""
    own, names = _own(design), choose_names(given, design, judge, rubric)
    return [own.get(spelled(name)) or _built_in(name, judge, rubric) for name in names]


def _own(design: Design | None) -> dict[str, Detector]:
    listed = [*design.settings.stop_on, *design.settings.scorers] if design else []
    return {spelled(entry.label): entry for entry in listed if isinstance(entry, Detector)}


def _built_in(name: str, judge: dict[str, Any], rubric: str | None) -> Detector:
    if name not in RULES and not judge:
        raise InputError(f"The detector `{name}` is a judge. Name its model with --model.")
    settings = {} if name in RULES else judge | {"rubric": rubric if name == OWN else None}
    try:
        return Detector.model_validate({"detect": name} | settings)
    except ValidationError as error:
        raise InputError(first_problem(error)[1]) from None
