"""A swarm starts from the user's HEAD, and all that it ever writes to the user's repository is one branch."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

from fleetable.agent.trial import workspaces_of
from fleetable.core.errors import InputError, Stopped
from fleetable.core.files import write_whole
from fleetable.core.setting_names import setting_name
from fleetable.sandbox.checkout import REPOSITORY
from fleetable.sandbox.git import GitError, Repository, git
from fleetable.sandbox.project.changes import diffstat, largest_commit
from fleetable.study.spec.arms import CONTROL
from fleetable.study.spec.design import Design

log = logging.getLogger(__name__)


class Published(NamedTuple):
    head: str
    diffstat: str


async def find_repository(path: Path) -> Path:
    """Return the root of the repository that holds this path."""
    try:
        bare = await git("-C", path, "rev-parse", "--is-bare-repository") == "true"
        root = Path(await git("-C", path, "rev-parse", "--absolute-git-dir" if bare else "--show-toplevel"))
    except GitError:
        raise InputError("this is no git repository. Make it one with `git init`.", path) from None
    if root != path.resolve():
        log.info("The workers and the check start at the repository's root, %s.", root)
    return root


async def starting_point(repository: Path, branch: str, folder: Path) -> dict[str, Any]:
    """Reserve the branch for this job, and return the `fleet` keys for the commit that was HEAD when it first ran."""
    try:
        await git("check-ref-format", f"refs/heads/{branch}")
    except GitError:
        raise InputError(f"`{branch}` can't be a branch's name. Name another with {setting_name('branch')}.") from None
    branch_file = folder / "branch"
    is_ours = branch_file.exists() and branch_file.read_text() == branch
    if await _commit(repository, f"refs/heads/{branch}") and not is_ours:
        remedy = f"Name a new one with {setting_name('branch')}."
        raise InputError(f"the branch `{branch}` exists, and is left alone. {remedy}", repository)
    write_whole(branch_file, branch)
    start_file = folder / "start"
    if not start_file.exists():
        write_whole(start_file, await _commit(repository, "HEAD"))
        log.info("The work starts from HEAD, without any uncommitted changes.")
    commit = start_file.read_text()
    return {"repo": str(repository), "commit": commit} if commit else {}


async def publish(
    repository: Path, branch: str, folder: Path, *, even_empty: bool = True, allow_large: bool = False
) -> Published | None:
    """Move the branch forward to what has landed. Git refuses if the user has it checked out."""
    design = Design.load(folder)
    trial = design.trial_id(design.arms[CONTROL], design.items[0], 0)
    source = workspaces_of(design.folder.state, trial) / REPOSITORY
    if not (source / "refs/heads/main").exists():
        return None
    head = await git("--git-dir", source, "rev-parse", "main")
    if not even_empty and (head == (folder / "start").read_text() or not await _commit(source, "main^")):
        return None
    private = Repository(source)
    start = (folder / "start").read_text() or await private.run("rev-list", "--max-parents=0", head)
    changes = await diffstat(private, start, head)
    if not allow_large and (size := await largest_commit(private, f"{start}..{head}")).is_absurd:
        raise Stopped(size.refusal(changes))
    fetch = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
    try:
        if head != await _commit(repository, f"refs/heads/{branch}"):
            await git("-C", repository, *fetch, source, f"refs/heads/main:refs/heads/{branch}")
    except GitError as error:
        raise InputError(
            f"{error.detail}\nThe work is safe. Run the same command with another {setting_name('branch')}.", repository
        ) from None
    return Published(head, changes)


async def _commit(repository: Path, revision: str) -> str:
    """Return the revision's hash, or an empty string if there is no such commit."""
    return await git("-C", repository, "rev-parse", "--quiet", "--verify", f"{revision}^{{commit}}", ok=1)
