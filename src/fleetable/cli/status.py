"""`fleetable status` shows a study's progress and spending."""

from typing import TYPE_CHECKING

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.options import Json, StudyPath

if TYPE_CHECKING:
    pass

app = typer.Typer()


@app.command()
def status(study: StudyPath, as_json: Json = False) -> None:
    """Show progress and spending."""
    from fleetable.report.numbers import money
    from fleetable.study.run import status
    from fleetable.study.spec.design import Design

    found = status.status(Design.load(study))
    if as_json:
        return output.say_json(found)
    rows = [
        [name, f"{a['done']:,}/{a['planned']:,}", f"{a['lost']:,}", f"{a['rescore']:,}"]
        for name, a in found["arms"].items()
    ]
    output.say_table("", ["arm", "trials done", "lost", "to score"], rows)
    spent, limits = found["spent"], found["limits"]
    tokens = f"{spent['tokens']:,}" + (f" of {limits['tokens']:,}" if limits["tokens"] is not None else "")
    output.say(
        f"Charged: {tokens} tokens, cost {money(spent['usd'])}"
        + (f" of {money(limits['usd'])}." if limits["usd"] else ".")
    )
    if found["changes"]:
        output.say(
            "Changed since the last freeze:" + "".join(f"\n  - {change}" for change in found["changes"]), "yellow"
        )
    return None
