"""What a policy would say of one call."""

from pathlib import Path
from typing import Any, NamedTuple

from fleetable.access.identity import Identity
from fleetable.access.policy import ToolResource, load_policy
from fleetable.access.settings import PRESETS
from fleetable.agent.tools.builtin import BUILTIN
from fleetable.agent.tools.function import from_function
from fleetable.agent.tools.guard import as_resource
from fleetable.agent.tools.paths import with_real_paths
from fleetable.agent.tools.tool import Tool, ToolError, as_json
from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.prompts import using_prompts
from fleetable.study.spec.design import Design


class _Setting(NamedTuple):
    """The policy that a call would meet, and what it needs to know."""

    folder: Folder
    policy: str
    principal: str
    tools: list[Tool]


async def explain(
    source: Path, arm: str, agent: str, tool: str, arguments: dict[str, Any], now: float
) -> dict[str, Any]:
    """`source` is a study, a .cedar file or a preset. Paths are resolved on this machine, not in a workspace."""
    setting = _setting_of(source, arm)
    policy = load_policy(setting.policy, setting.folder)
    known = next((one for one in setting.tools if one.spec.name == tool), None)
    try:
        checked = as_json(known.check(arguments)) if known else arguments
        resolved = await with_real_paths(checked, None, str(setting.folder.root))
    except ToolError as error:
        raise InputError(f"Bad arguments for {tool}: {error}") from None
    who = Identity(agent, setting.principal)
    what = as_resource(known) if known else ToolResource(tool)
    ruling = policy.decide(who, what, resolved, now)
    return {
        "decision": "allow" if ruling.effect == "permitted" else "deny",
        "effect": ruling.effect,
        "by": ruling.by,
        "detail": ruling.detail,
        "shown": policy.at_best(who, what).effect == "permitted",
        "resource": what._asdict(),
        "args": resolved,
    }


def _setting_of(source: Path, arm: str) -> _Setting:
    if str(source) in PRESETS or source.suffix == ".cedar":
        return _Setting(Folder(Path.cwd()), str(source), "user", list(map(from_function, BUILTIN.values())))
    design = Design.load(source, [arm])
    settings = design.arm(arm).settings
    if not settings.policy:
        raise InputError(f"The arm {arm} has no policy, so every tool that it lists may run. Name another with --arm.")
    with using_prompts(design.prompts):
        tools = [tool for entry in settings.tool_sources for tool in entry.check(design.folder, settings)]
    return _Setting(design.folder, settings.policy, settings.acting_for(), tools)
