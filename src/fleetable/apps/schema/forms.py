"""What the loader's validators accept beyond the fields' types. The tests hold these tables to the loader."""

from typing import Any, Literal

from pydantic import PositiveInt

from fleetable.access.settings import Auto
from fleetable.agent.environments.settings import EnvironmentSettings
from fleetable.apps.coworker.settings import CoworkerSettings, Repo
from fleetable.apps.funnel.settings import (
    CandidateSource,
    Followups,
    FunnelPlan,
    FunnelStage,
    Script,
    Supervisor,
    Verify,
)
from fleetable.core.settings import TextFile
from fleetable.core.templates import Template
from fleetable.fleets.followups import SimulatedUser
from fleetable.fleets.worlds.fleet import SeatHolder
from fleetable.judge.settings import JudgeSettings
from fleetable.knowledge.settings import KnowledgeSettings
from fleetable.models.settings import ModelSettings
from fleetable.sandbox.settings import SandboxSettings
from fleetable.scoring.account import Account
from fleetable.scoring.command import Command
from fleetable.scoring.detectors.scorer import Detector
from fleetable.study.spec.data.settings import DatasetSettings, ExampleSettings
from fleetable.study.spec.settings import ArmNotes, StudySettings

SHORT_FORMS: dict[type, tuple[str, ...]] = {
    ModelSettings: ("name",),
    SandboxSettings: ("kind",),
    EnvironmentSettings: ("kind",),
    KnowledgeSettings: ("path",),
    ExampleSettings: ("n",),
    SeatHolder: ("policy", "model"),
    CandidateSource: ("path", "code"),
    Script: ("command", "code"),
    Verify: ("command", "code"),
    Supervisor: ("prompt",),
    Repo: ("url",),
}
"""Each of these sections may be written as one value, which then stands for one of these keys."""

_FIELD_TYPES = dict[
    str,
    Literal["string", "text", "str", "number", "float", "integer", "int", "boolean", "bool"]
    | list[Any]
    | dict[str, Any],
]

WRITTEN_AS: dict[tuple[type, str], Any] = {
    (ModelSettings, "stop"): str | list[str],
    (ModelSettings, "reasoning"): str | int,
    (DatasetSettings, "choices"): str | list[str],
    (StudySettings, "followups"): list[Template | SimulatedUser],
    (ArmNotes, "note"): Any,
    (ArmNotes, "baseline"): str | float,
    (Command, "files"): Template | list[Template],
    (JudgeSettings, "rubric"): str | TextFile | list[str] | dict[str, str],
    (CandidateSource, "files"): str | list[str] | dict[str, str],
    (Script, "files"): str | list[str] | dict[str, str],
    (Script, "batch"): PositiveInt | Literal["all"],
    (FunnelStage, "fields"): _FIELD_TYPES,
    (Followups, "fields"): _FIELD_TYPES,
    (FunnelPlan, "planted"): str | list[str | int],
}
"""The types of these keys in a file, where a validator decides that and the field's annotation doesn't."""

STAND_INS: dict[tuple[type, str], str] = {
    (StudySettings, "dataset"): "task",
    (StudySettings, "scorers"): "task",
    (JudgeSettings, "model"): "panel",
    (Account, "figure"): "name",
}
"""Each of these required keys may be left out if the other key is given."""

FILLED_IN: set[tuple[type, str]] = {(DatasetSettings, "path")}
"""Whether these are required depends on a key outside their section."""

REFUSED: dict[type, tuple[str, ...]] = {
    Auto: ("scale",),
    Detector: ("pairwise", "screen", "read", "together", "panel", "prompt", "scale", "rank"),
    CoworkerSettings: ("workspace",),
}
"""These sections inherit keys that don't apply to them."""
