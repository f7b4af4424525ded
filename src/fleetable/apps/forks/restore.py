"""Put a continuation's files as they were at the fork, so that it can go on as a trial does after a crash.

The kept steps are replayed with no model and no tool, which gathers the effects that changed something. Those then run
again in their order, and each result is checked. Snapshots, where the trial took them, stand in for its commands.
An environment needs nothing here, since any trial that goes on from its journal restores its own.
"""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from fleetable.agent.rebuild import FleetRerun, Rebuild, ToolRerun
from fleetable.agent.tools.tool import ToolResult
from fleetable.agent.trial import TrialState
from fleetable.apps.forks.origin import Origin, Point
from fleetable.apps.forks.request import Refused
from fleetable.apps.forks.sameness import differing_files, first_difference
from fleetable.core.errors import FleetableError, describe
from fleetable.core.outcomes import Ended, stop_if_lasting
from fleetable.core.threads import call
from fleetable.journal.step_record import by_key
from fleetable.journal.steps import Step, TrialLog
from fleetable.runtime.runtime import Runtime
from fleetable.sandbox.files import remove
from fleetable.sandbox.snapshots import Snapshot
from fleetable.study.run.plan import Job
from fleetable.study.run.real_work import is_real_work
from fleetable.study.run.replay import UnfinishedLog, replay_unfinished

_USE_SNAPSHOTS = "Trials that run with `sandbox.snapshots: true` need no command to run again."
_USE_AN_ENVIRONMENT = "Mark a tool that changes nothing `read_only`, and keep state in an environment."


