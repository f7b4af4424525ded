"""The publisher turns a workspace into a pull request. The agent only edits files, and never sees a token."""

import shlex
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from fleetable.agent.loop import Agent
from fleetable.apps.coworker.coworker import Coworker
from fleetable.apps.coworker.forge import as_commit_message, as_prose
from fleetable.apps.coworker.jobs import Change, Job, Post, ThreadMessage
from fleetable.apps.coworker.remote import Remote
from fleetable.core.errors import Stopped, shorten
from fleetable.core.events import announce
from fleetable.core.hashing import digest
from fleetable.core.prompts import prompt, prompt_version
from fleetable.core.threads import call
from fleetable.fleets.team import Team
from fleetable.sandbox.files import remove
from fleetable.sandbox.git import GitError
from fleetable.sandbox.project.briefing import listed
from fleetable.sandbox.project.changes import as_subject, diffstat, largest_commit, subject_and_body
from fleetable.sandbox.project.workspace import ProjectWorkspace
from fleetable.sandbox.workspace import Workspace
from fleetable.study.spec.arms import file_name

MAX_BRANCH_WORDS = 40
"""A branch's name holds this many characters that say what it is for."""


class StartingPoint(Struct):
    repo: str
    base: str
    parents: list[str]
    tree: str
    conflicts: list[str] = []


class Commit(Struct):
    repo: str
    id: str
    subject: str
    fault: str
    """This says what is wrong with the commit, as far as git can tell."""
    left_out: list[str] = []
    """These files of the agent's are not in the commit, since git ignores them."""


