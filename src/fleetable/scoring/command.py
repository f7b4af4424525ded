"""Hidden tests, run on a copy of the workspace after the agents have finished. It uses only public names."""

import json
from collections.abc import Awaitable, Callable, Iterable
from pathlib import PurePosixPath
from typing import Any, Self

from pydantic import Field, field_validator

from fleetable.core.settings import Settings
from fleetable.core.templates import Template
from fleetable.sandbox.process import ProcessResult
from fleetable.sandbox.settings import SandboxPath
from fleetable.scoring.scorer import Scorer
from fleetable.scoring.trial import Score, Trial


class Solution(Settings):
    """An item's known solution, which `fleetable check` tries. No agent sees it."""

    answer: Template = ""
    """This text stands as the agent's answer."""
    files_to_copy: Template = Field(default="", alias="files")
    """This file or folder is copied into the working folder."""
    run: Template = ""
    """This command runs in the working folder, before the tests."""


class Command(Scorer):
    """Hidden tests run on a copy of the workspace. Exit status 0 passes, unless `reward` names a file with the score."""

    run: Template
    """This shell command runs in the sandbox, and finds the answer in the file `$FLEETABLE_ANSWER`."""
    hidden: list[Template] = Field(default=[], alias="files")
    """These files and folders of the study are copied in after the agents have finished, so no agent sees them."""
    at: SandboxPath | None = None
    """The files go into the folder at this absolute path, in place of the working folder."""
    reward: SandboxPath | None = None
    """The command leaves the score in the file at this absolute path, as a number or a JSON object."""
    seconds: float = Field(default=300, gt=0)
    """The command may take this many seconds."""
    over_time: int = Field(default=0, ge=0, le=40)
    """This many of a swarm's landings are scored as well, for a curve."""
    solution: Solution | None = None
    """`fleetable check` tries the tests on this known solution. No agent sees it."""

    @field_validator("hidden", mode="before")
    @classmethod
    def _one_or_many(cls, files: Any) -> Any:
        return files if isinstance(files, list) else [files]

    def essence(self) -> Self:
        return super().essence().model_copy(update={"solution": None})

    def input_files(self) -> Iterable[str]:
        return self.hidden

    @property
    def needs_sandbox(self) -> bool:
        return True

    @property
    def curve(self) -> str:
        return "seconds" if self.over_time else ""

    async def score(self, trial: Trial) -> Score:
        final = await self._run_tests(trial)
        if not self.over_time or final.value is None:
            return final
        curve = []
        async for seconds, earlier in trial.landings(self.over_time):
            score = await self._run_tests(earlier)
            curve.append((seconds, float(score.value or 0)))
        return Score(final.value, final.reason, curve)

    def folders(self, trial: Trial) -> dict[str, list[str]]:
        """The folders that the command needs in its sandbox, each with the study's files that go into it."""
        folders: dict[str, list[str]] = {}
        if self.reward:
            folders[str(PurePosixPath(self.reward).parent)] = []
        folders[self.at or "."] = [name for name in map(trial.render, self.hidden) if name]
        return folders

    async def _run_tests(self, trial: Trial) -> Score:
        async with trial.sandbox(self.folders(trial)) as sandbox:
            finished, ran_no_test = await sandbox.run_tests(trial.render(self.run), self.seconds)
            if self.reward and not finished.killed:
                return await _read_reward(sandbox.read, self.reward, finished)
        if finished.status == 0 and ran_no_test:
            return Score(False, f"no test ran, though the command ended with {finished.summary}")
        return Score(finished.status == 0, finished.summary)


async def _read_reward(read: Callable[[str], Awaitable[bytes]], path: str, finished: ProcessResult) -> Score:
    """Harbor's tests write one number to reward.txt, or an object of named numbers to reward.json."""
    for name in dict.fromkeys([path, str(PurePosixPath(path).with_suffix(".json"))]):
        try:
            content = await read(name)
        except FileNotFoundError:
            continue
        try:
            value = float(content)
        except ValueError:
            value = json.loads(content)
        if not isinstance(value, dict):
            return Score(value, finished.summary)
        if "reward" not in value and len(value) != 1:
            return Score(None, f"{name} should hold one number, or one named `reward`. It has: {', '.join(value)}")
        return Score(value.get("reward", next(iter(value.values()))), finished.summary)
    return Score(None, f"the command wrote no {path}: {finished.summary}")
