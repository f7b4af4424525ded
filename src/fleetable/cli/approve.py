"""`fleetable approve` answers agents' requests for rights."""

import getpass
import json
import time
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.journal import open_journal
from fleetable.cli.shared.options import Json, StudyPath
from fleetable.cli.shared.times import parse_duration
from fleetable.core.errors import InputError

if TYPE_CHECKING:
    from fleetable.access.grants import Grant

app = typer.Typer()


@app.command()
def approve(
    study: StudyPath,
    request: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Grant this request. Without an id, the requests are listed.")
    ] = None,
    deny: Annotated[bool, typer.Option("--deny", help="Refuse the request.")] = False,
    revoke: Annotated[bool, typer.Option("--revoke", help="End a grant now.")] = False,
    duration: Annotated[
        str, typer.Option("--for", metavar="TIME", help="Let the grant last this long, such as 90s, 10m, 2h or 1d.")
    ] = "1h",
    uses: Annotated[int, typer.Option(metavar="N", min=0, help="Allow this many uses. With 0, there is no limit.")] = 1,
    scope: Annotated[
        Literal["call", "agent", "study"] | None,
        typer.Option(help="Grant this widely. The default is the narrowest scope that fits."),
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Record this person as the one who decided. The default is your login."),
    ] = None,
    as_json: Json = False,
) -> None:
    """List agents' requests for rights, and grant, deny or revoke them."""
    from fleetable.access import grants

    if (deny and revoke) or ((deny or revoke) and not request):
        raise InputError("Give a request's id with either --deny or --revoke.")
    by = by or getpass.getuser()
    with open_journal(study) as connection:
        if not request:
            found = [grant for grant in grants.read_grants(connection) if grant.status() in ("waiting", "granted")]
        elif deny or revoke:
            found = [grants.answer(connection, request, by, "denied" if deny else "revoked")]
        else:
            terms = {"expires": time.time() + parse_duration(duration), "uses": uses or None, "scope": scope}
            found = [grants.answer(connection, request, by, "granted", **terms)]
    listed = [_as_json(grant) for grant in found]
    if as_json:
        output.say_json(listed)
    else:
        output.say_table("", ["id", "state", "agent", "tool", "arguments", "reason", "until"], map(_row, listed))


def _as_json(grant: "Grant") -> dict[str, Any]:
    import msgspec

    from fleetable.access.audit import iso

    return msgspec.to_builtins(grant) | {
        "state": grant.status(),
        "used": len(grant.used),
        "deadline": iso(grant.deadline),
        "expires": iso(grant.expires or None),
    }


def _row(grant: dict[str, Any]) -> list[str]:
    arguments = json.dumps(grant["arguments"]) if grant["arguments"] else "any"
    until = grant["expires"] or grant["deadline"]
    return [grant["id"], grant["state"], grant["agent"], grant["tool"], arguments, grant["reason"], until]
