"""The keys of study.yaml."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, SerializeAsAny, model_validator

from fleetable.agent.environments.settings import EnvironmentSettings
from fleetable.agent.settings import AgentSettings
from fleetable.agent.tools.source import ToolSource
from fleetable.core.folder import current_folder
from fleetable.core.settings import Settings, at_key, listed
from fleetable.fleets.benchmark import Benchmark
from fleetable.fleets.fleet import Fleet, Solo
from fleetable.fleets.followups import Followup, first_speaker
from fleetable.models.settings import ModelSettings
from fleetable.scoring.detectors.scorer import Detector
from fleetable.scoring.scorer import Scorer
from fleetable.study.spec.benchmarks import choose_benchmark
from fleetable.study.spec.data.settings import TASK, DatasetSettings
from fleetable.study.spec.listed_files import matching

MEASURE = ("question", "vary", "epochs", "margin", "pairing", "scorers")
"""Keys that say how arms are compared, and change no trial."""
UNFROZEN = ("usd", "tokens", "concurrency")
"""The keys of `limits` that change no result, and that the lock therefore leaves out."""
PROMPT_KEYS = ("input", "messages", "images", "choices", "shots")
"""The keys of `dataset` that shape a prompt, and that an arm may therefore vary."""
SAMPLE_KEYS = ("limit", "seed", "holdout", "cluster", "where")
"""The keys of `dataset` that apply to the samples of a task."""
TASK_TURNS = 1000


class StudySettings(AgentSettings):
    question: str = ""
    """The study asks this question, which becomes the report's title."""
    task: Annotated[SerializeAsAny[Benchmark] | None, BeforeValidator(choose_benchmark)] = None
    """A published benchmark stands in place of `dataset` and `scorers`. With one, `limits.turns` is 1,000 unless you
    set it."""
    dataset: DatasetSettings
    """The items come from this table. With a `task`, it takes only `limit`, `seed`, `holdout`, `cluster` and `where`."""
    vary: Annotated[list[str], BeforeValidator(listed)] = []
    """Arms may set only these keys. A key that is listed whole is replaced whole, and a dotted one such as `model.name`
    replaces one field."""
    epochs: int = Field(default=1, ge=1, le=10_000)
    """Each arm runs each item this many times."""
    margin: float | None = Field(default=None, gt=0)
    """A difference smaller than this is too small to matter. The verdict `equivalent` rests on it, and so does `gate`."""
    pairing: Literal["independent", "shared"] = "independent"
    """With `shared`, an arm takes its baseline's recorded replies for as long as it makes the same requests."""
    environment: EnvironmentSettings | None = None
    """The agents act on this environment, which keeps a state for each trial and gives them its tools."""
    followups: list[Followup] = []
    """These user turns are sent after each answer. Each is a template over the item, or a simulated user."""
    fleet: Annotated[SerializeAsAny[Fleet], BeforeValidator(Fleet.choose)] = Solo(kind="solo")
    """The fleet decides which agents work on a trial, and how they are wired."""
    stop_on: Annotated[
        list[Annotated[SerializeAsAny[Detector], BeforeValidator(lambda entry: Detector.model_validate(entry))]],
        BeforeValidator(listed),
    ] = []
    """These detectors end a trial at their first flag. They change it, so they are part of an arm, unlike scorers."""
    scorers: Annotated[list[Annotated[SerializeAsAny[Scorer], BeforeValidator(Scorer.choose)]], BeforeValidator(listed)]
    """These turn each finished trial into numbers. The first is the study's metric."""
    file_patterns: Annotated[list[str], BeforeValidator(listed)] = Field(default=[], alias="files")
    """The lock also covers the files that match these patterns, such as those that a tool reads."""
    _listed_files: list[str] = PrivateAttr(default=[])

    @model_validator(mode="before")
    @classmethod
    def _from_task(cls, data: Any) -> Any:
        """A task stands in place of the data set and the scorers, and has its own limits on turns."""
        if not isinstance(data, dict) or not data.get("task"):
            return data
        dataset, limits = data.get("dataset") or {}, data.get("limits") or {}
        if not isinstance(dataset, dict) or not isinstance(limits, dict):
            return data
        if own := next((key for key in dataset if key not in SAMPLE_KEYS), None):
            raise at_key(
                "dataset", f"the task has its own samples. Remove `{own}`, and keep to: {', '.join(SAMPLE_KEYS)}."
            )
        return data | {
            "dataset": dataset | {"path": TASK, "id": "id", "input": "input", "target": "target"},
            "scorers": data.get("scorers") or ["task"],
            "limits": {"turns": TASK_TURNS} | limits,
        }

    @model_validator(mode="after")
    def _find_listed_files(self) -> Self:
        folder = current_folder()
        if folder:
            self._listed_files = [name for pattern in self.file_patterns for name in matching(pattern, folder)]
        return self

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.model is None and self.fleet.needs_model:
            raise at_key("model", "is required. Add it, as in `model: {name: openai/some-model}`.")
        if not self.scorers:
            raise at_key("scorers", "needs at least one, as in `scorers: [{kind: exact}]`.")
        if self.stop_on and not self.fleet.uses_agent_loop:
            raise at_key("stop_on", f"can't watch a `{self.fleet.kind}` fleet, whose loop runs elsewhere. Use `scan`.")
        labels = [scorer.label for scorer in self.scorers]
        if twice := {label for label in labels if labels.count(label) > 1}:
            raise at_key("scorers", f"two are named `{min(twice)}`. Give each a `name`.")
        return self

    @model_validator(mode="after")
    def _has_an_opening(self) -> Self:
        if not (self.dataset.input or self.dataset.messages or self.dataset.images or self.may_open_itself):
            raise at_key("dataset.input", "is required. Name the column that holds the prompt, or set `messages`.")
        if first_speaker(self.followups[1:]):
            raise at_key("followups", "only the first can have `speaks_first`.")
        return self

    @property
    def may_open_itself(self) -> bool:
        """Whether an environment or a simulated user may write the opening message, in place of the item's input."""
        return bool(self.environment or first_speaker(self.followups))

    @property
    def tool_sources(self) -> list[ToolSource]:
        return [*self.tools, self.environment] if self.environment else self.tools

    def frozen(self) -> dict[str, Any]:
        """All that the lock covers."""
        plain = without_key_names(self.plain())
        limits = {key: value for key, value in plain.pop("limits", {}).items() if key not in UNFROZEN}
        if limits:
            plain["limits"] = limits
        return plain

    def of_a_trial(self) -> dict[str, Any]:
        """All that can change a trial, apart from its item."""
        plain = {key: value for key, value in self.frozen().items() if key not in (*MEASURE, "files")}
        return plain | {"dataset": {key: value for key, value in plain["dataset"].items() if key in PROMPT_KEYS}}

    def files(self) -> Iterator[str]:
        yield from super().files()
        yield from self._listed_files

    def trial_files(self) -> Iterator[str]:
        return self.model_copy(update={"scorers": []}).files()

    def models(self) -> Iterator[ModelSettings]:
        return (part for part in self.parts() if isinstance(part, ModelSettings))


def without_key_names(value: Any) -> Any:
    """Leave out the names of the variables that hold API keys, since those can't change a result."""
    if isinstance(value, dict):
        return {key: without_key_names(part) for key, part in value.items() if key != "api_key_env"}
    return [without_key_names(part) for part in value] if isinstance(value, list) else value


class ArmNotes(Settings):
    """The keys of an arm file that every arm may set."""

    note: Annotated[str, BeforeValidator(str)] = ""
    """This is free text, such as the arm's hypothesis. It is no part of the arm's identity."""
    baseline: Annotated[str, BeforeValidator(str)] = "control"
    """The arm is compared with the arm of this name. That is no part of its identity."""
    replicate: int = Field(default=0, ge=0)
    """Another number makes the same settings run afresh: a new control, or a check of the noise."""
