"""`run_task` gives the coworker one job on one repository, without Slack."""

import asyncio
import logging
import uuid
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fleetable.apps.coworker.caps import cost_in_words
from fleetable.apps.coworker.coworker import Coworker, open_coworker
from fleetable.apps.coworker.finding import find_folder, with_project_name
from fleetable.apps.coworker.forge import connect
from fleetable.apps.coworker.jobs import MAX_MESSAGE, Job, ThreadMessage, put_job, read_jobs
from fleetable.apps.coworker.remote import Remote
from fleetable.apps.coworker.report import PullRequestSummary, summarise_change
from fleetable.apps.coworker.settings import POLICIES, Author, CoworkerSettings, Repo, is_address
from fleetable.apps.coworker.work import work_on
from fleetable.core.errors import FleetableError, InputError, Stopped
from fleetable.core.events import announce, announcing
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.setting_names import named_by_flags, setting_name
from fleetable.core.settings import validated
from fleetable.core.templates import literal
from fleetable.core.yamlfile import YamlFile, read_yaml
from fleetable.journal.store import Store
from fleetable.models.settings import ModelSettings
from fleetable.sandbox.git import GitError, git
from fleetable.study.run.oneoff import JobLimits, jobs_folder, without_none
from fleetable.study.spec.arms import validate

log = logging.getLogger(__name__)

TICK_SECONDS = 0.2


@dataclass(frozen=True, kw_only=True)
class TaskOptions:
    """An option that is given takes the place of the same key in `config`."""

    task: str
    repo: str = "."
    """The repository is given by a folder within it, or by its URL."""
    model: ModelSettings | None = None
    checks: Sequence[str] = ()
    """These commands must pass before anything is pushed."""
    remote: str | None = None
    """With the name of one of the folder's remotes, the work goes there and not to the folder."""
    base: str | None = None
    api: str | None = None
    token_env: str | None = None
    setup: str | None = None
    """This script installs the project's dependencies. By default it is worked out from the project's files."""
    image: str | None = None
    network: bool = False
    """Whether the agent and the checks reach the network. The set-up always does."""
    allow_large: bool = False
    """Whether to push even an absurdly large commit."""
    merge: bool = False
    watch: bool = False
    """Whether to answer reviews and checks until the pull request is merged or closed. `merge` implies it."""
    reply: str | None = None
    """This text adds to a task that has run before."""
    config: Path | None = None
    """This YAML file holds more of a channel's keys, such as `sandbox` and `policy`."""
    limits: JobLimits = JobLimits()
    folder: Path | None = None
    """The journal goes here. By default the folder is named after the task and the options."""


@dataclass(frozen=True)
class TaskResult:
    job: str
    answer: str
    problem: str | None
    """This says why the last round did not end well, if it didn't."""
    branch: str | None
    pull_request: PullRequestSummary | None
    rounds: int
    tokens: int
    usd: float | None
    folder: Path
    diffstat: str = ""

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"folder": str(self.folder)}


async def run_task(options: TaskOptions) -> TaskResult:
    """Do the task. The same task in the same folder goes on from where it stood, and looks at its pull request again."""
    if not 0 < len(options.task.strip()) <= MAX_MESSAGE or len(options.reply or "") > MAX_MESSAGE:
        raise InputError(f"Say what you want done, in up to {MAX_MESSAGE:,} characters.")
    settings = await settings_for(options)
    home = options.folder or find_folder(options.task, settings, is_reply=bool(options.reply))
    settings = await with_project_name(settings, options.task, home)
    root = options.config.parent if options.config else Path()
    job = await run_job(
        Folder(root.absolute(), home.absolute() / ".fleetable"),
        settings,
        options.task,
        reply=options.reply,
        watch=options.watch or options.merge,
    )
    return task_result(job, home)


async def run_job(
    folder: Folder, settings: CoworkerSettings, task: str, *, reply: str | None = None, watch: bool = False
) -> Job:
    """Do a task under a channel's whole settings, which may name several repositories."""
    settings.check(folder)
    log.info("The journal is in %s.", folder.state.parent)
    async with open_coworker(folder, settings, is_channel=False) as coworker:
        job = await _job_for(coworker, task)
        for text in filter(None, (task, reply)):
            coworker.hear(job, ThreadMessage(digest(text), settings.acting_for(), text))
        if job.state == "idle":
            log.info("This task has run before. Use %s to say more about it.", setting_name("reply"))
        with announcing():
            progress = asyncio.create_task(_log_progress(job))
            try:
                await work_on(coworker, job, wait=watch)
            finally:
                progress.cancel()
        if job.state == "paused":
            if isinstance(coworker.pause_causes[job.id], Stopped):  # its message says how to go on
                raise Stopped(job.problem)
            raise Stopped(f"{job.problem}\nFix that, and the same command goes on.")
    return job


def task_result(job: Job, folder: Path) -> TaskResult:
    pushed = [change for change in job.changes if change.state != "draft"]
    cost = job.cost()
    return TaskResult(
        job=job.id,
        answer=job.posts[f"answer {job.round - 1}"].text,
        problem=job.problem or None,
        branch=pushed[-1].branch if pushed else None,
        pull_request=summarise_change(job, pushed[-1]) if pushed else None,
        rounds=job.round - 1,
        tokens=cost.tokens,
        usd=cost.usd,
        folder=folder,
        diffstat=pushed[-1].diffstat if pushed else "",
    )


async def _repo(options: TaskOptions) -> Repo:
    values = {
        "url": await _locate(options.repo, options.remote),
        "checks": list(options.checks),
        "base": options.base,
        "api": options.api,
        "token_env": options.token_env,
    }
    return validated(Repo, values)


