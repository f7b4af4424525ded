"""`fleetable mcp` serves a study to coding agents."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from fleetable.cli.shared import output, waiting
from fleetable.cli.shared.options import (
    StudyPath,
    server_token,
)
from fleetable.core.extras import require

if TYPE_CHECKING:
    pass

app = typer.Typer()


@app.command()
def mcp(
    study: StudyPath,
    port: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=65535, help="Serve HTTP on 127.0.0.1, not stdio. 0 picks a free one."),
    ] = None,
) -> None:
    """Let coding agents read a study, add arms and run them, as an MCP server."""
    require("mcp", "mcp")
    from fleetable.servers.mcp.server import study_server
    from fleetable.servers.proxy.http import serve_http

    server = study_server(study)
    if port is None:
        os.dup2(output.stdout().fileno(), 1)  # the SDK takes it from there, and keeps stray prints off it too
        return waiting.until_stopped(server.run_stdio_async())
    token = server_token()
    return waiting.until_stopped(
        serve_http(server, port, token.value, lambda at: output.say(f"Serving MCP at {at}\n{token.notice}"))
    )
