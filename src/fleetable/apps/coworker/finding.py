"""The folder that a task's journal is in, and the name that its repository goes by."""

import json
import logging
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fleetable.apps.coworker.jobs import Job
from fleetable.apps.coworker.report import stored_jobs
from fleetable.apps.coworker.settings import CoworkerSettings, Repo
from fleetable.core.hashing import digest
from fleetable.core.setting_names import setting_name
from fleetable.sandbox.git import GitError, git
from fleetable.study.run.oneoff import default_folder

log = logging.getLogger(__name__)

_NOT_IN_THE_NAME = ("policy", "allow_large")
"""The same task finds the same folder with or without `merge` and `allow_large`."""
_NAMELESS = ("remote", "origin", "upstream", "repo", "repository", "bare", "mirror", "git")


def find_folder(task: str, settings: CoworkerSettings, *, is_reply: bool) -> Path:
    """A task with other settings is a new attempt. But a reply is meant for work that exists, whatever has changed."""
    named_by = {key: value for key, value in settings.plain().items() if key not in _NOT_IN_THE_NAME}
    folder = default_folder("task", task, named_by)
    if any(_has_worked(job) for job in _jobs_for(folder, task, settings.repos[0])):
        return folder
    siblings = folder.parent.glob(f"{folder.name.rpartition('-')[0]}-*")
    earlier = {
        other: max(message.at for message in job.said.values())
        for other in siblings
        for job in _jobs_for(other, task, settings.repos[0])
        if _has_worked(job)
    }
    if not earlier:
        return folder
    latest = max(earlier, key=earlier.__getitem__)
    if is_reply:
        log.info("This task last ran with other settings. It goes on with these.")
        return latest
    log.info(
        "This task has run with other settings, in %s, and now starts afresh. With %s it would go on from there.",
        latest,
        setting_name("reply"),
    )
    return folder


async def with_project_name(settings: CoworkerSettings, task: str, folder: Path) -> CoworkerSettings:
    """A repository at a path such as remote.git takes its project's name. A job that has begun keeps its own."""
    (repo,) = settings.repos
    if repo.label not in _NAMELESS or not repo.is_local:
        return settings
    begun = next(_jobs_for(folder, task, repo), None)
    name = next(iter(begun.repos)) if begun else await _project_name(Path(repo.url))
    return settings.model_copy(update={"repos": [repo.model_copy(update={"name": name})]})


async def _project_name(repository: Path) -> str:
    places = {"pyproject.toml": "project", "Cargo.toml": "package", "package.json": ""}
    for file, table in places.items():
        with suppress(GitError, ValueError, LookupError, TypeError):
            text = await git("-C", repository, "cat-file", "blob", f"HEAD:{file}")
            name = tomllib.loads(text)[table]["name"] if table else json.loads(text)["name"]
            return re.sub(r"[^\w.-]", "-", name.rpartition("/")[2]).strip(".-")
    return ""


def _jobs_for(folder: Path, task: str, repo: Repo) -> Iterator[Job]:
    state = folder / ".fleetable"
    for job in stored_jobs([state]) if state.exists() else []:
        places = [(one["url"], one.get("base", "")) for one in job.repos.values()]
        if digest(task) in job.said and places == [(repo.url, repo.base)]:
            yield job


def _has_worked(job: Job) -> bool:
    return job.cost().tokens > 0
