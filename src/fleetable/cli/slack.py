"""`fleetable slack` runs the coworker in Slack."""

from pathlib import Path
from typing import Annotated

import typer

from fleetable.cli.shared import output, waiting
from fleetable.cli.shared.jobs import Report, Show, say_jobs
from fleetable.cli.shared.options import (
    Json,
)
from fleetable.core.extras import require

app = typer.Typer()


@app.command()
def slack(
    config: Annotated[
        Path, typer.Argument(metavar="[CONFIG]", help="Read this coworker.yaml, or the one in this folder.")
    ] = Path(),
    port: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            max=65535,
            help="Take the Events API on this port of 127.0.0.1, in place of Socket Mode.",
        ),
    ] = None,
    api_url: Annotated[
        str | None, typer.Option(metavar="URL", envvar="SLACK_API_URL", help="Reach Slack's Web API at this address.")
    ] = None,
    manifest: Annotated[bool, typer.Option("--manifest", help="Print the app's manifest.")] = False,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="Put this public address of the Events API in the --manifest."),
    ] = None,
    report: Report = False,
    show: Show = None,
    as_json: Json = False,
) -> None:
    """Work in Slack: take a thread as a task, change code, research, and run arms."""
    from fleetable.servers.slack.config import Config, app_manifest

    if manifest:
        exists = config.is_file() or (config / "coworker.yaml").exists()
        output.say_json(app_manifest(url, private=exists and Config(config).serves_private))
        return
    settings = Config(config)
    if report or show:
        say_jobs([settings.folder(channel).state for channel in settings.channels_seen()], show, as_json)
        return
    require("slack_bolt", "slack")
    from fleetable.servers.slack.app import serve

    waiting.until_stopped(serve(settings, port, api_url, output.say))
