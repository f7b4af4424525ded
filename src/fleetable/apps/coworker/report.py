"""The coworker reports how many of its pull requests were merged, and what each cost."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypedDict

from sqlalchemy import Connection

from fleetable.agent.transcript import read_conversations
from fleetable.apps.coworker.caps import cost_in_words
from fleetable.apps.coworker.jobs import Change, Job, State, read_jobs
from fleetable.core.errors import InputError, suggest
from fleetable.core.messages import Message
from fleetable.journal.budget import Cost
from fleetable.journal.records import trials_like
from fleetable.journal.store import Store


class PullRequestSummary(TypedDict):
    """On a plain remote, a pushed branch stands for a pull request."""

    repo: str
    branch: str
    base: str
    state: State
    title: str
    number: int | None
    commit: str
    url: str | None
    waiting: str | None
    job: str
    thread: str | None
    tokens: int
    usd: float | None


class MergeReport(TypedDict):
    """The totals include work that led to no pull request."""

    opened: int
    merged: int
    closed: int
    tokens: int
    usd: float | None
    usd_per_merged: float | None
    pull_requests: list[PullRequestSummary]


def stored_jobs(journals: Iterable[Path]) -> list[Job]:
    return [job for connection in _connections(journals) for job in read_jobs(connection).values()]


def conversations(journals: list[Path], id: str) -> dict[str, list[Message]]:
    """Return the conversation of each agent in each of a job's rounds."""
    for connection in _connections(journals):
        if id in read_jobs(connection):
            trials = sorted(trials_like(connection, f"{id}-"), key=lambda trial: (len(trial), trial))
            return {
                f"round {trial.removeprefix(f'{id}-')}, {agent}": messages
                for trial in trials
                for agent, messages in read_conversations(connection, trial).items()
            }
    raise InputError(f"There is no job `{id}`. {suggest(id, [job.id for job in stored_jobs(journals)])}")


def _connections(journals: Iterable[Path]) -> Iterator[Connection]:
    for journal in sorted(journals):
        store = Store(journal, create=False)
        try:
            with store.connect() as connection:
                yield connection
        finally:
            store.close()


def summarise_change(job: Job, change: Change) -> PullRequestSummary:
    cost = job.cost(change)
    return PullRequestSummary(
        repo=change.repo,
        branch=change.branch,
        base=change.base,
        state=change.state,
        title=change.title,
        number=change.number,
        commit=change.draft or change.start,
        url=change.url or None,
        waiting=change.waiting or None,
        job=job.id,
        thread=job.link or None,
        tokens=cost.tokens,
        usd=cost.usd,
    )


def report(jobs: Iterable[Job]) -> MergeReport:
    jobs = list(jobs)
    pulls = [summarise_change(job, change) for job in jobs for change in job.changes if change.state != "draft"]
    costs = [job.cost() for job in jobs]
    usd = None if any(cost.usd is None for cost in costs) else sum(cost.usd or 0 for cost in costs)
    merged = sum(pull["state"] == "merged" for pull in pulls)
    return {
        "opened": len(pulls),
        "merged": merged,
        "closed": sum(pull["state"] == "closed" for pull in pulls),
        "tokens": sum(cost.tokens for cost in costs),
        "usd": usd,
        "usd_per_merged": usd / merged if usd is not None and merged else None,
        "pull_requests": pulls,
    }


def summary(found: MergeReport) -> str:
    total = cost_in_words(Cost(found["tokens"], found["usd"]))
    first = f"{found['merged']} of {found['opened']} pull requests were merged. All work took {total}."
    return "\n".join([first, *map(in_words, found["pull_requests"])])


def in_words(pull: PullRequestSummary) -> str:
    name = pull["url"] or f"{pull['repo']}, branch {pull['branch']}"
    return f"{name} ({pull['state']}; {cost_in_words(Cost(pull['tokens'], pull['usd']))}): {pull['title']}"
