"""What an agent is told of a project before it starts: its limits, and the project's own instructions."""

from fleetable.core.errors import shorten
from fleetable.core.prompts import clip, prompt
from fleetable.sandbox.git import Repository
from fleetable.sandbox.project.setups import ProjectEnvironment
from fleetable.sandbox.settings import SandboxSettings

INSTRUCTIONS = "AGENTS.md"
MAX_INSTRUCTIONS = 20_000
COMMAND_SECONDS = 600
"""`task` and `swarm` allow one command this long by default, because real test suites are slow."""


def describe_limits(settings: SandboxSettings, environment: ProjectEnvironment, turns: int, tokens: int | None) -> str:
    budget = f"{turns} turns" + (f" and {tokens:,} tokens" if tokens else "")
    parts = [prompt("project/limits", budget=budget, seconds=f"{settings.seconds:g}")]
    if settings.is_isolated and not settings.network:
        parts.append(prompt("project/offline"))
    if environment.is_set_up:
        parts.append(prompt("project/set_up"))
    if environment.made:
        parts.append(f"Set-up made {listed(environment.made)}, which is never committed.")
    if environment.shared:
        parts.append(f"What you write in {listed(environment.shared)} lasts for one command.")
    return " ".join(parts)


async def read_instructions(repository: Repository, commit: str, folder: str = "") -> str:
    """The project's AGENTS.md, and where its folders have their own. `folder` is its place in the workspace."""
    prefix = f"{folder}/" if folder else ""
    parts = []
    if text := (await repository.file(commit, INSTRUCTIONS)).lstrip("\ufeff").strip():
        parts.append(prompt("project/instructions", path=prefix + INSTRUCTIONS, text=clip(text, MAX_INSTRUCTIONS)))
    if nested := [prefix + path for path in await repository.files_in(commit) if path.endswith(f"/{INSTRUCTIONS}")]:
        parts.append(f"Read these before you change files beside or below them: {listed(nested)}.")
    return "\n\n".join(parts)


def listed(paths: list[str]) -> str:
    return shorten(", ".join(paths), 1000)
