"""The keys of an arm that make one agent."""

import getpass
import os
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny, model_validator

from fleetable.access.settings import PRESETS, Auto, Elevation
from fleetable.agent.context.policy import ContextPolicy, Full
from fleetable.agent.limits import Limits
from fleetable.agent.tools.facts import FACT_TOOLS
from fleetable.agent.tools.skills import MOUNT, USE_SKILL, catalogue
from fleetable.agent.tools.source import Named, ToolSource
from fleetable.core.folder import Folder
from fleetable.core.settings import Settings, TextFile, text_or
from fleetable.core.templates import Template
from fleetable.knowledge.settings import KnowledgeSettings
from fleetable.models.settings import ModelSettings
from fleetable.sandbox.settings import SandboxSettings


def _text_or_file(value: Any) -> str | TextFile:
    return value if isinstance(value, TextFile) else text_or(TextFile, value)


Text = Annotated[str | TextFile, BeforeValidator(_text_or_file)]


class AgentSettings(Settings):
    """Everything about one agent that an arm can set."""

    model: ModelSettings | None = None
    """The agents call this model. It is required, unless the fleet can do without one."""
    system: Text = ""
    """The agents get this system prompt."""
    tools: list[Annotated[SerializeAsAny[ToolSource], BeforeValidator(ToolSource.choose)]] = []
    """The agents may call these tools. Your own functions and MCP servers run on the host, and not in the sandbox."""
    context: Annotated[SerializeAsAny[ContextPolicy], BeforeValidator(ContextPolicy.choose)] = Full(kind="full")
    """The context policy decides what the model sees of an agent's history."""
    corpus: str = ""
    """The tools `search` and `read_doc` read this folder of documents, or this table with `title` and `text`."""
    skills: str = ""
    """The agents can use the skills in this folder. It brings the tool `use_skill` along."""
    knowledge: KnowledgeSettings | None = None
    """The agents can recall and record facts in this knowledge base. It brings its tools along."""
    workspace: Template = ""
    """Each trial's private workspace starts as a copy of this folder."""
    sandbox: SandboxSettings = SandboxSettings()
    """The agents' commands and the hidden tests run in this sandbox."""
    principal: str = ""
    """The agents act for this person, as policies and the audit see it. By default it is your login."""
    policy: str = ""
    """This Cedar file, or the preset `read-only`, `workspace` or `ask`, decides which tool calls are allowed. With
    none, an agent may use all its tools."""
    elevation: Elevation | None = None
    """With this, an agent gets the tool `request_access`, to ask a person for what its policy doesn't grant."""
    auto: Auto | None = None
    """In auto mode, a judge passes or blocks each risky tool call that the policy allows."""
    limits: Limits = Limits()
    """These bound the money, tokens, time and turns that the work may take."""

    @model_validator(mode="before")
    @classmethod
    def _bring_tools(cls, data: Any) -> Any:
        """`skills` and `knowledge` bring their tools along, so that an arm need vary nothing else."""
        if not isinstance(data, dict) or not isinstance(data.get("tools") or [], list):
            return data
        if data.get("knowledge"):
            data = _with_tools(data, FACT_TOOLS)
        if data.get("skills") and isinstance(data["skills"], str):
            data = _with_skills_mounted(_with_tools(data, [USE_SKILL]))
        return data

    def files(self) -> Iterator[str]:
        yield from super().files()
        policy = "" if self.policy in PRESETS else self.policy
        yield from filter(None, (self.corpus, self.skills, self.workspace, policy))

    def skills_text(self, folder: Folder) -> str:
        """Return what an agent is told of its skills before it uses one."""
        can_use = self.skills and Named(name=USE_SKILL) in self.tools
        return catalogue(folder, self.skills) if can_use else ""

    def system_text(self, folder: Folder) -> str:
        return self.system if isinstance(self.system, str) else folder.text(self.system.file)

    def acting_for(self) -> str:
        return self.principal or _login()

    @property
    def asks_people(self) -> bool:
        return bool(self.elevation or self.auto or self.policy == "ask")

    @property
    def elevation_seconds(self) -> float:
        return (self.elevation or Elevation()).seconds


def _with_tools(data: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """Add these tools, unless the arm has chosen among them."""
    tools = data.get("tools") or []
    if any(name in tools for name in names):
        return data
    return data | {"tools": [*tools, *names]}


def _with_skills_mounted(data: dict[str, Any]) -> dict[str, Any]:
    """Settings of the wrong shape are left as they are, for validation to report."""
    sandbox = data.get("sandbox") or {}
    if isinstance(sandbox, str):
        sandbox = {"kind": sandbox}
    if not isinstance(sandbox, dict):
        return data
    mounts = sandbox.get("mounts") or {}
    if not isinstance(mounts, dict):
        return data
    return data | {"sandbox": sandbox | {"mounts": mounts | {MOUNT: data["skills"]}}}


@cache
def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"
