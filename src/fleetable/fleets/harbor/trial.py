"""One Harbor task as a trial: for each step, its set-up, the agent's work, and its tests."""

import math
import shlex
from collections.abc import Awaitable, Callable
from functools import partial

from fleetable.agent.trial import MAIN, TrialState
from fleetable.core.messages import Message
from fleetable.core.outcomes import LOST, Ended
from fleetable.fleets.benchmark import SAMPLE_COLUMN
from fleetable.fleets.fleet import Fleet
from fleetable.fleets.harbor.settings import HarborTasks
from fleetable.fleets.harbor.verifier import Verdict, combined, containers_of, run_script, verify
from fleetable.fleets.team import Team
from fleetable.journal.branch import current
from fleetable.journal.steps import Diverged
from fleetable.sandbox.errors import SandboxError
from fleetable.sandbox.harbor.config import CannotRun, filled
from fleetable.sandbox.harbor.containers import DockerTask
from fleetable.sandbox.harbor.task import REWARD, HarborTask, Step
from fleetable.sandbox.kinds import container_engine
from fleetable.sandbox.settings import AUTO, SandboxSettings
from fleetable.scoring.task_scores import STEP_KIND, TaskScore

Work = Callable[[Team, HarborTask, Step], Awaitable[str]]
"""What does one step: the arm's fleet, the task's own solution, or nothing."""

_NO_TIME_LIMIT = 7 * 24 * 3600


async def run_task(tasks: HarborTasks, work: Work, trial: TrialState, team: Team) -> str:
    """Run the trial's task, record its rewards, and return the last answer."""
    team.item.get(SAMPLE_COLUMN)  # The journal learns that this trial depends on the task's files.
    task = tasks.read(team.folder, trial.settings.sandbox.env)[0][team.item_id]
    own_seconds = trial.settings.limits.trial_seconds
    _use_containers(trial, task)
    await _check_can_go_on(trial)
    answer, ending, verdicts = "", None, []
    for step in task.steps:
        await current().steps.run("harbor_setup", step.name, partial(_set_up, trial, task, step), bool)
        _prepare_agents(trial, team, task, step, own_seconds)
        try:
            answer = await work(team, task, step)
        except Ended as end:
            if end.outcome in LOST:
                raise
            answer, ending = team.answer_so_far, end
        verdict = await current().steps.run("harbor_verdict", step.name, partial(verify, trial, step), Verdict)
        verdicts.append(verdict)
        rewards = verdict.rewards
        if rewards is None or any(rewards.get(name, -math.inf) < least for name, least in step.min_rewards.items()):
            break
    await team.keep(STEP_KIND, {REWARD: _as_score(combined(verdicts, task.config.multi_step_reward_strategy))})
    if ending:
        team.draft(answer)
        raise ending
    return answer


def with_fleet(fleet: Fleet) -> Work:
    async def work(team: Team, task: HarborTask, step: Step) -> str:
        if step is task.steps[0]:
            return await fleet.run(team)
        # As in Harbor, each step has a new agent, which knows of the earlier ones only through the container.
        return await team.converse(team.agent(f"step-{task.steps.index(step) + 1}"))

    return work


def with_solution(trial: TrialState) -> Work:
    async def work(team: Team, task: HarborTask, step: Step) -> str:
        solution = step.folder / "solution"
        if not (solution / "solve.sh").is_file():
            raise SandboxError(f"it has no {(solution / 'solve.sh').relative_to(task.folder)}")
        try:
            env = {"DEBIAN_FRONTEND": "noninteractive"} | filled(task.config.solution.env, trial.settings.sandbox.env)
        except CannotRun as reason:
            raise SandboxError(f"its solution can't run: {reason}") from None
        containers = await containers_of(trial.workspace())
        await containers.upload(solution, "/solution")
        seconds = step.agent_seconds or _NO_TIME_LIMIT
        return (await run_script(containers, "/solution/solve.sh", step.agent_user, env, seconds)).summary

    return work


async def do_nothing(team: Team, task: HarborTask, step: Step) -> str:
    return ""


def engine_of(sandbox: SandboxSettings) -> str:
    return container_engine() if sandbox.kind == AUTO else sandbox.kind


def _use_containers(trial: TrialState, task: HarborTask) -> None:
    """From here on, each workspace of the trial is a set of the task's containers."""
    sandbox = trial.settings.sandbox
    engine = engine_of(sandbox)
    changes = {"kind": f"harbor-{engine}", "options": {"containers": task.containers, "user": task.steps[0].agent_user}}
    trial.settings = trial.settings.model_copy(update={"sandbox": sandbox.model_copy(update=changes)})


async def _check_can_go_on(trial: TrialState) -> None:
    """A trial whose containers were lost on the way is never scored, since its agent's work may be gone with them."""
    steps = list(trial.log.recorded.values())
    is_done = any(step.kind == STEP_KIND for step in steps)
    if not steps or is_done or trial.log.writer is None:
        return
    backend = trial.workspace().backend
    has_begun = any(step.kind == "harbor_setup" and step.state == "done" for step in steps)
    if has_begun and isinstance(backend, DockerTask) and not await backend.can_go_on():
        trial.log.interruption = Diverged(steps[-1], "ran in a container that has stopped since")
        raise trial.log.interruption


async def _set_up(trial: TrialState, task: HarborTask, step: Step) -> bool:
    containers = await containers_of(trial.workspace(MAIN))
    if not step.name:
        return True
    position = task.steps.index(step)
    if position and task.steps[position - 1].verifier is None:  # The last step's tests are not for this agent.
        await containers.must("rm -rf /tests /logs/verifier/*")
    if (step.folder / "workdir").is_dir():
        await containers.upload(step.folder / "workdir", containers.workdir)
    if (step.folder / "workdir/setup.sh").is_file():
        script = f'"$(command -v bash || echo sh)" {shlex.quote(containers.workdir)}/setup.sh'
        finished = await containers.execute(script, user=step.agent_user, seconds=containers.settings.setup_seconds)
        if finished.status:
            raise SandboxError(f"the set-up of the step {step.name} failed: {finished.summary}")
    if step.healthcheck:
        await containers.wait_until_healthy(step.healthcheck)
    return True


def _prepare_agents(trial: TrialState, team: Team, task: HarborTask, step: Step, own_seconds: float | None) -> None:
    """Give the step's agents their instruction, user and time. The study's own limit on time replaces the task's."""
    instruction = step.instruction
    if skills := task.config.environment.skills_dir:
        instruction += f"\n\nSkills that may help are in {skills}, each described by its SKILL.md."
    team.opening = [Message("user", instruction)]
    trial.settings.sandbox.options["user"] = step.agent_user
    seconds = own_seconds or (team.clock + step.agent_seconds if step.agent_seconds else None)
    limits = trial.settings.limits.model_copy(update={"trial_seconds": seconds})
    trial.settings = trial.settings.model_copy(update={"limits": limits})


def _as_score(verdict: Verdict) -> TaskScore:
    rewards = verdict.rewards
    if rewards is None:
        return TaskScore(None, verdict.reason)
    if len(rewards) == 1:
        return TaskScore(next(iter(rewards.values())), verdict.reason)
    return TaskScore(dict(sorted(rewards.items(), key=lambda entry: entry[0] != REWARD)), verdict.reason)
