"""A step's tests: in the agent's own container, where its services still run, or in a separate one."""

import math
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import msgspec

from fleetable.agent.trial import TrialState
from fleetable.core.prompts import clip
from fleetable.sandbox.errors import SandboxError
from fleetable.sandbox.harbor.config import MAIN
from fleetable.sandbox.harbor.containers import DockerTask
from fleetable.sandbox.harbor.task import REWARD, Step
from fleetable.sandbox.process import ProcessResult
from fleetable.sandbox.workspace import Workspace

_CLEAR_REWARDS = (
    "[ -d /logs/verifier ] || rm -f /logs/verifier; mkdir -p /logs/verifier && cd /logs/verifier && chmod 777 . "
    "&& rm -rf reward.txt reward.json test-stdout.txt"
)
_INSTALLS = re.compile(
    r"^[^#\n]*\b(apt(-get)? .*install|apk add|pip3? install|"
    r"npm (install|ci)|uvx|uv (add|sync)|curl .*\| *(ba)?sh)\b",
    re.MULTILINE,
)
_NO_DOWNLOAD = re.compile(
    r"Temporary failure (resolving|in name resolution)|Could not resolve host|Failed to (fetch|download)"
    r"|No matching distribution found|Unable to locate package"
)
_NO_RUNNER = re.compile(
    r"\b(uvx?|pytest|npx): (command )?not found|No module named '?pytest|^error: Failed to", re.MULTILINE
)


class Verdict(msgspec.Struct):
    rewards: dict[str, float] | None
    reason: str


def installs_packages(step: Step) -> bool:
    scripts = [folder / "test.sh" for folder in step.tests]
    return any(_INSTALLS.search(script.read_text(errors="replace")) for script in scripts if script.is_file())


async def containers_of(workspace: Workspace) -> DockerTask:
    if not isinstance(workspace.backend, DockerTask):
        raise SandboxError("Harbor's tasks run only in containers on this machine, and not on a cluster.")
    await workspace.prepare()
    return workspace.backend


async def run_script(
    containers: DockerTask, path: str, user: str, env: dict[str, str], seconds: float
) -> ProcessResult:
    """Run one of the task's scripts, with its output in a file: a service that it starts would hold a pipe open."""
    log = "/logs/verifier/test-stdout.txt" if path.startswith("/tests") else "/logs/agent/oracle.txt"
    await containers.must(f"chmod +x {path}")
    script = f"{path} > {log} 2>&1 < /dev/null; status=$?; tail -c 100000 {log}; exit $status"
    return await containers.execute(script, user=user, env=env, seconds=seconds)


async def verify(trial: TrialState, step: Step) -> Verdict:
    agents = await containers_of(trial.scored_workspace())
    await agents.revive()
    for hook in step.collect:
        user = "" if hook.user is None else str(hook.user)
        await agents.execute(hook.command, service=hook.service, user=user, seconds=hook.timeout_sec)
    async with _verifier(trial, step, agents) as containers:
        # The agent can write to /logs/verifier, and must not leave its own reward there.
        await containers.must(_CLEAR_REWARDS)
        for folder in step.tests:
            await containers.upload(folder, "/tests")
        finished = await run_script(
            containers, "/tests/test.sh", step.verifier_user, step.verifier_env, step.verifier_seconds
        )
        if finished.killed:
            return Verdict({REWARD: 0}, f"the tests {finished.killed}")
        verdict = await _read_rewards(containers, finished.summary)
    could_not_install = (
        installs_packages(step) and _NO_DOWNLOAD.search(finished.text) and _NO_RUNNER.search(finished.text)
    )
    if could_not_install and not any((verdict.rewards or {}).values()):
        return Verdict(
            None, f"the tests could not install what they need. They may need `sandbox.network`: {finished.summary}"
        )
    return verdict


@asynccontextmanager
async def _verifier(trial: TrialState, step: Step, agents: DockerTask) -> AsyncIterator[DockerTask]:
    if step.verifier is None:
        yield agents
        return
    settings = agents.settings.model_copy(update={"options": {"containers": step.verifier}, "setup": ""})
    workspace = Workspace(settings, trial.runtime.folder, trial.home / "verifier", trial.item.row, "")
    try:
        if workspace.exists:  # A crash left it behind.
            await workspace.discard()
        containers = await containers_of(workspace)
        for artifact in step.artifacts:
            await containers.take_from(agents, artifact.service or MAIN, artifact.source)
        yield containers
    finally:
        await workspace.discard()


async def _read_rewards(containers: DockerTask, summary: str) -> Verdict:
    found = await containers.execute("cd /logs/verifier; cat reward.json 2>/dev/null || cat reward.txt", user="0")
    if found.status:
        return Verdict(None, f"the tests wrote no reward: {summary}")
    try:
        if found.text.lstrip().startswith("{"):
            rewards = msgspec.json.decode(found.output, type=dict[str, float | bool])
        else:
            rewards = {REWARD: float(found.text)}
    except (ValueError, msgspec.DecodeError):
        rewards = {}
    if not rewards or not all(map(math.isfinite, rewards.values())):
        return Verdict(None, f"the reward is not a number, or numbers by name: {clip(found.text, 200)!r}")
    return Verdict({name: float(value) for name, value in rewards.items()}, summary)


def combined(verdicts: Sequence[Verdict], strategy: str) -> Verdict:
    """The reward of a whole task, from those of the steps that ran.

    Harbor leaves a step with no reward out of the mean. That could raise the score, so here the task has none.
    """
    last = verdicts[-1]
    if strategy == "final" or len(verdicts) == 1 or last.rewards is None:
        return last
    all_rewards = [verdict.rewards or {} for verdict in verdicts]
    names = dict.fromkeys(name for rewards in all_rewards for name in rewards)
    means = {name: sum(rewards.get(name, 0) for rewards in all_rewards) / len(verdicts) for name in names}
    return Verdict(means, f"The steps gave {all_rewards}. The last ended with {last.reason}")
