"""`fleetable audit` lists and verifies the audit log."""

from typing import Annotated, Literal

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.journal import open_journal
from fleetable.cli.shared.options import Json, StudyPath
from fleetable.cli.shared.times import parse_time
from fleetable.core.errors import InputError

app = typer.Typer()


@app.command()
def audit(
    study: StudyPath,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Show only what this agent did.")] = None,
    principal: Annotated[
        str | None, typer.Option(metavar="NAME", help="Show only what was done for this person.")
    ] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Show only calls of this tool.")] = None,
    decision: Annotated[
        Literal["allow", "deny", "grant", "revoke"] | None, typer.Option(help="Show only decisions of this kind.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Start at this time, in ISO 8601 or as an age such as 2h.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Show only records from before this time.")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Exit 1 if a record was altered or removed.")] = False,
    anchor: Annotated[
        str | None, typer.Option(metavar="HASH", help="Check that this head from an earlier --verify is still there.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show which agent did what, for whom, and on whose authority."""
    from fleetable.access import audit

    with open_journal(study) as connection:
        if verify or anchor:
            found = audit.verify(connection, anchor)
            if as_json:
                output.say_json(found)
            elif found["ok"]:
                output.say(f"{found['records']:,} records are whole. Head: {found['head']}")
            else:
                output.say(f"The audit is not whole: {found['problem']}.")
            raise typer.Exit(0 if found["ok"] else 1)
        try:
            equal = {"agent": agent, "on_behalf_of": principal, "tool": tool, "decision": decision}
            records = list(audit.read_audit(connection, equal, parse_time(since), parse_time(until)))
        except (ValueError, LookupError, TypeError):
            raise InputError("a record can't be read. `audit --verify` finds it.", study) from None
    columns = ["time", "arm", "agent", "on_behalf_of", "tool", "decision", "authorized_by", "expires"]
    if as_json:
        output.say_json(records)
    else:
        output.say_table("", columns, ([record.get(key) or "" for key in columns] for record in records))
