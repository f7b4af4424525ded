"""`fleetable policy` tries a policy on one call."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.options import Json
from fleetable.cli.shared.times import parse_time
from fleetable.core.errors import InputError

if TYPE_CHECKING:
    pass

app = typer.Typer(name="policy", no_args_is_help=True, help="Try a policy on one call.")


@app.command()
def explain(
    source: Annotated[Path, typer.Argument(metavar="POLICY", help="A study, a .cedar file or a preset.")],
    tool: Annotated[str, typer.Argument(metavar="TOOL")],
    arguments: Annotated[str, typer.Argument(metavar="[JSON]")] = "{}",
    arm: Annotated[str, typer.Option(metavar="NAME", help="With a study, whose policy is meant.")] = "control",
    agent: Annotated[str, typer.Option(metavar="NAME", help="Who makes the call.")] = "main",
    at: Annotated[str | None, typer.Option(metavar="TIME", help="ISO 8601. By default now.")] = None,
    as_json: Json = False,
) -> None:
    """Say what a policy makes of one call, and by which rule. Exit 1 on a denial."""
    from fleetable.core.items import cell_value
    from fleetable.core.tasks import run_blocking
    from fleetable.study.spec.explain_policy import explain

    if not isinstance(given := cell_value(arguments), dict):
        raise InputError('The arguments should be a JSON object, as in \'{"path": "a.txt"}\'.')
    found = run_blocking(explain(source, arm, agent, tool, given, parse_time(at) or time.time()))
    text = "{decision}: {effect} by {by}. {detail}".format(**found)
    text += f"\nThe tool is {'shown to' if found['shown'] else 'hidden from'} the agent."
    output.say_json(found) if as_json else output.say(f"{text}\ncontext.args: {json.dumps(found['args'])}")
    raise typer.Exit(0 if found["decision"] == "allow" else 1)
