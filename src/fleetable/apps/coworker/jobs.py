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


class ThreadMessage(Struct):
    id: str
    """The same on every delivery."""
    who: str
    text: str
    at: float = field(default_factory=time.time)
    wakes: bool = True
    """Otherwise it is only read when something else starts a round."""
    heard: bool = False
    source: Literal["thread", "review", "checks", "coworker"] = "thread"
    branch: str = ""
    """Of the pull request that it was said on."""


class Post(Struct):
    text: str
    kind: Literal["answer", "notice", "alert", "image"] = "notice"
    link: str = ""
    """A page, or an image's file."""


class Change(Struct):
    repo: str
    branch: str
    base: str
    start: str
    """The commit that the next one follows."""
    draft: str = ""
    """A commit that is not pushed yet, as when its checks fail."""
    merging: str = ""
    """A commit of the base that conflicts with it, and that the next one merges in."""
    state: State = "draft"
    first_round: int = 0
    """The one that first pushed it."""
    pushed_at: float = 0
    title: str = ""
    number: int | None = None
    url: str = ""
    waiting: str = ""
    """Why it is not merged yet."""
    audited: list[str] = []
    """The merges that it has tried."""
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
    """Of a task, which has no file of settings to find them in later."""
    link: str = ""
    since: float = 0
    """When it was first asked for. What was said before that is only background."""
    stopped_by: str = ""
    state: Literal["idle", "working", "paused", "stopped"] = "idle"
    round: int = 1
    """The one under way, or else the next. Each is a trial in the journal."""
    doing: str = ""
    problem: str = ""
    """Why the last round did not end well."""
    said: dict[str, ThreadMessage] = {}
    posts: dict[str, Post] = {}
    changes: list[Change] = []
    requests: list[str] = []
    costs: dict[int, dict[str, Cost]] = {}
    """Of each round, by what spent it."""
    shown: dict[str, tuple[str, str]] = {}
    """A surface's own record: for each of its messages, where it is and a digest of what it shows."""

    @property
    def trial(self) -> str:
        return f"{self.id}-{self.round}"

    def hear(self, said: ThreadMessage) -> bool:
        """Says whether it is new."""
        if said.id in self.said:
            return False
        said.text = clip(said.text, MAX_MESSAGE)
        self.said[said.id] = said
        if said.wakes:
            self.state = "working"
        return True

    def in_order(self) -> list[ThreadMessage]:
        return sorted(self.said.values(), key=lambda said: said.at)

    def change_of(self, repo: str) -> Change | None:
        return next((change for change in self.changes if change.repo == repo and change.is_live), None)

    def cost(self, change: Change | None = None) -> Cost:
        """Changes that were under way in the same round share its cost evenly."""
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
