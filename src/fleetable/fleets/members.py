"""The names and settings of a fleet's agents. A child can never have more than its parent."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from fleetable.access.identity import Identity
from fleetable.access.policy import load_policy
from fleetable.agent.environments.settings import EnvironmentSettings
from fleetable.agent.loop import Agent
from fleetable.agent.settings import AgentSettings
from fleetable.agent.tools.source import Named, ToolSource
from fleetable.agent.trial import FLEET, TrialState
from fleetable.models.settings import ModelSettings

MAX_AGENTS = 100_000
MAX_DEPTH = 16
_NAME = re.compile(r"\w[\w.-]{0,63}")


def take_name(taken: set[str], name: str, parent: Agent | None) -> str:
    """Return a new agent's full name, such as `lead/worker-1`, and add it to those that are taken."""
    if not _NAME.fullmatch(name):
        raise ValueError(f"an agent's name takes up to 64 letters, digits, dots and dashes, not `{name}`")
    if parent:
        name = f"{parent.name}/{name}"
    if name in taken or name == FLEET:
        raise ValueError(f"this trial already has an agent named `{name}`")
    if len(taken) >= MAX_AGENTS or name.count("/") >= MAX_DEPTH:
        raise ValueError(f"a trial has at most {MAX_AGENTS:,} agents, nested {MAX_DEPTH} deep")
    taken.add(name)
    return name


def derive_settings(
    name: str,
    inherited: AgentSettings,
    *,
    is_child: bool,
    system: str | None,
    model: ModelSettings | Mapping[str, Any] | str | None,
    tools: Sequence[str] | None,
    policy: str | None,
    turns: int | None,
) -> AgentSettings:
    """Apply what a fleet chose for one agent to the settings of its parent or its arm."""
    changes: dict[str, Any] = {}
    if tools is not None:
        changes["tools"] = [
            Named(name=entry) if isinstance(entry, str) else ToolSource.choose(entry) for entry in tools
        ]
        if any(source not in inherited.tools for source in changes["tools"]):
            raise ValueError(f"the agent `{name}` can't have a tool that its parent or arm doesn't")
    if policy or is_child:  # The parent's policy binds a child through its identity.
        changes["policy"] = policy or ""
    if system is not None:
        changes["system"] = system
    if model:
        changes["model"] = ModelSettings.model_validate(model)
    if turns:
        changes["limits"] = inherited.limits.model_copy(update={"turns": turns})
    return inherited.model_copy(update=changes) if changes else inherited


def split_tools(
    environment: EnvironmentSettings | None, tools: Sequence[Any] | None
) -> tuple[EnvironmentSettings | None, Sequence[Any] | None]:
    """Take the environment's tools out of those that a fleet chose, and narrow the environment to them."""
    if environment is None or tools is None:
        return environment, tools
    others = [entry for entry in tools if not isinstance(entry, EnvironmentSettings) and entry not in environment.only]
    if any(isinstance(entry, EnvironmentSettings) for entry in tools):
        return environment, others
    return environment.narrowed([tool for tool in environment.only if tool in tools]), others


def identity_above(trial: TrialState, name: str, parent: Agent | None, policy: str | None) -> Identity | None:
    """Return the identity whose policies bind a new agent beside its own."""
    if parent:
        return parent.identity
    arm = trial.settings
    if policy and arm.policy:
        return Identity(name, arm.acting_for(), load_policy(arm.policy, trial.runtime.folder))
    return None
