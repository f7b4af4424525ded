"""Hidden tests, run on a copy of the workspace after the agents have finished."""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import BeforeValidator, Field

from fleetable.core.hashing import digest
from fleetable.core.prompts import clip
from fleetable.core.settings import listed
from fleetable.core.templates import Template, render
from fleetable.sandbox.process import ProcessResult
from fleetable.sandbox.settings import InnerPath
from fleetable.sandbox.workspace import Workspace
from fleetable.scoring.curves import Point, as_reason
from fleetable.scoring.landings import landings
from fleetable.scoring.scorer import Scorer
from fleetable.scoring.trial import Score, Trial


class Command(Scorer):
    """Exit status 0 passes, unless `reward` names a file in which the command leaves the score."""

    run: Template
    hidden: Annotated[list[Template], BeforeValidator(listed)] = Field(default=[], alias="files")
    at: InnerPath | None = None
    reward: InnerPath | None = None
    seconds: float = Field(default=300, gt=0)
    over_time: int = Field(default=0, ge=0, le=40)
    """Also score this many of a swarm's landings, for a curve."""

    def files(self) -> Iterator[str]:
        yield from self.hidden

    @property
    def needs_sandbox(self) -> bool:
        return True

    @property
    def curve(self) -> str:
        """What the points in its reasons are set against, if it gives any."""
        return "seconds" if self.over_time else ""

    async def score(self, trial: Trial) -> Score:
        final = await self._score(trial, trial._state.scored_workspace())
        if not self.over_time or final.value is None:
            return final
        points = [
            Point(seconds, float((await self._score(trial, workspace)).value or 0))
            async for seconds, workspace in landings(trial._state, self.over_time)
        ]
        return Score(final.value, f"{as_reason(points, 'seconds')}\n{final.reason}".strip())

    async def _score(self, trial: Trial, workspace: Workspace) -> Score:
        async with self._tried(trial, workspace, trial.output) as (copy, finished):
            reason = (
                f"{finished.killed or f'exit status {finished.status}'}\n{clip(finished.text.strip(), 2000)}".strip()
            )
            if not self.reward or finished.killed:
                return Score(finished.status == 0, reason)
            return await _read_reward(copy, self.reward, reason)

    @asynccontextmanager
    async def _tried(
        self, trial: Trial, workspace: Workspace, answer: str
    ) -> AsyncIterator[tuple[Workspace, ProcessResult]]:
        folder = trial._state.runtime.folder
        folders: dict[str, list[Path]] = {str(PurePosixPath(self.reward).parent): []} if self.reward else {}
        folders[self.at or ""] = [
            folder.path(name) for template in self.hidden if (name := render(template, trial.item))
        ]
        async with workspace.throwaway(f"scoring-{digest(self.plain())}", answer, folders) as (copy, export):
            yield copy, await copy.shell(f"{export}\n{render(self.run, trial.item)}", self.seconds)


async def _read_reward(workspace: Workspace, path: str, reason: str) -> Score:
    """Harbor's tests write one number to reward.txt, or an object to reward.json."""
    for name in dict.fromkeys([path, str(PurePosixPath(path).with_suffix(".json"))]):
        if not (read := await workspace.run(["head", "-c", "10000", workspace.backend.inner_path(name)])).status:
            value = json.loads(read.output)
            return Score(value["reward"] if isinstance(value, dict) else value, reason)
    return Score(None, f"the command wrote no {path}: {reason}")