async def _locate(repo: str, remote: str | None) -> str:
    """Return the top of the repository that a path is in, or the address of one of its remotes."""
    if is_address(repo) and not remote:
        return repo
    path = Path(repo).expanduser().resolve()
    try:
        if remote:
            url = await git("-C", path, "remote", "get-url", "--", remote)
            return url if is_address(url) else str(path / url)
        up = await git("-C", path, "rev-parse", "--show-cdup")
        await git("-C", path, "rev-parse", "--verify", "HEAD")
    except GitError:
        needs = f"the remote `{remote}`" if remote else "a commit"
        raise InputError(
            f"this is not a git repository with {needs}. Name one with {setting_name('repo')}.", path
        ) from None
    return str((path / up).resolve())


async def settings_for(options: TaskOptions) -> CoworkerSettings:
    """Lay the options over the keys of their `config` file."""
    repo = await _repo(options)
    file = read_yaml(options.config) if options.config else YamlFile(Path("fleetable task"))
    merge = setting_name("merge")
    if not options.model and "model" not in file.data:
        raise InputError(
            f"Name a model with {setting_name('model.name', 'model')}, such as anthropic/claude-sonnet-5-5."
        )
    if "repos" in file.data:
        raise file.error(("repos",), f"`repos` is given by {setting_name('repo')} here. Remove it.")
    if options.merge and "policy" in file.data:
        raise file.error(("policy",), f"`policy` is given by {merge} here. Remove it.")
    if options.merge and not repo.forge:
        remedy = f"Give {setting_name('remote')} or {setting_name('api')}."
        raise InputError(f"{merge} needs a pull request, and so a forge. {remedy}")

    data = file.data | {"repos": [repo.plain()]}
    if options.model:
        data["model"] = options.model
    if options.merge:
        data["policy"] = str(POLICIES / "merge.cedar")
    if options.allow_large:
        data["allow_large"] = True
    if chosen := _sandbox_keys(options):
        sandbox = data.get("sandbox") or {}
        data["sandbox"] = (sandbox if isinstance(sandbox, dict) else {"kind": sandbox}) | chosen
    limits = data.get("limits") or {}
    if isinstance(limits, dict):  # anything else is reported below, at its line
        data["limits"] = limits | options.limits.as_settings()
    # The options are valid by now, so a fault is at a key of the file.
    with named_by_flags({}), Folder(file.path.parent.absolute()).as_current():
        return validate(CoworkerSettings, data, file)


def _sandbox_keys(options: TaskOptions) -> dict[str, Any]:
    texts = without_none(setup=options.setup, image=options.image)
    return {key: literal(text) for key, text in texts.items()} | without_none(network=options.network or None)


def task_journals(folder: Path | None = None) -> list[Path]:
    """Return the journal's folder of the task in `folder`, or those of all tasks that ran in their default folders."""
    folders = [folder] if folder else jobs_folder("task").glob("*")
    return [home / ".fleetable" for home in folders]


async def catch_up(journals: list[Path]) -> None:
    """Update what became of each task's branch. People merge it after the task has ended, so a report has to look."""
    for journal in journals:
        with closing(Store(journal, create=False)) as store:
            lock = store.try_lock("coworker")
            if not lock:
                continue  # the task is running, and looks for itself
            with lock:
                with store.connect() as connection:
                    jobs = read_jobs(connection)
                for job in jobs.values():
                    await _update_changes(job, store)


async def _update_changes(job: Job, store: Store) -> None:
    for change in job.changes:
        if not change.is_followed:
            continue
        try:
            async with connect() as http:
                repo = Repo.model_validate(job.repos[change.repo])
                folder = Folder(Path.cwd(), store.folder)
                change.state = await Remote(repo, Author(), folder, http).state_of(change)
        except (FleetableError, GitError) as error:
            log.warning("%s is listed as it was last seen: %s", change.url or change.branch, error)
        if not change.is_live:
            change.waiting = ""
            store.write(lambda connection: put_job(connection, job))


async def _job_for(coworker: Coworker, task: str) -> Job:
    """Find or begin the job for this task. One folder can hold the same task for several repositories."""
    repos = {repo.label: repo.plain() for repo in coworker.settings.repos}
    begun = (
        job
        for job in coworker.jobs.values()
        if digest(task) in job.said and _urls_and_bases(job.repos) == _urls_and_bases(repos)
    )
    job = next(begun, None)
    if not job:
        for remote in coworker.remotes.values():
            try:
                await remote.base()
            except GitError as error:
                raise InputError(f"{remote.repo.url} can't be read. {error.detail}") from None
        job = coworker.job(f"task-{uuid.uuid4().hex[:10]}", coworker.settings.acting_for())
    job.repos = repos
    return job


def _urls_and_bases(repos: dict[str, dict[str, Any]]) -> set[tuple[str, str | None]]:
    return {(repo["url"], repo.get("base")) for repo in repos.values()}


async def _log_progress(job: Job) -> None:
    logged_posts = set(job.posts)
    logged_status = ""
    while True:
        await asyncio.sleep(TICK_SECONDS)
        for id, post in list(job.posts.items()):
            if id not in logged_posts and post.kind != "answer" and job.state != "paused":
                logged_posts.add(id)
                log.info("%s", f"{post.text} {post.link}".strip())
        waits = (f"Waiting {change.waiting}" for change in job.changes if change.waiting)
        status = job.doing or next(waits, "")
        if status and status != logged_status:
            logged_status = status
            cost = job.cost()
            announce(f"[{cost_in_words(cost)}] {status}" if cost.tokens else status)
