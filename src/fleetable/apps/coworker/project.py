"""Before a round's first model call, its repositories are set up and their checks are tried."""

from pathlib import Path

from msgspec import Struct

from fleetable.agent.trial import MAIN, TrialState
from fleetable.apps.coworker.coworker import Coworker
from fleetable.apps.coworker.jobs import Job
from fleetable.apps.coworker.publishing import StartingPoint, in_folder
from fleetable.core.templates import literal
from fleetable.fleets.swarm.checks import announce_start, refuse_if_it_cannot_run, run_check
from fleetable.fleets.team import Team
from fleetable.sandbox.checkout import HISTORY, history_path, with_history
from fleetable.sandbox.project.briefing import describe_limits, listed, read_instructions
from fleetable.sandbox.project.setups import SETUPS, ProjectEnvironment, Setups
from fleetable.sandbox.project.workspace import ProjectWorkspace, never_committed


class _Prepared(Struct):
    environment: ProjectEnvironment
    brief: str


class RoundProject:
    def __init__(self, coworker: Coworker, job: Job, state: TrialState, seed: Path) -> None:
        self._coworker = coworker
        self._job = job
        self._state = state
        self._seed = seed
        self._histories = {name: f"{HISTORY}/{name}" for name in coworker.remotes}
        settings = state.settings.sandbox
        for name, remote in coworker.remotes.items():
            settings = with_history(settings, remote.git, self._histories[name])
        # A channel's file says how to set up, and its threads share nothing. A task's rounds share their set-ups.
        self._setups = Setups(
            settings,
            state.runtime.folder,
            (state.home if coworker.is_channel else coworker.folder.state) / SETUPS,
            state.item.row,
            detect=not coworker.is_channel,
            register=state.put_workspace,
            projects=[coworker.subfolder(name) for name in coworker.remotes],
            container_scope=job.trial,
        )
        self._workspace: ProjectWorkspace | None = None

    async def open(self, team: Team, starts: list[StartingPoint]) -> str:
        """Give the trial its workspace, and return what the agent is told of it."""

        async def set_up() -> _Prepared:
            return await self._prepare(starts)

        prepared = await team.record(set_up, name="set_up")
        self._use(prepared.environment)
        return prepared.brief

    async def _prepare(self, starts: list[StartingPoint]) -> _Prepared:
        # Once the agent has changed things, a failure may be its own, and only it can mend that.
        is_untouched = not any(self._job.change_of(start.repo) for start in starts)
        self._job.doing = "Setting up"
        await self._show_histories(starts, [])
        environment = await self._setups.first(self._seed, must_work=is_untouched)
        await self._show_histories(starts, environment.made)
        workspace = self._use(environment)
        await workspace.discard()

        settings = self._state.settings
        parts = [
            describe_limits(self._setups.settings, environment, settings.limits.turns, settings.limits.trial_tokens)
        ]
        for start in starts:
            remote, folder = self._coworker.remotes[start.repo], self._coworker.subfolder(start.repo)
            if remote.repo.protected:
                parts.append(
                    f"You may not change: {listed([str(Path(folder, path)) for path in remote.repo.protected])}."
                )
            if is_untouched and not self._coworker.is_channel:
                parts += [await self._try_check(workspace, folder, command) for command in remote.repo.checks]
            parts.append(await read_instructions(remote.git, start.parents[0], folder))
        return _Prepared(environment, "\n\n".join(filter(None, parts)))

    async def _try_check(self, workspace: ProjectWorkspace, folder: str, command: str) -> str:
        self._job.doing = f"Running {command}"
        result = await run_check(workspace, in_folder(folder, command))
        refuse_if_it_cannot_run(command, result)
        said = f"At the start, `{command}` {result.summary}."
        if result.status:
            said += " Nothing is pushed until it passes."
        announce_start(said, result)
        return said

    async def _show_histories(self, starts: list[StartingPoint], made: list[str]) -> None:
        for start in starts:
            repository, folder = self._coworker.remotes[start.repo].git, self._coworker.subfolder(start.repo)
            objects = history_path(self._setups.settings, repository, self._histories[start.repo])
            exclude = never_committed(made, folder)
            await repository.show_history(self._seed / folder, start.parents[0], objects, None, exclude)

    def _use(self, environment: ProjectEnvironment) -> ProjectWorkspace:
        state, setups = self._state, self._setups
        if self._workspace is None:
            setups.adopt(environment)
            self._workspace = ProjectWorkspace(
                setups.settings,
                state.runtime.folder,
                state.home / MAIN,
                state.item.row,
                literal(str(self._seed)),
                state.snapshots_of(MAIN),
                setups,
            )
            state.put_workspace(self._workspace)
        return self._workspace
