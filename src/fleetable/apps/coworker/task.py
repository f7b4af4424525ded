"""One job with no Slack: a task on a repository, from the command line."""

import asyncio
import logging
import uuid
from contextlib import closing
from pathlib import Path
from typing import Any

from fleetable.apps.coworker.coworker import Coworker, open_desk
from fleetable.apps.coworker.forge import connect
from fleetable.apps.coworker.jobs import MAX_MESSAGE, Job, ThreadMessage, put_job, read_jobs
from fleetable.apps.coworker.remote import Remote
from fleetable.apps.coworker.report import entry
from fleetable.apps.coworker.settings import POLICIES, Author, CoworkerSettings, Repo
from fleetable.core.errors import FleetableError, InputError, Stopped
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.yamlfile import YamlFile, read_yaml
from fleetable.journal.store import Store
from fleetable.models.settings import ModelSettings
from fleetable.sandbox.git import GitError, git
from fleetable.study.run.oneoff import default_folder
from fleetable.study.spec.arms import validate

log = logging.getLogger(__name__)

TICK_SECONDS = 0.2


async def locate(repo: str, remote: str | None) -> str:
    """The top of the repository that a path is in, or the address of one of its remotes."""
    if ":" in repo.partition("/")[0] and not remote:
        return repo
    path = Path(repo).expanduser().resolve()
    try:
        if remote:
            url = await git("-C", path, "remote", "get-url", "--", remote)
            return url if ":" in url.partition("/")[0] else str(path / url)
        up = await git("-C", path, "rev-parse", "--show-cdup")
        await git("-C", path, "rev-parse", "--verify", "HEAD")
    except GitError:
        needs = f"the remote `{remote}`" if remote else "a commit"
        raise InputError(f"this is not a git repository with {needs}. Name one with --repo.", path) from None
    return str((path / up).resolve())


def settings_for(
    config: Path | None, model: ModelSettings | None, repo: dict[str, Any], limits: dict[str, Any], *, merge: bool
) -> CoworkerSettings:
    """Flags go over the file's keys. One that was not given is None."""
    file = read_yaml(config) if config else YamlFile(Path("fleetable task"))
    if not model and "model" not in file.data:
        raise InputError("Name a model with --model, as in --model anthropic/claude-sonnet-4-5.")
    if "repos" in file.data or (merge and "policy" in file.data):
        key = "repos" if "repos" in file.data else "policy"
        raise file.error((key,), f"`{key}` is given by {'--repo' if key == 'repos' else '--merge'} here. Remove it.")
    own = {"model": model, "repos": [repo], "policy": str(POLICIES / "merge.cedar") if merge else None}
    if isinstance(stated := file.data.get("limits") or {}, dict):
        own["limits"] = stated | {key: value for key, value in limits.items() if value is not None}
    settings = validate(CoworkerSettings, file.data | {key: value for key, value in own.items() if value}, file)
    if merge and not settings.repos[0].forge:
        raise InputError("--merge needs a pull request, and so a forge. Give --remote or --api.")
    return settings


def home_of(task: str, settings: CoworkerSettings) -> Path:
    """The same command finds the same folder, also with a higher cap or with --merge."""
    return default_folder("task", task, {key: value for key, value in settings.plain().items() if key != "policy"})


def homes() -> list[Path]:
    return list(default_folder("task", "", {}).parent.glob("*"))


async def run_task(
    home: Path, root: Path, task: str, settings: CoworkerSettings, *, reply: str | None = None, watch: bool = False
) -> dict[str, Any]:
    """The same task in the same folder goes on from where it stood, and then looks at its pull request again."""
    if not 0 < len(task.strip()) <= MAX_MESSAGE or len(reply or "") > MAX_MESSAGE:
        raise InputError(f"Say what you want done, in up to {MAX_MESSAGE:,} characters.")
    folder = Folder(root.absolute(), home.absolute() / ".fleetable")
    settings.check(folder)
    log.info("The journal is in %s.", home)
    async with open_desk(folder, settings, is_channel=False) as desk:
        job = await _job_for(desk, task)
        for text in filter(None, (task, reply)):
            desk.hear(job, ThreadMessage(digest(text), settings.acting_for(), text))
        if job.state == "idle":
            log.info("This task has run before. `--reply TEXT` says more about it.")
        telling = asyncio.create_task(_tell(job))
        try:
            await desk.tend(job, wait=watch)
        finally:
            telling.cancel()
        if job.state == "paused":
            raise Stopped(
                job.problem + "\nFix that, and the same command goes on." * ("same command" not in job.problem)
            )
    change = next((entry(job, change) for change in reversed(job.changes) if change.state != "draft"), None)
    return {
        "job": job.id,
        "answer": job.posts[f"answer {job.round - 1}"].text,
        "problem": job.problem or None,
        "branch": change and change["branch"],
        "pull_request": change,
        "rounds": job.round - 1,
        **job.cost()._asdict(),
        "folder": str(home),
    }


async def catch_up(states: list[Path]) -> None:
    """People merge a task's branch after its command has ended, so a report has to look."""
    for state in states:
        with closing(Store(state, create=False)) as store:
            if only := store.try_lock("coworker"):  # otherwise the task is running, and looks for itself
                with only:
                    with store.connect() as connection:
                        jobs = read_jobs(connection)
                    for job in jobs.values():
                        await _look_at(job, store)


async def _look_at(job: Job, store: Store) -> None:
    for change in (change for change in job.changes if change.is_followed):
        try:
            async with connect() as http:
                repo, folder = Repo.model_validate(job.repos[change.repo]), Folder(Path.cwd(), store.folder)
                change.state = await Remote(repo, Author(), folder, http).state_of(change)
        except (FleetableError, GitError) as error:
            log.warning("%s is listed as it was last seen: %s", change.url or change.branch, error)
        if not change.is_live:
            change.waiting = ""
            store.write(lambda connection: put_job(connection, job))


async def _job_for(desk: Coworker, task: str) -> Job:
    """One folder can hold the same task for several repositories."""
    repos = {repo.label: repo.plain() for repo in desk.settings.repos}
    begun = (job for job in desk.jobs.values() if digest(task) in job.said and _places(job.repos) == _places(repos))
    if not (job := next(begun, None)):
        for remote in desk.remotes.values():
            try:
                await remote.base()
            except GitError as error:
                raise InputError(f"{remote.repo.url} can't be read. {error.detail}") from None
        job = desk.job(f"task-{uuid.uuid4().hex[:10]}", desk.settings.acting_for())
    job.repos = repos
    return job


def _places(repos: dict[str, dict[str, Any]]) -> set[tuple[str, str | None]]:
    return {(repo["url"], repo.get("base")) for repo in repos.values()}


async def _tell(job: Job) -> None:
    told, last = set(job.posts), ""
    while True:
        await asyncio.sleep(TICK_SECONDS)
        for id, post in list(job.posts.items()):
            if id not in told and post.kind != "answer" and job.state != "paused":
                told.add(id)
                log.info("%s", f"{post.text} {post.link}".strip())
        waits = (f"Waiting {change.waiting}" for change in job.changes if change.waiting)
        if (now := job.doing or next(waits, "")) and now != last:
            log.info("%s", last := now)
