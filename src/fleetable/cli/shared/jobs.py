"""`task` and `slack` print the coworker's jobs in the same way."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleetable.cli.shared import output

if TYPE_CHECKING:
    pass


Report = Annotated[bool, typer.Option("--report", help="Say how many pull requests were merged, and what each cost.")]

Show = Annotated[str | None, typer.Option(metavar="JOB", help="Print a job's transcript.")]


def say_jobs(states: list[Path], job: str | None, as_json: bool) -> None:
    from fleetable.apps.coworker import report
    from fleetable.core.messages import as_text

    if not job:
        found = report.report(report.stored_jobs(states))
        return output.say_json(found) if as_json else output.say(report.summary(found))
    agents = report.conversations(states, job)
    if as_json:
        return output.say_json({agent: [message.chat() for message in said] for agent, said in agents.items()})
    return output.say("\n\n".join(f"━━ {agent}\n\n{as_text(said)}" for agent, said in agents.items()))
