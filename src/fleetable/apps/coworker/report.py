"""How many of the coworker's pull requests were merged, and what each cost."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from fleetable.agent.transcript import read_conversations
from fleetable.apps.coworker.caps import amount
from fleetable.apps.coworker.jobs import Change, Job, read_jobs
from fleetable.core.errors import InputError, suggest
from fleetable.core.messages import Message
from fleetable.journal.budget import Cost
from fleetable.journal.records import trials_like
from fleetable.journal.store import Store


def stored_jobs(states: Iterable[Path]) -> list[Job]:
    return [job for connection in _journals(states) for job in read_jobs(connection).values()]


def conversations(states: list[Path], id: str) -> dict[str, list[Message]]:
    """Of each agent, in each of a job's rounds."""
    for connection in _journals(states):
        if id in read_jobs(connection):
            trials = sorted(trials_like(connection, f"{id}-"), key=lambda trial: (len(trial), trial))
            return {
                f"round {trial.removeprefix(f'{id}-')}, {agent}": messages
                for trial in trials
                for agent, messages in read_conversations(connection, trial).items()
            }
    raise InputError(f"There is no job `{id}`. {suggest(id, [job.id for job in stored_jobs(states)])}")


def _journals(states: Iterable[Path]) -> Iterator[Connection]:
    for state in sorted(states):
        store = Store(state, create=False)
        try:
            with store.connect() as connection:
                yield connection
        finally:
            store.close()


def entry(job: Job, change: Change) -> dict[str, Any]:
    own = {key: getattr(change, key) for key in ("repo", "branch", "base", "state", "title", "number")}
    return own | {
        "commit": change.draft or change.start,
        "url": change.url or None,
        "waiting": change.waiting or None,
        "job": job.id,
        "thread": job.link or None,
        **job.cost(change)._asdict(),
    }


def report(jobs: Iterable[Job]) -> dict[str, Any]:
    """On a plain remote, a pushed branch stands for a pull request. The totals include work that led to none."""
    jobs = list(jobs)
    pulls = [entry(job, change) for job in jobs for change in job.changes if change.state != "draft"]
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


def summary(found: dict[str, Any]) -> str:
    total = amount(Cost(found["tokens"], found["usd"]))
    first = f"{found['merged']} of {found['opened']} pull requests were merged. All work took {total}."
    return "\n".join([first, *map(in_words, found["pull_requests"])])


def in_words(pull: dict[str, Any]) -> str:
    name = pull["url"] or f"{pull['repo']}, branch {pull['branch']}"
    return f"{name} ({pull['state']}; {amount(Cost(pull['tokens'], pull['usd']))}): {pull['title']}"
