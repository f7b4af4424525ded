"""`fleetable audit` lists and verifies the audit log."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.journal import open_journal
from fleetable.cli.shared.options import Json, StudyPath
from fleetable.cli.shared.times import parse_time
from fleetable.core.errors import InputError

if TYPE_CHECKING:
    pass

app = typer.Typer()


@app.command()
def audit(
    study: StudyPath,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only what this agent did.")] = None,
    principal: Annotated[str | None, typer.Option(metavar="NAME", help="Only what was done for this person.")] = None,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only calls of this tool.")] = None,
    decision: Annotated[Literal["allow", "deny", "grant", "revoke"] | None, typer.Option(help="Only these.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="ISO 8601, or an age such as 2h.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Only before this time.")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Exit 1 if a record was altered or removed.")] = False,
    anchor: Annotated[
        str | None, typer.Option(metavar="HASH", help="A head from an earlier --verify, which must still be there.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show which agent did what, for whom, and on whose authority."""
    from fleetable.access import audit

    with open_journal(study) as connection:
        if verify or anchor:
            found = audit.verify(connection, anchor)
            text = (
                f"{found['records']:,} records are whole. Head: {found['head']}"
                if found["ok"]
                else f"The audit is not whole: {found['problem']}."
            )
            output.say_json(found) if as_json else output.say(text)
            raise typer.Exit(0 if found["ok"] else 1)
        try:
            equal = {"agent": agent, "on_behalf_of": principal, "tool": tool, "decision": decision}
            records = list(audit.read_audit(connection, equal, parse_time(since), parse_time(until)))
        except (ValueError, LookupError, TypeError):
            raise InputError("a record can't be read. `audit --verify` finds it.", study) from None
    columns = ["time", "arm", "agent", "on_behalf_of", "tool", "decision", "authorized_by", "expires"]
    output.say_json(records) if as_json else output.say_table(
        "", columns, ([record.get(key) or "" for key in columns] for record in records)
    )
