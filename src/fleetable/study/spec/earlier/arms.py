"""An earlier arm under today's measure."""

from collections.abc import Iterable
from dataclasses import replace
from types import MappingProxyType

from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import Design
from fleetable.study.spec.settings import MEASURE, PROMPT_KEYS, StudySettings


def measured_as_today(earlier: StudySettings, today: StudySettings) -> StudySettings:
    dataset = today.dataset.model_copy(update={key: getattr(earlier.dataset, key) for key in PROMPT_KEYS})
    return earlier.model_copy(update={key: getattr(today, key) for key in MEASURE} | {"dataset": dataset})


def placed(arm: Arm, name: str, baseline: str | None = None) -> Arm:
    """The arm under this name, and compared with this baseline or with none."""
    return replace(arm, name=name, notes=arm.notes.model_copy(update={"baseline": baseline or name}))


def spanning(design: Design, arms: Iterable[Arm]) -> Design:
    """The study with these arms in place of its own. One of them must be today's control, which words the items."""
    return replace(design, arms=MappingProxyType({arm.name: arm for arm in arms}), spans_versions=True)
