"""All long commands end in the same way when they are stopped or interrupted."""

from collections.abc import Coroutine
from typing import Any, TypeVar

import typer

from fleetable.cli.shared import output
from fleetable.core.errors import Stopped

T = TypeVar("T")


def work(job: Coroutine[Any, Any, T], as_json: bool = False) -> T:
    """Run something that the same command can resume."""
    from fleetable.core.tasks import run_blocking

    try:
        return run_blocking(job)
    except Stopped as stop:
        if as_json:
            output.say_json({"stopped": str(stop)})
        raise
    except KeyboardInterrupt:
        output.note("Interrupted. All finished calls are recorded, and the same command goes on.")
        raise typer.Exit(130) from None


def until_stopped(server: Coroutine[Any, Any, None]) -> None:
    """Run a server until Ctrl-C or SIGTERM."""
    from fleetable.core.tasks import run_blocking

    try:
        run_blocking(server)
    except KeyboardInterrupt:
        output.note("Stopped.")
