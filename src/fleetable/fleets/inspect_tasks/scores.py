"""Inspect's scores as numbers."""

import math
from collections.abc import Mapping
from typing import Any

from inspect_ai.scorer import CORRECT, INCORRECT, NOANSWER, PARTIAL, Score

from fleetable.core.errors import shorten
from fleetable.scoring.scorer import MAX_REASON
from fleetable.scoring.task_scores import TaskScore

_GRADES = {CORRECT: 1.0, PARTIAL: 0.5, INCORRECT: 0.0, NOANSWER: 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


def as_task_score(score: Score | None) -> TaskScore:
    if score is None:
        return TaskScore(None, "the task's scorer gave no score")
    reason = shorten((score.explanation or score.answer or "").encode(errors="replace").decode(), MAX_REASON)
    if isinstance(score.value, Mapping):
        return TaskScore({str(name): as_number(value) for name, value in score.value.items()}, reason)
    number = as_number(score.value)
    if number is None:
        return TaskScore(None, f"the score {shorten(repr(score.value), 100)} is no number. {reason}".strip())
    return TaskScore(number, reason)


def as_number(value: Any) -> float | None:
    """Read a value as Inspect's metrics do. Where they would count an unknown word as 0, there is no number."""
    if isinstance(value, str):
        value = _GRADES.get(value, _WORDS.get(value.lower(), value))
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None
