"""The keys of an arm that guard its tools."""

from collections.abc import Iterator
from typing import Any, Self

from pydantic import Field, model_validator

from fleetable.core.folder import Folder
from fleetable.core.prompts import prompt
from fleetable.core.settings import Settings, at_key
from fleetable.judge.judge import Judge

PRESETS = ("read-only", "workspace", "ask")


class Elevation(Settings):
    """Lets an agent ask a person for a tool that its policy doesn't grant."""

    seconds: float = Field(default=300, ge=0)
    """A request waits this many seconds for a person, and is then denied."""


class Auto(Judge):
    """A judge of each risky call. It sees what the user said and what the agent called, and nothing else."""

    screen: bool = True
    """With `true`, the judge is first asked for one word, and for reasons only if that is not a pass."""
    probe: bool = True
    """With `true`, a probe reads each tool's result, and warns the agent of injected instructions."""
    calibration: str | None = None
    """The judge must match this file from `judge calibrate`, or the study is refused."""

    @model_validator(mode="before")
    @classmethod
    def _own_rubric(cls, data: Any) -> Any:
        return {"rubric": prompt("access/auto")} | data if isinstance(data, dict) else data

    @model_validator(mode="after")
    def _passes_or_fails(self) -> Self:
        if self.rating_scale:
            raise at_key("scale", "doesn't apply to auto mode, which passes or fails a call. Remove it.")
        return self

    def files(self) -> Iterator[str]:
        yield from super().files()
        yield from filter(None, [self.calibration])

    def prepare(self, folder: Folder) -> None:
        from fleetable.judge import calibration

        self.check_templates(folder)
        if self.calibration:
            calibration.load(folder.path(self.calibration), self.pin(folder))

    def prober(self) -> Judge:
        """The judge that looks for injected instructions in tools' results."""
        return Judge(rubric=prompt("access/probe"), model=self.model, screen=self.screen, max_chars=self.max_chars)
