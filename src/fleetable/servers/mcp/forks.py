"""This MCP tool forks a trial."""

import asyncio
from pathlib import Path
from typing import Any

from fleetable.apps.forks.load import load_fork
from fleetable.apps.forks.request import CONTINUATIONS, ForkRequest
from fleetable.apps.forks.results import ForkResult
from fleetable.core.settings import validated
from fleetable.core.threads import call

MAX_LISTED = 8


class Forks:
    """A fork outlives the call that began it, as a run does."""

    def __init__(self, study: Path) -> None:
        self._study = study
        self.running: dict[str, asyncio.Task[ForkResult]] = {}

    async def fork(
        self,
        arm: str,
        item: str | int,
        turn: int | None = None,
        agent: str = "",
        message: str = "",
        result: str | None = None,
        call_number: int | None = None,
        with_arm: str = "",
        find: bool = False,
        success: float | None = None,
        n: int = CONTINUATIONS,
        epoch: int = 0,
        dry_run: bool = False,
        wait_seconds: float = 50,
    ) -> dict[str, Any]:
        """Continue a recorded trial `n` times from just before an agent's `turn` (from 1), within the study's budget.

        To measure a change's effect, give a `message` for the agent, another `result` for its latest tool call
        (`call_number` picks among several), or `with_arm` for that arm's settings from there on. With `find` in place
        of `turn`, it names the turn that made a failed trial fail. Use `dry_run` first for the likely cost.
        If `state` is `running`, call this again to wait for it.
        """
        trial = {"arm": arm, "item": str(item), "epoch": epoch, "agent": agent, "turn": turn}
        change = {"message": message, "result": result, "call": call_number, "with_arm": with_arm}
        request = validated(ForkRequest, trial | change | {"find": find, "success": success, "n": n})
        fork = await call(load_fork, self._study, request)
        estimate = await call(fork.estimate)
        if dry_run:
            return estimate
        if fork.id not in self.running:
            self.running[fork.id] = asyncio.create_task(fork.run())
        task = self.running[fork.id]
        await asyncio.wait([task], timeout=wait_seconds)
        if not task.done():
            return {"state": "running", "estimate": estimate}
        self.running.pop(fork.id, None)
        found = task.result()
        return {"state": "done", **found, "continuations": found.continuations[-MAX_LISTED:]}
