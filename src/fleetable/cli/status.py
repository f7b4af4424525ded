"""`fleetable status` shows a study's progress and spending."""

import time
from datetime import timedelta
from typing import Any

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.options import Json, StudyPath

app = typer.Typer()


@app.command()
def status(study: StudyPath, as_json: Json = False) -> None:
    """Show progress and spending."""
    from fleetable.report.numbers import money
    from fleetable.study.run import status
    from fleetable.study.spec.design import Design

    found = status.status(Design.load(study))
    if as_json:
        output.say_json(found)
        return
    rows = [
        [name, f"{arm['done']:,}/{arm['planned']:,}", f"{arm['lost']:,}", f"{arm['rescore']:,}"]
        for name, arm in found["arms"].items()
    ]
    output.say_table("", ["arm", "trials done", "lost", "to score"], rows)
    spent, limits = found["spent"], found["limits"]
    tokens = f"{spent['tokens']:,}"
    if limits["tokens"] is not None:
        tokens += f" of {limits['tokens']:,}"
    cost = money(spent["usd"])
    if limits["usd"]:
        cost += f" of {money(limits['usd'])}"
    output.say(f"Spent: {tokens} tokens, cost {cost}.")
    if found["unconfirmed"]["tokens"]:
        output.say(f"Of that, in flight when a run died, and charged in full: {_amount(found['unconfirmed'])}.")
    if found["reserved"]["tokens"]:
        output.say(f"Reserved for calls that are not yet answered: {_amount(found['reserved'])}.")
    if found["stopped"]:
        output.say(f"The last run stopped early. {found['stopped']}", "yellow")
    if found["batches"]:
        rows = [
            [
                batch["model"],
                batch["id"] or "unconfirmed",
                f"{batch['calls']:,}",
                str(timedelta(seconds=round(time.time() - batch["submitted"]))),
                money(batch["reserved"]["usd"]),
            ]
            for batch in found["batches"]
        ]
        output.say_table("Waiting in batches", ["model", "batch", "calls", "age", "reserved"], rows)
        output.say("What they have reserved counts against the limits until `run` collects them.")
    if found["changes"]:
        lines = ["Changed since the last freeze:", *(f"  - {change}" for change in found["changes"])]
        output.say("\n".join(lines), "yellow")


def _amount(cost: dict[str, Any]) -> str:
    from fleetable.report.numbers import money

    return f"{cost['tokens']:,} tokens, {money(cost['usd'])}" if cost["usd"] else f"{cost['tokens']:,} tokens"
