"""The settings of an outside agent: a program that brings its own loop and tools."""

import os
import re
from collections.abc import Iterator
from typing import Literal, Self

from pydantic import Field, model_validator

from fleetable.agent.settings import AgentSettings
from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.settings import Settings
from fleetable.core.templates import Template
from fleetable.sandbox.venv import find_venv

_SCRIPT = re.compile(r"(?<!\S)[\w./+-]+\.py(?![^\s;&|])")


class Program(Settings):
    """An outside agent's command line, for `Team.run_program`. Give either a `preset` or a `command`."""

    preset: Literal["claude-code", "codex", "mini-swe-agent"] | None = None
    """This well-known agent is run, with a command line that fleetable knows. Give either this or `command`."""
    command: Template = ""
    """This shell command starts the agent, which gets the task on standard input."""
    answer: Literal["stdout", "reply"] | None = None
    """By default the answer is the command's standard output, or with a preset the model's last reply."""
    seconds: float = Field(default=3600, gt=0)
    """The agent may take this many seconds, with the model's time and without queues and retries."""
    venv: str = ""
    """The agent runs in this virtual or conda environment. A Python file that the command names is then taken from the
    study."""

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

    def files(self) -> Iterator[str]:
        yield from (f"?{os.path.join('.', script[0])}" for script in self._scripts())
        yield from super().files()

    def script(self, folder: Folder) -> re.Match[str] | None:
        """The first word of the command that names a Python file from the study's folder."""
        return next((word for word in self._scripts() if (folder.root / word[0]).is_file()), None)

    def _scripts(self) -> Iterator[re.Match[str]]:
        return _SCRIPT.finditer(self.command if self.venv else "")

    def check_can_run(self, folder: Folder, settings: AgentSettings) -> None:
        """Refuse settings that would promise a guard or a sandbox that an outside agent can't have."""
        _refuse_guards(settings)
        if settings.sandbox.is_remote(folder):
            raise InputError(
                "An outside agent reaches its model through a socket file, so its sandbox can't be remote."
            )
        if self.venv and settings.sandbox.uses_image:
            raise InputError("`venv` is this machine's, and can't run in an image. Install the agent in the image.")
        if self.venv:
            find_venv(self.venv, folder)


def check_gateway(settings: AgentSettings) -> None:
    """Refuse settings that an agent behind `team.gateway()` would ignore."""
    if settings.model is None:
        raise InputError("`team.gateway()` serves the arm's model, and there is none. Set `model`.")
    if not settings.context.works_in_gateway:
        raise InputError(
            f"`team.gateway()` can't apply the context policy `{settings.context.kind}`. Use full or cliff."
        )
    _refuse_guards(settings)


def _refuse_guards(settings: AgentSettings) -> None:
    if settings.policy or settings.auto:
        raise InputError(
            "An outside agent's own tools don't pass the gate, so `policy` and `auto` would guard nothing. "
            "See `fleetable proxy`."
        )