class Publisher:
    def __init__(self, coworker: Coworker, job: Job, team: Team, seed: Path) -> None:
        self._coworker = coworker
        self._job = job
        self._team = team
        self._seed = seed
        self._subfolder = coworker.subfolder

    def describe(self) -> str:
        repos = []
        for name, remote in self._coworker.remotes.items():
            text = f"the repository {name}"
            if self._subfolder(name):
                text += f" (in {name}/)"
            if remote.repo.checks:
                text += f", checked by `{' && '.join(remote.repo.checks)}`"
            repos.append(text)
        return prompt("coworker/repos", repos=" and ".join(repos)) if repos else ""

    async def check_out(self) -> list[StartingPoint]:
        await call(remove, self._seed)
        starts = []
        for name, remote in self._coworker.remotes.items():
            change = await self._under_way(name, remote)
            if not change:
                base, commit = await remote.base()
                starts.append(StartingPoint(name, base, [commit], commit))
            elif change.merging:
                parents = [change.start, change.merging]
                starts.append(StartingPoint(name, change.base, parents, *await remote.merged(*parents)))
            else:
                starts.append(StartingPoint(name, change.base, [change.start], change.start))
            await remote.check_out((change and change.draft) or starts[-1].tree, self._seed / self._subfolder(name))
        return starts

    async def commit(self, agent: Agent, starts: list[StartingPoint]) -> list[Commit]:
        """Commit all that differs from what is pushed, as one commit for each repository."""

        async def commit(answer: str) -> list[Commit]:
            if isinstance(agent.workspace, ProjectWorkspace):
                await agent.workspace.settle()
            else:
                await agent.workspace.close(keep=True)  # Nothing of the agent's may run while git reads its files.
            found = [await self._commit(start, agent.workspace, answer) for start in starts]
            self._coworker.save(self._job)
            return list(filter(None, found))

        return await self._team.record(commit, agent.answer, name="commit") if starts else []

    async def check(self, agent: Agent, commits: list[Commit]) -> str:
        """Run each repository's checks, and describe those that failed."""
        failures = []
        for commit in commits:
            failures.append(commit.fault)
            for command in self._coworker.remotes[commit.repo].repo.checks:
                failures.append(await self._failure_of(command, agent, commit))
        failures = list(filter(None, failures))
        for failure in failures:
            announce(f"Not pushed: {failure}")
        return "\n\n".join(failures)

    async def _failure_of(self, command: str, agent: Agent, commit: Commit) -> str:
        """A check runs without the files that the commit lacks, or it could pass here and fail on the branch."""
        self._job.doing = f"Running {command}"
        if commit.left_out:
            script = f'xargs -0 rm -rf -- < "$FLEETABLE_ANSWER"\n{command}'
            note = f"\nIt ran without what git ignores, as the branch will: {listed(commit.left_out)}"
        else:
            script, note = command, ""
        script = in_folder(self._subfolder(commit.repo), script)
        passed, output = await self._team.check(script, of=agent, text="\0".join(commit.left_out))
        return "" if passed else f"`{command}` failed in {commit.repo}:\n{output}{note}"

    async def hold_back_if_absurd(self, commits: Sequence[Commit]) -> None:
        """Stop before an absurdly large commit is pushed. The round goes on from here once a person has spoken."""
        if self._coworker.settings.allow_large:
            return
        for commit in commits:
            repository = self._coworker.remotes[commit.repo].git
            # Going from all of its parents leaves out what a merge brings in from the base.
            size = await largest_commit(repository, f"{commit.id}^!")
            if size.is_absurd:
                raise Stopped(size.refusal(await diffstat(repository, f"{commit.id}^", commit.id)))

    async def publish(self, commits: list[Commit], answer: str, asked_on: list[str]) -> None:
        """Push the commits, and answer on their pull requests.

        Each part can run twice, since a crash may fall between it and its record.
        """

        async def publish(commits: list[Commit], answer: str) -> None:
            job = self._job
            for commit in commits:
                job.doing = f"Pushing to {commit.repo}"
                if change := job.change_of(commit.repo):
                    await self._push(change, commit, answer)
            for name, remote in self._coworker.remotes.items():
                if remote.forge and (change := job.change_of(name)) and change.number:
                    grew = change.first_round != job.round and any(commit.id == change.start for commit in commits)
                    if grew or change.branch in asked_on:
                        await remote.forge.comment(change.number, job.trial, as_prose(answer))

        if commits or asked_on:
            await self._team.record(publish, commits, answer, name="publish")

    async def _under_way(self, name: str, remote: Remote) -> Change | None:
        """Return the change to go on with, as the remote has it now: people push to branches, and merge them."""
        change = self._job.change_of(name)
        if not change:
            return None
        change.state = await remote.state_of(change)
        if not change.is_live:
            self._coworker.close_change(self._job, change)
            return None
        if (tip := await remote.tip(change.branch)) and tip not in (change.start, change.draft):
            change.start, change.draft = tip, ""
            self._coworker.save(self._job)
        return change

    async def _commit(self, start: StartingPoint, workspace: Workspace, answer: str) -> Commit | None:
        job, remote = self._job, self._coworker.remotes[start.repo]
        asked = [message for message in job.in_order() if message.wakes]
        request = next((message.text for message in asked if not message.heard), "")
        subject, rest = _subject_and_body(answer, request or "Make the change that was asked for")
        trailers = "".join(f"Checked-with: {' '.join(command.split())}\n" for command in remote.repo.checks)
        trailers += f"Requested-by: {job.principal}"
        if job.link:
            trailers += f"\nThread: {job.link}"
        message = "\n\n".join(filter(None, (as_commit_message(subject), as_commit_message(rest), trailers)))
        place = self._subfolder(start.repo)
        folder = (workspace.path if workspace.exists else self._seed) / place
        exclude = workspace.never_committed(place) if isinstance(workspace, ProjectWorkspace) else []
        try:
            made = await remote.commit(folder, start.tree, start.parents, message, exclude)
        except GitError as error:  # such as a pipe where a file was
            return Commit(start.repo, "", subject, f"Your files can't be committed. {error.detail}")
        change = job.change_of(start.repo)
        if made and not change:
            name = _branch_words(subject if prompt_version() >= 2 else asked[0].text)
            branch = f"fleetable/{name}-{digest(job.id, len(job.changes))[:6]}"
            change = Change(start.repo, branch, start.base, start.parents[0])
            job.changes.append(change)
        if change:
            change.draft = made
        if not made:
            return None
        left_out = await remote.left_out(folder, made, exclude) if isinstance(workspace, ProjectWorkspace) else []
        return Commit(start.repo, made, subject, await _fault_of(remote, start, made), left_out)

    async def _push(self, change: Change, commit: Commit, answer: str) -> None:
        job, remote = self._job, self._coworker.remotes[commit.repo]
        if not await self._under_way(commit.repo, remote) or commit.id not in (change.draft, change.start):
            note = prompt("coworker/moved", repo=commit.repo)
            self._coworker.hear(job, ThreadMessage(f"moved {job.round} {commit.repo}", "git", note, source="coworker"))
            return
        await remote.push(commit.id, change.branch)
        change.title = change.title or commit.subject
        change.diffstat = await remote.diffstat(change, commit.id)
        change.first_round = change.first_round or job.round
        if remote.forge and not change.number:
            body = as_prose(_subject_and_body(answer, commit.subject)[1]) + self._footer(remote)
            pull = await remote.forge.open_pull(change.branch, change.base, as_prose(change.title), body)
            change.number, change.url = pull.number, pull.url
        change.start = commit.id
        change.pushed_at = time.time()
        change.state = "open" if change.number else "pushed"
        change.draft = change.merging = change.waiting = ""
        done = f"I opened {change.repo}#{change.number}" if change.number else f"I pushed {change.branch}"
        job.posts.setdefault(f"opened {change.repo} {change.branch}", Post(f"{done}: {change.title}", link=change.url))
        job.doing = ""
        self._coworker.save(job)

    def _footer(self, remote: Remote) -> str:
        job = self._job
        checks = ", ".join(f"`{command}`" for command in remote.repo.checks)
        source = f"in [this thread]({job.link})" if job.link else f"by {job.principal}"
        checked = f"Passed in a sandbox: {checks}." if checks else "No checks are set."
        return f"\n\n---\nWritten by a model. Asked for {source}. {checked}"


def in_folder(folder: str, script: str) -> str:
    return f"cd {shlex.quote(f'./{folder}')} || exit\n{script}"


def _branch_words(text: str) -> str:
    name = file_name(text.encode("ascii", "ignore").decode().replace(".", " "))
    if len(name) > MAX_BRANCH_WORDS and prompt_version() >= 2:
        name = name[: MAX_BRANCH_WORDS + 1].rsplit("-", 1)[0]
    return name[:MAX_BRANCH_WORDS].strip("-")


def _subject_and_body(answer: str, request: str) -> tuple[str, str]:
    """An answer of one paragraph is a remark to the person who asked, so the request serves as its subject."""
    return subject_and_body(answer, request) if "\n\n" in answer.strip() else (as_subject(request), answer.strip())


async def _fault_of(remote: Remote, start: StartingPoint, commit: str) -> str:
    changed = await remote.files_between(start.tree, commit)
    if barred := [name for name in changed if f"{name}/".startswith(tuple(remote.repo.protected))]:
        return f"Only a person may change {shorten(', '.join(barred), 300)}. Undo that."
    return "Conflict markers are left." if await remote.has_markers(commit, start.conflicts) else ""
