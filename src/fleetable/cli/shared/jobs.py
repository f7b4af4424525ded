"""`task` and `slack` print the coworker's jobs in the same way."""

from pathlib import Path
from typing import Annotated

import typer

from fleetable.cli.shared import output

Report = Annotated[bool, typer.Option("--report", help="Say how many pull requests were merged, and what each cost.")]

Show = Annotated[str | None, typer.Option(metavar="JOB", help="Print a job's transcript.")]


def say_jobs(journals: list[Path], job: str | None, as_json: bool) -> None:
    """Print one job's transcript, or without a job the report on all of them."""
    from fleetable.apps.coworker import report
    from fleetable.core.messages import as_text

    if job:
        agents = report.conversations(journals, job)
        if as_json:
            output.say_json({agent: [message.chat() for message in messages] for agent, messages in agents.items()})
        else:
            output.say("\n\n".join(f"━━ {agent}\n\n{as_text(messages)}" for agent, messages in agents.items()))
        return
    merges = report.report(report.stored_jobs(journals))
    if as_json:
        output.say_json(merges)
    else:
        output.say(report.summary(merges))