class Restoration:
    """The way back to one point, for the continuation that `job` names. The job has the recorded trial's settings."""

    def __init__(self, runtime: Runtime, origin: Origin, point: Point, job: Job) -> None:
        self._origin = origin
        self._point = point
        self._job = job
        self._kept = origin.kept(point)
        self._rebuild = Rebuild(origin.home)
        self._recorded = by_key(self._kept)
        steps = [_with_snapshot(step, None) for step in self._kept]
        self._state = TrialState(runtime, UnfinishedLog(job.trial, by_key(steps)), job.arm.settings, job.item)
        self._state.rebuild = self._rebuild

    async def plan(self) -> list[ToolRerun | FleetRerun]:
        """Find what must run again, and refuse if that can't be done safely. Nothing runs yet."""
        if difference := await replay_unfinished(self._state, self._job):
            raise Refused(f"today's code doesn't replay the trial: {difference.problem}.")
        reruns = sorted(self._rebuild.reruns, key=lambda rerun: rerun.step.finished)
        calls = [rerun for rerun in reruns if isinstance(rerun, ToolRerun)]
        for rerun in calls:
            self._check_may_run_again(rerun)
        settings, own_folder = self._job.arm.settings, self._origin.home.name.encode()
        if not settings.sandbox.is_isolated and any(own_folder in step.result for step in self._kept):
            raise Refused(
                "with `sandbox: none`, an agent has seen its workspace's path, and would go on working there."
            )
        # The trial's own files may be elsewhere, as when its journal came in a bundle.
        needs_files = settings.workspace or any(part.needs_sandbox for part in settings.parts())
        has_files = needs_files or self._origin.home.exists() or any(one.in_sandbox for one in calls)
        return reruns if has_files else [*calls]

    async def restore(self) -> list[Step]:
        """Bring the files back, and return the steps that the continuation starts with."""
        state = self._state
        await call(remove, state.home)
        try:
            steps = await self._restore(await self.plan())
        except BaseException:
            await state.close(keep=False)
            await call(remove, state.home)
            raise
        await state.close(keep=True)
        return steps

    async def _restore(self, reruns: Sequence[ToolRerun | FleetRerun]) -> list[Step]:
        if await self._take_snapshots_over(reruns):
            for rerun in reruns:
                if isinstance(rerun, ToolRerun) and not rerun.in_sandbox:
                    await self._run_again(rerun)
            return self._kept
        for rerun in reruns:
            await self._run_again(rerun)
        if path := await call(self._file_that_differs):
            raise Refused(f"the file {path} came out otherwise when the commands ran again. {_USE_SNAPSHOTS}")
        return await self._with_new_snapshots() if self._job.arm.settings.sandbox.snapshots else self._kept

    def _recorded_result(self, rerun: ToolRerun) -> ToolResult:
        return _result_of(self._recorded[rerun.step.agent, rerun.step.seq])

    def _check_may_run_again(self, rerun: ToolRerun) -> None:
        settings, result = self._job.arm.settings, self._recorded_result(rerun)
        if (result.interrupted or result.rerun) and not result.snapshot:
            raise Refused(f"a stop cut short {_describe(rerun)}, so its effect is unknown.")
        stays_inside = rerun.in_sandbox and settings.sandbox.is_isolated and not settings.sandbox.network
        if not stays_inside and (settings.asks_people or is_real_work(settings)):
            raise Refused(
                f"{_describe(rerun)} may have acted outside the trial, and nobody has allowed it to run again."
            )

    async def _take_snapshots_over(self, reruns: Sequence[ToolRerun | FleetRerun]) -> bool:
        """Snapshots are enough if each command took one. They hold neither a container nor what a fleet's code wrote."""
        state, sandbox = self._state, self._job.arm.settings.sandbox
        if not sandbox.snapshots or sandbox.uses_image or sandbox.is_remote(state.runtime.folder):
            return False
        if any(isinstance(rerun, FleetRerun) for rerun in reruns):
            return False
        commands = [rerun for rerun in reruns if isinstance(rerun, ToolRerun) and rerun.in_sandbox]
        snapshots = [self._recorded_result(command).snapshot for command in commands]
        if not all(snapshots):
            return False
        resumed = TrialState(state.runtime, TrialLog(state.log.trial, None, self._recorded), state.settings, state.item)
        for name in {snapshot.workspace for snapshot in snapshots if snapshot}:
            if not await resumed.workspace(name).restore_from(self._origin.home / name):
                await call(remove, state.home)
                return False
        return True

    async def _run_again(self, rerun: ToolRerun | FleetRerun) -> None:
        self._rebuild.moment = rerun.step.finished
        again = None
        try:
            if isinstance(rerun, ToolRerun):
                again = await rerun.run()
            else:  # The fleet keeps the recorded result, since a clock or a commit's id would differ.
                await rerun.run()
        except FleetableError:
            raise
        except Exception as error:
            stop_if_lasting(error)
            problem = error.detail if isinstance(error, Ended) else describe(error)
            raise Refused(f"{_describe(rerun)} failed when it ran again: {problem}") from None
        if any(workspace.has_background for workspace in self._state.workspaces):
            raise Refused(f"{_describe(rerun)} started a process in the background, which can't be taken back.")
        if again and isinstance(rerun, ToolRerun):
            self._compare(rerun, again.content)

    def _compare(self, rerun: ToolRerun, again: str) -> None:
        difference = first_difference(_result_of(rerun.step).message.content, again)
        if not difference:
            return
        remedy = _USE_SNAPSHOTS if rerun.in_sandbox else _USE_AN_ENVIRONMENT
        raise Refused(f"{_describe(rerun)} gave another result when it ran again: {difference}. {remedy}")

    def _file_that_differs(self) -> str | None:
        """A step that was in flight at the fork may have written files before it, so those are not compared."""
        steps, position = self._origin.steps, self._point.position
        in_flight = [step.started for step in steps[position:] if step.kind.startswith(("tool", "record:"))]
        moment = min([steps[min(position, len(steps) - 1)].finished, *in_flight])
        return next(differing_files(self._origin.home, self._state.home, moment), None)

    async def _with_new_snapshots(self) -> list[Step]:
        """One snapshot of each workspace as it now is takes the place of all the recorded ones."""
        last = {old.workspace: at for at, step in enumerate(self._kept) if (old := _snapshot_of(step))}
        steps = [_with_snapshot(step, None) for step in self._kept]
        for name, at in last.items():
            steps[at] = _with_snapshot(steps[at], await self._state.workspace(name).snapshot())
        return steps


def _result_of(step: Step) -> ToolResult:
    return msgspec.json.decode(step.result, type=ToolResult)


def _describe(rerun: ToolRerun | FleetRerun) -> str:
    name = rerun.tool if isinstance(rerun, ToolRerun) else rerun.step.kind.partition(":")[2]
    return f"`{name}` (step {rerun.step.seq} of {rerun.step.agent})"


def _snapshot_of(step: Step) -> Snapshot | None:
    return _result_of(step).snapshot if step.kind == "tool" and step.state == "done" else None


def _with_snapshot(step: Step, snapshot: Snapshot | None) -> Step:
    if _snapshot_of(step) is None and snapshot is None:
        return step
    return step._replace(result=msgspec.json.encode(replace(_result_of(step), snapshot=snapshot)))
