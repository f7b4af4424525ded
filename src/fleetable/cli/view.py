"""`fleetable view` opens a study in the browser."""

import gc
import sys
import threading
from typing import Annotated
from urllib.parse import urlencode

import typer

from fleetable.cli.shared import output, waiting
from fleetable.cli.shared.options import Json, Port, StudyPath, server_token

app = typer.Typer()


@app.command()
def view(
    study: StudyPath,
    port: Port = 8710,
    browser: Annotated[
        bool | None,
        typer.Option("--open/--no-open", help="Open a browser. By default, one opens only from a terminal."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Open a study in the browser, live while it runs."""
    import webbrowser

    from fleetable.servers.viewer.server import serve

    token = server_token()
    shown = token.value if token.is_generated else None

    def ready(url: str) -> None:
        gc.freeze()  # or a page that makes many objects would wait while all of the study's are looked over
        link = f"{url}/?{urlencode({'token': token.value})}"
        if as_json:
            output.say_json({"url": url, "token": shown})
        else:
            output.say(f"Viewing {study} at {link if shown else url}\n{token.notice}")
        if browser or (browser is None and output.stdout().isatty()):
            threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()

    sys.setswitchinterval(0.0005)  # or each row of a page would wait 5 ms for the thread that reads the study again
    gc.set_threshold(50_000)
    waiting.until_stopped(serve(study, port, token.value, ready))
