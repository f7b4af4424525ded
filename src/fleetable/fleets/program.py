"""The settings of an outside agent: a program that brings its own loop and tools."""

from typing import Literal, Self

from pydantic import Field, model_validator

from fleetable.agent.settings import AgentSettings
from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.settings import Settings
from fleetable.core.templates import Template


class Program(Settings):
    """An outside agent's command line, for `Team.run_program`. Give either a `preset` or a `command`."""

    preset: Literal["claude-code", "codex", "mini-swe-agent"] | None = None
    command: Template = ""
    answer: Literal["stdout", "reply"] | None = None
    """By default the answer is the command's standard output, or with a preset the model's last reply."""
    seconds: float = Field(default=3600, gt=0)

    @model_validator(mode="after")
    def _one_of(self) -> Self:
        if bool(self.preset) == bool(self.command):
            raise ValueError("needs either `preset` or `command`.")
        return self

    @property
    def needs_sandbox(self) -> bool:
        return True

    @property
    def answers_on_stdout(self) -> bool:
        return self.answer == "stdout" if self.answer else not self.preset

    def check_can_run(self, folder: Folder, settings: AgentSettings) -> None:
        """Refuse settings that would promise a guard or a sandbox that an outside agent can't have."""
        if settings.policy or settings.auto:
            raise InputError(
                "An outside agent's own tools don't pass the gate, so `policy` and `auto` would guard nothing. "
                "See `fleetable proxy`."
            )
        if settings.sandbox.is_remote(folder):
            raise InputError(
                "An outside agent reaches its model through a socket file, so its sandbox can't be remote."
            )
