"""The image and the set-up commands of a project's dev container (containers.dev)."""

import json
import re
import shlex
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from fleetable.core.events import announce
from fleetable.sandbox import live_files, process
from fleetable.sandbox.container import ENGINE_SECONDS
from fleetable.sandbox.kinds import container_engine
from fleetable.sandbox.project.recipes import MAX_MANIFEST
from fleetable.sandbox.settings import AUTO, SandboxSettings

_PLACES = (".devcontainer/devcontainer.json", ".devcontainer.json")
_COMMANDS = ("onCreateCommand", "updateContentCommand", "postCreateCommand")
_STRING = r'("(?:\\.|[^"\\])*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")


class DevContainer(NamedTuple):
    image: str
    script: str


class _Unusable(Exception):
    """It says why a dev container can't be used here."""


async def find_devcontainer(root: Path, settings: SandboxSettings) -> DevContainer | None:
    """Return the project's dev container, unless the settings have chosen otherwise or it can't run here."""
    if settings.image or settings.kind not in (AUTO, "docker", "podman"):
        return None
    for place in _PLACES:
        if text := live_files.read(root, place, MAX_MANIFEST):
            try:
                found = read_devcontainer(text, (root / place).parent, root)
                await _check_engine(container_engine() if settings.kind == AUTO else settings.kind)
            except _Unusable as reason:
                announce(f"The dev container in {place} is not used: {reason}.")
                return None
            announce(f"Using the dev container in {place}.")
            return found
    return None


def read_devcontainer(text: bytes, folder: Path, root: Path) -> DevContainer:
    """Read the file, which is JSON with comments, and which lies in `folder` of the project at `root`."""
    try:
        plain = _TRAILING_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text.decode("utf-8-sig")))
        config = json.loads(plain)
        if config.get("features") or config.get("dockerComposeFile"):
            raise _Unusable("it needs features or Compose")
        image = config.get("image") or _build_folder(config.get("build") or {}, folder, root)
    except (ValueError, AttributeError, TypeError):
        raise _Unusable("its file can't be read") from None
    if config.get("image") and not re.fullmatch(r"\w[\w./:@-]*", str(image)):
        raise _Unusable("its `image` is no image's name")
    return DevContainer(image, "\n".join(line for key in _COMMANDS for line in _lines(config.get(key))))


def _build_folder(build: dict[str, Any], folder: Path, root: Path) -> str:
    context = (folder / build.get("context", ".")).resolve()
    dockerfile = (folder / build.get("dockerfile", "")).resolve()
    if dockerfile != context / "Dockerfile" or build.get("args") or not context.is_relative_to(root.resolve()):
        raise _Unusable("it names neither an image nor a plain build of a folder's Dockerfile")
    return str(context)


def _lines(command: Any) -> list[str]:
    """A command is a line of shell, a list of arguments, or a table of several commands."""
    if isinstance(command, dict):
        return [line for one in command.values() for line in _lines(one)]
    if isinstance(command, list):
        return [shlex.join(map(str, command))]
    return [f"({command}\n)"] if command else []


async def _check_engine(engine: str) -> None:
    if not shutil.which(engine) or (await process.run(process.Command([engine, "info"]), ENGINE_SECONDS)).status:
        raise _Unusable(f"{engine} is not running")
