"""`fleetable proxy` guards an MCP server with a policy."""

import getpass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleetable.cli.shared import output, waiting
from fleetable.cli.shared.options import server_token, settings_from_flags

if TYPE_CHECKING:
    pass

app = typer.Typer()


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
    folder = Folder(Path.cwd())
    token = server_token()
    identity = Identity(agent, principal or getpass.getuser(), load_policy(policy, folder))
    waiting.until_stopped(
        serve(
            upstream,
            identity,
            folder,
            port,
            token.value,
            lambda at: output.say(f"Serving MCP at {at}\n{token.notice}"),
            accept=freeze,
        )
    )
