"""A job is one thread's work: what was said, what was changed, and what is to be shown. It is stored whole, as a mark."""

import time
from typing import Any, Literal

import msgspec
from msgspec import Struct, field
from sqlalchemy import Connection

from fleetable.core.errors import InputError
from fleetable.core.prompts import clip
from fleetable.journal.budget import Cost
from fleetable.journal.marks import put_marks, read_marks

FORMAT = 1
MAX_MESSAGE = 20_000
FOLLOW_SECONDS = 30 * 86_400
ITSELF = "you"

State = Literal["draft", "pushed", "open", "merged", "closed"]
"""`pushed` is a branch on a plain remote, and `open` a pull request."""
Source = Literal["thread", "review", "checks", "coworker"]


class ThreadMessage(Struct):
    id: str
    """The id is the same on every delivery."""
    who: str
    text: str
    at: float = field(default_factory=time.time)
    wakes: bool = True
    """Whether it starts a round. If not, it is read when something else starts one."""
    heard: bool = False
    source: Source = "thread"
    branch: str = ""
    """A message on a pull request names that pull request's branch."""


class Post(Struct):
    text: str
    kind: Literal["answer", "notice", "alert", "image"] = "notice"
    link: str = ""
    """This is a page's address, or the path of an image."""


class Change(Struct):
    repo: str
    branch: str
    base: str
    start: str
    """The next commit follows this one."""
    draft: str = ""
    """This commit is not pushed yet, as when its checks fail."""
    merging: str = ""
    """This commit of the base conflicts with the change, so the next commit merges it in."""
    state: State = "draft"
    first_round: int = 0
    """This round first pushed the change."""
    pushed_at: float = 0
    title: str = ""
    diffstat: str = ""
    number: int | None = None
    url: str = ""
    waiting: str = ""
    """This says, for people, why the change is not merged yet."""
    audited: list[str] = []
    """These attempts to merge are in the audit already."""
    rounds: list[int] = []

    @property
    def is_live(self) -> bool:
        return self.state not in ("merged", "closed")

    @property
    def is_followed(self) -> bool:
        return self.state in ("pushed", "open") and time.time() < self.pushed_at + FOLLOW_SECONDS


class Job(Struct):
    id: str
    principal: str
    format: int = FORMAT
    repos: dict[str, dict[str, Any]] = {}
    """A task keeps its repositories here, since it has no file of settings to find them in later."""
    link: str = ""
    since: float = 0
    """The job was first asked for at this time. What was said before it is only background."""
    stopped_by: str = ""
    state: Literal["idle", "working", "paused", "stopped"] = "idle"
    round: int = 1
    """This is the round under way, or else the next. Each round is a trial in the journal."""
    doing: str = ""
    problem: str = ""
    """This says why the last round did not end well."""
    said: dict[str, ThreadMessage] = {}
    posts: dict[str, Post] = {}
    changes: list[Change] = []
    requests: list[str] = []
    costs: dict[int, dict[str, Cost]] = {}
    """Each round's cost is split by what spent it."""
    shown: dict[str, tuple[str, str]] = {}
    """A surface such as Slack notes, for each of its messages, where it is and a digest of what it shows."""

    @property
    def trial(self) -> str:
        return f"{self.id}-{self.round}"

    def hear(self, message: ThreadMessage) -> bool:
        """Add a message, and return whether it is new."""
        if message.id in self.said:
            return False
        message.text = clip(message.text, MAX_MESSAGE)
        self.said[message.id] = message
        if message.wakes:
            self.state = "working"
        return True

    def in_order(self) -> list[ThreadMessage]:
        return sorted(self.said.values(), key=lambda message: message.at)

    def change_of(self, repo: str) -> Change | None:
        return next((change for change in self.changes if change.repo == repo and change.is_live), None)

    def cost(self, change: Change | None = None) -> Cost:
        """Return the cost of the job, or of one change. Changes that were under way in the same round share its cost evenly."""
        tokens, usd = 0.0, 0.0
        for number in change.rounds if change else self.costs:
            shares = sum(number in other.rounds for other in self.changes) if change else 1
            for cost in self.costs.get(number, {}).values():
                tokens += cost.tokens / shares
                usd = None if usd is None or cost.usd is None else usd + cost.usd / shares
        return Cost(round(tokens), usd)


def read_jobs(connection: Connection) -> dict[str, Job]:
    stored = read_marks(connection, "job")
    if any(job["format"] > FORMAT for job in stored.values()):
        raise InputError("A newer fleetable wrote these jobs. Upgrade fleetable.")
    return msgspec.convert(stored, dict[str, Job], str_keys=True)


def put_job(connection: Connection, job: Job) -> None:
    put_marks(connection, "job", {job.id: job})
