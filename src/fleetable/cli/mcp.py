"""`fleetable mcp` serves a study to coding agents."""

import os
from typing import Annotated

import typer

from fleetable.cli.shared import output, waiting
from fleetable.cli.shared.options import (
    StudyPath,
    server_token,
)
from fleetable.core.extras import require

app = typer.Typer()


@app.command()
def mcp(
    study: StudyPath,
    port: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            max=65535,
            help="Serve HTTP on this port of 127.0.0.1, not stdio. With 0, any free port is used.",
        ),
    ] = None,
) -> None:
    """Let coding agents read a study, add arms and run them, as an MCP server."""
    require("mcp", "mcp")
    from fleetable.servers.mcp.server import study_server
    from fleetable.servers.proxy.http import serve_http

    server = study_server(study)
    if port is None:
        os.dup2(output.stdout().fileno(), 1)  # the SDK takes it from there, and keeps stray prints off it too
        waiting.until_stopped(server.run_stdio_async())
        return
    token = server_token()
    waiting.until_stopped(
        serve_http(server, port, token.value, lambda at: output.say(f"Serving MCP at {at}\n{token.notice}"))
    )
