"""Carrying a study's trials over to another prompt version.

A trial's id says nothing of the prompt version. So each trial of another version is replayed under the study's own.
One that asks for the same steps is kept, and any other is set aside, to run afresh.
"""

import logging
from collections.abc import Iterable

from fleetable.agent.tools.mcp import McpSource
from fleetable.agent.transcript import read_conversations
from fleetable.core.prompts import template, tools_revised_between, using_prompts
from fleetable.journal.carrying import keep_under, set_trial_aside, trials_of_other_versions
from fleetable.journal.records import read_trial
from fleetable.runtime.runtime import Runtime
from fleetable.study.run.execute import clear_workspaces
from fleetable.study.run.plan import Job
from fleetable.study.run.replay import can_go_on, replay_ended
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import Design

log = logging.getLogger(__name__)


async def carry_over(runtime: Runtime, design: Design, arm: Arm, jobs: Iterable[Job]) -> None:
    """Bring these trials of a held arm to the study's prompt version, which must be in force. It calls no model."""
    with runtime.store.connect() as connection:
        versions = trials_of_other_versions(connection, arm.id, design.prompts)
    if not versions:
        return
    kept, changed = [], []
    for job in jobs:
        if job.trial not in versions:
            continue
        if await _replays(runtime, job) and not _effects_changed(runtime, job, versions[job.trial], design.prompts):
            kept.append(job.trial)
        else:
            changed.append(job.trial)
    await runtime.writer.call(lambda connection: keep_under(connection, kept, arm.id, design.prompts))
    for trial in changed:
        clear_workspaces(design, trial)
        await runtime.writer.call(lambda connection, trial=trial: set_trial_aside(connection, trial))
    if changed:
        log.info("%d trials of %s would differ under prompt version %d.", len(changed), arm.name, design.prompts)


async def _replays(runtime: Runtime, job: Job) -> bool:
    with runtime.store.connect() as connection:
        record = read_trial(connection, job.trial)
    if record is None:
        return await can_go_on(runtime, job)
    return await replay_ended(runtime, job, record) is None


def _protocols(job: Job, version: int) -> list[str]:
    with using_prompts(version):
        return [model.protocol for model in job.arm.settings.models()]


def _effects_changed(runtime: Runtime, job: Job, old: int, new: int) -> bool:
    """Whether the versions differ inside one of the trial's effects, where a replay can't see it."""
    # A tool mode's prompt is added as the request goes on the wire.
    for mode in {model.tool_mode for model in job.arm.settings.models()} - {"native"}:
        if template(f"models/{mode}", old).template != template(f"models/{mode}", new).template:
            return True
    if _protocols(job, old) != _protocols(job, new):
        return True
    revised = tools_revised_between(old, new)
    may_have_lost_images = min(old, new) < 2 and any(isinstance(tool, McpSource) for tool in job.arm.settings.tools)
    if not revised and not may_have_lost_images:
        return False
    with runtime.store.connect() as connection:
        conversations = read_conversations(connection, job.trial).values()
    messages = [message for conversation in conversations for message in conversation]
    if may_have_lost_images and any("[image left out]" in message.content for message in messages):
        return True
    return any(call.name in revised for message in messages for call in message.tool_calls)
