"""`fleetable proxy` guards an MCP server with a policy."""

import getpass
from pathlib import Path
from typing import Annotated

import typer

from fleetable.cli.shared import output, waiting
from fleetable.cli.shared.options import Port, server_token, settings_from_flags
from fleetable.core.setting_names import Flag

app = typer.Typer()


@app.command()
def proxy(
    policy: Annotated[str, typer.Option(metavar="POLICY", help="Enforce this .cedar file or preset.")],
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND...]", help="Start the server with this command, and reach it on stdio."),
    ] = None,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="Reach the server at this URL, and sign in by OAuth if it asks."),
    ] = None,
    header: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Send this header to the --url. ${VARIABLE} is filled in."),
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Set this variable for the command. ${VARIABLE} is filled in."),
    ] = None,
    agent: Annotated[str, typer.Option(metavar="NAME", help="Treat the client as the agent of this name.")] = "outside",
    principal: Annotated[
        str | None, typer.Option(metavar="NAME", help="Let the client act for this person. The default is your login.")
    ] = None,
    port: Port = 8701,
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

    flags = {"headers": Flag("--header"), "command": Flag("The command")}
    upstream = settings_from_flags(
        Server, flags, command=command, url=url, headers=_pairs(header), env=_pairs(env), oauth=bool(url)
    )
    folder = Folder(Path.cwd())
    token = server_token()
    identity = Identity(agent, principal or getpass.getuser(), load_policy(policy, folder))

    def ready(address: str) -> None:
        output.say(f"Serving MCP at {address}\n{token.notice}")

    waiting.until_stopped(serve(upstream, identity, folder, port, token.value, ready, accept=freeze))


def _pairs(given: list[str] | None) -> dict[str, str]:
    parts = (pair.partition("=") for pair in given or ())
    return {name: value for name, _, value in parts}
