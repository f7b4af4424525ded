"""Paths in a call's arguments, as a policy must see them: after `..` and every link."""

import os
import re
from typing import Any

from fleetable.agent.tools.tool import ToolError
from fleetable.sandbox.workspace import Workspace

_NAMES = re.compile(r"(.*_)?(path|file|filename|dir|directory|folder)s?")


async def with_real_paths(arguments: dict[str, Any], workspace: Workspace | None, base: str) -> dict[str, Any]:
    """A path under the workspace, or for a tool on the host under `base`, is relative to it. Any other is absolute."""

    async def real(value: Any) -> Any:
        if isinstance(value, list):
            return [await real(part) for part in value]
        if not isinstance(value, str):
            return value
        if "\0" in value or len(value) > 4096:
            raise ToolError("That is not a path.")
        found, root = await _in_sandbox(workspace, value) if workspace else _on_host(base, value)
        return os.path.relpath(found, root) if os.path.commonpath([found, root]) == root else found

    return {name: await real(value) if _NAMES.fullmatch(name.lower()) else value for name, value in arguments.items()}


def _on_host(base: str, path: str) -> tuple[str, str]:
    return os.path.realpath(os.path.join(base, os.path.expanduser(path))), os.path.realpath(base)


async def _in_sandbox(workspace: Workspace, path: str) -> tuple[str, str]:
    """The sandbox resolves it, since only there do /proc/self/cwd and the like mean what the tool will find."""
    script = 'pwd -P; realpath -m -- "$1" 2>/dev/null || readlink -f "$1"'  # busybox has no -m
    finished = await workspace.run(["/bin/sh", "-c", script, "sh", path if path.startswith("/") else f"./{path}"])
    root, _, found = finished.text.removesuffix("\n").partition("\n")
    if finished.status or not found.startswith("/"):
        raise ToolError("The path can't be resolved, so it can't be checked.")
    return found, root
