"""`fleetable approve` answers agents' requests for rights."""

import getpass
import json
import time
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.journal import open_journal
from fleetable.cli.shared.options import Json, StudyPath
from fleetable.cli.shared.times import parse_duration
from fleetable.core.errors import InputError

if TYPE_CHECKING:
    pass

app = typer.Typer()


@app.command()
def approve(
    study: StudyPath,
    request: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Grant this request. Without it, list them.")
    ] = None,
    deny: Annotated[bool, typer.Option("--deny", help="Refuse the request.")] = False,
    revoke: Annotated[bool, typer.Option("--revoke", help="End a grant now.")] = False,
    duration: Annotated[str, typer.Option("--for", metavar="TIME", help="Such as 90s, 10m, 2h or 1d.")] = "1h",
    uses: Annotated[int, typer.Option(metavar="N", min=0, help="0 is any number.")] = 1,
    scope: Annotated[
        Literal["call", "agent", "study"] | None, typer.Option(help="By default the narrowest that fits.")
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who decides. By default your login.")] = None,
    as_json: Json = False,
) -> None:
    """List agents' requests for rights, and grant, deny or revoke them."""
    import msgspec

    from fleetable.access import grants
    from fleetable.access.audit import iso

    if (deny and revoke) or ((deny or revoke) and not request):
        raise InputError("Give a request's id with either --deny or --revoke.")
    with open_journal(study) as connection:
        if request and (deny or revoke):
            found = [grants.answer(connection, request, by or getpass.getuser(), "denied" if deny else "revoked")]
        elif request:
            terms = {"expires": time.time() + parse_duration(duration), "uses": uses or None, "scope": scope}
            found = [grants.answer(connection, request, by or getpass.getuser(), "granted", **terms)]
        else:
            found = [grant for grant in grants.read_grants(connection) if grant.status() in ("waiting", "granted")]
    listed = [
        msgspec.to_builtins(g)
        | {"state": g.status(), "used": len(g.used), "deadline": iso(g.deadline), "expires": iso(g.expires or None)}
        for g in found
    ]
    rows = [
        [
            g["id"],
            g["state"],
            g["agent"],
            g["tool"],
            json.dumps(g["arguments"]) if g["arguments"] else "any",
            g["reason"],
            g["expires"] or g["deadline"],
        ]
        for g in listed
    ]
    output.say_json(listed) if as_json else output.say_table(
        "", ["id", "state", "agent", "tool", "arguments", "reason", "until"], rows
    )
