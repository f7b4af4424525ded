"""What a policy would say of one call."""

from pathlib import Path
from typing import Any

from fleetable.access.identity import Identity
from fleetable.access.policy import Subject, load_policy
from fleetable.access.settings import PRESETS
from fleetable.agent.tools.builtin import BUILTIN
from fleetable.agent.tools.function import from_function
from fleetable.agent.tools.guard import subject
from fleetable.agent.tools.paths import with_real_paths
from fleetable.agent.tools.tool import ToolError, as_json
from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.study.spec.design import Design


async def explain(
    source: Path, arm: str, agent: str, tool: str, arguments: dict[str, Any], now: float
) -> dict[str, Any]:
    """`source` is a study, a .cedar file or a preset. Paths are resolved on this machine, not in a workspace."""
    folder, name, principal, tools = (
        Folder(Path.cwd()),
        str(source),
        "user",
        [from_function(function) for function in BUILTIN.values()],
    )
    if name not in PRESETS and source.suffix != ".cedar":
        design = Design(source, [arm])
        folder, settings = design.folder, design.arm(arm).settings
        name, principal = settings.policy, settings.acting_for()
        tools = [known for entry in settings.tools for known in entry.check(folder, settings)]
        if not name:
            raise InputError(
                f"The arm {arm} has no policy, so every tool that it lists may run. Name another with --arm."
            )
    policy, known = load_policy(name, folder), next((known for known in tools if known.spec.name == tool), None)
    try:
        seen = await with_real_paths(as_json(known.check(arguments)) if known else arguments, None, str(folder.root))
    except ToolError as error:
        raise InputError(f"Bad arguments for {tool}: {error}") from None
    who, what = Identity(agent, principal), subject(known) if known else Subject(tool)
    ruling = policy.decide(who, what, seen, now)
    found = {
        "decision": "allow" if ruling.effect == "permitted" else "deny",
        "effect": ruling.effect,
        "by": ruling.by,
        "detail": ruling.detail,
    }
    return found | {"shown": policy.at_best(who, what).effect == "permitted", "resource": what._asdict(), "args": seen}
