"""Commands about rights: approve, audit, policy and proxy."""

import getpass
import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from fleetable.cli import output, waiting
from fleetable.cli.options import Json, StudyPath, server_token, settings_from_flags
from fleetable.core.errors import InputError

if TYPE_CHECKING:
    from sqlalchemy import Connection

app = typer.Typer()
policy = typer.Typer(no_args_is_help=True, help="Try a policy.")
app.add_typer(policy, name="policy")

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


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
    with _journal(study) as connection:
        if request and (deny or revoke):
            found = [grants.answer(connection, request, by or getpass.getuser(), "denied" if deny else "revoked")]
        elif request:
            terms = {"expires": time.time() + _seconds(duration), "uses": uses or None, "scope": scope}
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

    with _journal(study) as connection:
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
            records = list(audit.read_audit(connection, equal, _moment(since), _moment(until)))
        except (ValueError, LookupError, TypeError):
            raise InputError("a record can't be read. `audit --verify` finds it.", study) from None
    columns = ["time", "arm", "agent", "on_behalf_of", "tool", "decision", "authorized_by", "expires"]
    output.say_json(records) if as_json else output.say_table(
        "", columns, ([record.get(key) or "" for key in columns] for record in records)
    )


@policy.command()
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
    found = run_blocking(explain(source, arm, agent, tool, given, _moment(at) or time.time()))
    text = "{decision}: {effect} by {by}. {detail}".format(**found)
    text += f"\nThe tool is {'shown to' if found['shown'] else 'hidden from'} the agent."
    output.say_json(found) if as_json else output.say(f"{text}\ncontext.args: {json.dumps(found['args'])}")
    raise typer.Exit(0 if found["decision"] == "allow" else 1)


@app.command()
def proxy(
    policy: Annotated[str, typer.Option(metavar="POLICY", help="A .cedar file or a preset.")],
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="A server on stdio.")] = None,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="A server on streamable HTTP. It signs in by OAuth if asked to."),
    ] = None,
    header: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="For --url. ${VARIABLE} is filled in.")
    ] = None,
    env: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="For a command. ${VARIABLE} is filled in.")
    ] = None,
    agent: Annotated[str, typer.Option(metavar="NAME", help="The client's identity.")] = "outside",
    principal: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whom it acts for. By default your login.")
    ] = None,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="On 127.0.0.1. 0 picks a free one.")] = 8701,
    freeze: Annotated[bool, typer.Option("--freeze", help="Accept tools whose descriptions have changed.")] = False,
) -> None:
    """Stand in front of an MCP server: hold its credentials, and pass only what the policy allows."""
    from fleetable.access.identity import Identity
    from fleetable.access.policy import load_policy
    from fleetable.agent.tools.mcp import Server
    from fleetable.core.extras import require
    from fleetable.core.folder import Folder

    require("mcp", "mcp")
    from fleetable.servers.proxy.server import serve

    headers, variables = (
        {pair.partition("=")[0]: pair.partition("=")[2] for pair in pairs or ()} for pairs in (header, env)
    )
    upstream = settings_from_flags(Server, command=command, url=url, headers=headers, env=variables, oauth=bool(url))
    folder, (token, told) = Folder(Path.cwd()), server_token()
    identity = Identity(agent, principal or getpass.getuser(), load_policy(policy, folder))
    waiting.until_stopped(
        serve(
            upstream,
            identity,
            folder,
            port,
            token,
            lambda at: output.say(f"Serving MCP at {at}\n{told}"),
            accept=freeze,
        )
    )


@contextmanager
def _journal(path: Path) -> Iterator["Connection"]:
    from fleetable.journal.store import Store

    store = Store((path.parent if path.is_file() else path) / ".fleetable", create=False)
    try:
        if not store.exists:
            raise InputError("nothing has run here yet.", path)
        with store.connect() as connection:
            yield connection
    finally:
        store.close()


def _seconds(text: str) -> float:
    if not (found := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhd])", text.strip().lower())):
        raise InputError(f"`{text}` is no length of time. Write it as 90s, 10m, 2h or 1d.")
    return float(found[1]) * _UNITS[found[2]]


def _moment(text: str | None) -> Any:
    """A time with no zone is UTC."""
    if text is None or text[-1:] in _UNITS:
        return text and time.time() - _seconds(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"`{text}` is no time. Write it as 2026-03-01T09:30, or as an age such as 2h.") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
