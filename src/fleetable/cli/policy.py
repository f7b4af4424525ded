"""`fleetable policy` tries a policy on one call."""

import json
import time
from pathlib import Path
from typing import Annotated

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.options import Json
from fleetable.cli.shared.times import parse_time
from fleetable.core.errors import InputError

app = typer.Typer(name="policy", no_args_is_help=True, help="Try a policy on one call.")


@app.command()
def explain(
    source: Annotated[
        Path, typer.Argument(metavar="POLICY", help="Try the policy of this study, .cedar file or preset.")
    ],
    tool: Annotated[str, typer.Argument(metavar="TOOL", help="Decide on a call of this tool.")],
    arguments: Annotated[str, typer.Argument(metavar="[JSON]", help="Give the call these arguments.")] = "{}",
    arm: Annotated[str, typer.Option(metavar="NAME", help="Use the policy of this arm of the study.")] = "control",
    agent: Annotated[str, typer.Option(metavar="NAME", help="Make the call as this agent.")] = "main",
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Decide as of this time, in ISO 8601. The default is now.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Say what a policy makes of one call, and by which rule. Exit 1 on a denial."""
    from fleetable.core.items import cell_value
    from fleetable.core.tasks import run_blocking
    from fleetable.study.spec.explain_policy import explain

    given = cell_value(arguments)
    if not isinstance(given, dict):
        raise InputError('The arguments should be a JSON object, as in \'{"path": "a.txt"}\'.')
    found = run_blocking(explain(source, arm, agent, tool, given, parse_time(at) or time.time()))
    text = "{decision}: {effect} by {by}. {detail}".format(**found)
    text += f"\nThe tool is {'shown to' if found['shown'] else 'hidden from'} the agent."
    if as_json:
        output.say_json(found)
    else:
        output.say(f"{text}\ncontext.args: {json.dumps(found['args'])}")
    raise typer.Exit(0 if found["decision"] == "allow" else 1)
