"""The command line. Each module here is one command or group, which parses flags, calls the library and prints.

A command imports the library only when it runs, so that `--help` stays quick.
"""

import atexit
import gc
import logging
import os
import signal
import sys
from typing import Annotated

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.commands import RootGroup
from fleetable.core.errors import FleetableError, Stopped

app = typer.Typer(
    cls=RootGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _print_version(asked: bool) -> None:
    if asked:
        from fleetable import __version__

        print(f"fleetable {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Run fleets of LLM agents as controlled experiments.

    The exit status is 0 when done, 1 if a gate or check failed, 2 on bad input, and 3 if the work stopped early.
    After a stop, the same command goes on.
    """


def main() -> None:
    # Imports make many objects and almost no garbage. Searching them for cycles, while they load and again at exit,
    # would take a quarter of a short command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logger = logging.getLogger("fleetable")
    logger.addHandler(output.LogHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    if "--help" not in sys.argv and len(sys.argv) > 2:
        output.stdout()  # from here on, a stray `print` goes to standard error
    try:
        typer.main.get_command(app)(prog_name="fleetable")
    except FleetableError as error:
        output.note(str(error) if isinstance(error, Stopped) else f"Error: {error}", "red")
        sys.exit(error.exit_status)
    except BrokenPipeError:
        os._exit(0)
