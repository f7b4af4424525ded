"""`fleetable fork` continues a recorded trial from one of its turns."""

from typing import TYPE_CHECKING, Annotated

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.flag_names import flags_for
from fleetable.cli.shared.options import Json, ScorerName, StudyPath
from fleetable.core.setting_names import Flag, named_by_flags

if TYPE_CHECKING:
    from fleetable.apps.forks.results import ForkResult

app = typer.Typer()

FLAGS = {
    **flags_for("epoch", "agent", "turn", "find", "message", "result", "call", "with_arm", "scorer", "success"),
    "n": Flag("-n"),
}


@app.command()
def fork(
    study: StudyPath,
    arm: Annotated[str, typer.Argument(metavar="ARM", help="Fork a trial of this arm.")],
    item: Annotated[
        str, typer.Argument(metavar="ITEM", help="Fork the item with this id, or whose id starts like this.")
    ],
    epoch: Annotated[int, typer.Option(metavar="N", help="Fork this epoch. The first is 0.")] = 0,
    turn: Annotated[
        int | None, typer.Option(metavar="N", help="Go on from just before this turn of the agent. The first is 1.")
    ] = None,
    agent: Annotated[
        str, typer.Option(metavar="NAME", help="Count this agent's turns. The default is the main agent or the lead.")
    ] = "",
    message: Annotated[str, typer.Option(metavar="TEXT", help="Tell the agent this before the turn.")] = "",
    result: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Show the agent this in place of its latest tool result.")
    ] = None,
    call: Annotated[
        int | None, typer.Option(metavar="N", help="Choose the call for --result, if there were several.")
    ] = None,
    with_arm: Annotated[str, typer.Option(metavar="ARM", help="Go on with the settings of this arm.")] = "",
    find: Annotated[bool, typer.Option("--find", help="Search a failed trial for its decisive turn.")] = False,
    success: Annotated[
        float | None,
        typer.Option(metavar="SCORE", help="Count this score or a better one as a success in --find."),
    ] = None,
    n: Annotated[
        int | None, typer.Option("-n", metavar="N", help="Run this many continuations on each side. The default is 12.")
    ] = None,
    scorer: ScorerName = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Estimate the cost, and run nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Continue a trial from one turn, with or without a change, or find the turn that made it fail."""
    from fleetable.apps.forks.load import load_fork
    from fleetable.apps.forks.request import ForkRequest
    from fleetable.cli.shared.progress import showing_progress
    from fleetable.core.settings import validated
    from fleetable.core.tasks import run_blocking

    trial = {"arm": arm, "item": item, "epoch": epoch, "agent": agent, "turn": turn}
    change = {"message": message, "result": result, "call": call, "with_arm": with_arm}
    method = {"find": find, "success": success, "n": n, "scorer": scorer}
    with named_by_flags(FLAGS):
        planned = load_fork(study, validated(ForkRequest, trial | change | method))
        estimate = planned.estimate()
        if dry_run:
            if as_json:
                output.say_json(estimate)
            else:
                output.say(estimate.summary)
            return
        output.note(estimate.summary)
        with showing_progress() as watch:
            found = run_blocking(planned.run(watch))
    if as_json:
        output.say_json(found)
    else:
        _say(found)


def _say(found: "ForkResult") -> None:
    from fleetable.apps.forks import wording

    if found.tried:
        output.say_table("", *wording.table_of_turns(found.tried))
    output.say(found.summary, "bold")
    if found.tested and found.decisive:
        output.say(f"That turn is step {found.tested.step} in `fleetable show`: {found.tested.reply}")
    output.say(f"In all: {wording.cost(found.paid)}.")
    for warning in found.warnings:
        output.say(f"Warning: {warning}", "yellow")
