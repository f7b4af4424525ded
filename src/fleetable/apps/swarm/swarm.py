"""`swarm` puts workers on a user's repository, and publishes what passes the check as one branch."""

import asyncio
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fleetable.apps.swarm.branch import find_repository, publish, starting_point
from fleetable.core.errors import Stopped
from fleetable.core.folder import Folder
from fleetable.core.templates import literal
from fleetable.models.settings import ModelSettings
from fleetable.sandbox.project.briefing import COMMAND_SECONDS
from fleetable.study.io.export import ExportRow
from fleetable.study.run.oneoff import JobLimits, default_folder, run_once, without_none
from fleetable.study.run.runner import Progress
from fleetable.study.spec.design import frozen_prompt_version

log = logging.getLogger(__name__)

DEFAULT_TURNS = 100


@dataclass(frozen=True, kw_only=True)
class SwarmOptions:
    goal: str
    check: str
    """This command runs in a sandbox, and only a change that passes it lands."""
    model: ModelSettings
    repo: Path = Path()
    agents: int = 4
    branch: str | None = None
    """The result goes to this new branch. By default it is named after the job's folder."""
    protect: Sequence[str] = ()
    """No worker may change a path that matches one of these globs."""
    edit_tests: bool = False
    review: bool = False
    worker: str | None = None
    """With the name of a preset, such as claude-code, the workers are outside agents."""
    image: str | None = None
    setup: str | None = None
    """This script installs the project's dependencies. By default it is worked out from the project's files."""
    network: bool = False
    """Whether the workers and the check reach the network. The set-up always does."""
    allow_large: bool = False
    """Whether to publish even an absurdly large commit."""
    limits: JobLimits = JobLimits()
    ray: str | None = None
    folder: Path | None = None
    """The journal goes here. By default the folder is named after the goal and the options."""


@dataclass(frozen=True)
class SwarmResult:
    branch: str
    head: str | None
    summary: str
    check_passes: bool
    figures: Mapping[str, Any]
    """These are the fleet's own counts, such as `merged` and `conflicts`."""
    folder: Path
    trial: ExportRow
    diffstat: str = ""

    def as_json(self) -> dict[str, Any]:
        own = {"branch": self.branch, "head": self.head, "diffstat": self.diffstat, "study": str(self.folder)}
        return {**own, **self.trial, **self.figures}


async def swarm(options: SwarmOptions, watch: Callable[[Progress], None] | None = None) -> SwarmResult:
    """Work towards the goal. If the work stops early, what has landed is published, and the same call goes on."""
    repository = await find_repository(options.repo)
    settings = _study_settings(options)
    folder = options.folder or default_folder("swarm", options.goal, settings | {"repo": str(repository)})
    folder = folder.absolute()
    branch = options.branch or "swarm/" + re.sub(r"[^\w-]+", "-", folder.name)
    settings["fleet"] |= await starting_point(repository, branch, folder)
    if frozen_prompt_version(Folder(folder)) >= 2:  # An older job must keep its settings, or it would start again.
        settings["fleet"]["detect_setup"] = True
        settings["sandbox"]["seconds"] = COMMAND_SECONDS
    try:
        trial = await run_once(folder, options.goal, settings, watch, options.ray)
    except (Stopped, asyncio.CancelledError):
        if await publish(repository, branch, folder, even_empty=False, allow_large=options.allow_large):
            log.info("What has landed so far is on the branch %s.", branch)
        raise
    figures = trial["fleet"]
    published = await publish(repository, branch, folder, allow_large=options.allow_large)
    return SwarmResult(
        branch=branch,
        head=published.head if published else None,
        summary=trial["output"],
        check_passes=bool(figures.get("check_passes")),
        figures=figures,
        folder=folder,
        trial=trial,
        diffstat=published.diffstat if published else "",
    )


def _study_settings(options: SwarmOptions) -> dict[str, Any]:
    fleet: dict[str, Any] = {
        "kind": "swarm",
        "n": options.agents,
        "check": literal(options.check),
        "protect_tests": not options.edit_tests,
        "review": options.review,
    }
    if options.protect:
        fleet["protect"] = list(options.protect)
    if options.worker:
        fleet["worker"] = {"preset": options.worker}
    setup = literal(options.setup) if options.setup else options.setup
    return {
        "model": options.model.plain(),
        "context": "cliff",
        "sandbox": without_none(image=options.image, setup=setup, network=options.network),
        "limits": replace(options.limits, turns=options.limits.turns or DEFAULT_TURNS).as_settings(),
        "fleet": fleet,
    }
