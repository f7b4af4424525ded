"""Hidden tests, run on a copy of the workspace after the agents have finished. It uses only public names."""

import json
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

from pydantic import Field, field_validator

from fleetable.core.templates import Template
from fleetable.sandbox.settings import SandboxPath
from fleetable.scoring.scorer import Scorer
from fleetable.scoring.trial import Score, Trial


class Command(Scorer):
    """Exit status 0 passes, unless `reward` names a file in which the command leaves the score."""

    run: Template
    hidden: list[Template] = Field(default=[], alias="files")
    at: SandboxPath | None = None
    reward: SandboxPath | None = None
    seconds: float = Field(default=300, gt=0)
    over_time: int = Field(default=0, ge=0, le=40)
    """How many of a swarm's landings to score as well, for a curve."""

    @field_validator("hidden", mode="before")
    @classmethod
    def _one_or_many(cls, files: Any) -> Any:
        return files if isinstance(files, list) else [files]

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
            finished = await sandbox.exec(trial.render(self.run), self.seconds)
            if not self.reward or finished.killed:
                return Score(finished.status == 0, finished.summary)
            # Harbor's tests write one number to reward.txt, or an object to reward.json.
            for path in dict.fromkeys([self.reward, str(PurePosixPath(self.reward).with_suffix(".json"))]):
                try:
                    value = json.loads(await sandbox.read(path))
                except FileNotFoundError:
                    continue
                return Score(value["reward"] if isinstance(value, dict) else value, finished.summary)
            return Score(None, f"the command wrote no {self.reward}: {finished.summary}")
