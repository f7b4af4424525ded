"""A run's progress is a live line on a terminal, and a plain line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

from fleetable.cli.shared import output
from fleetable.report.progress import describe_progress
from fleetable.study.run.runner import Progress

LOG_SECONDS = 15


@contextmanager
def showing_progress() -> Iterator[Callable[[Progress], None]]:
    console = output.console(errors=True)
    started = logged = 0.0
    line = ""
    columns = BarColumn(bar_width=20), TextColumn("{task.description}", markup=False)
    with Bar(*columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False) as bar:
        task = bar.add_task("Starting", total=None)

        def watch(progress: Progress) -> None:
            nonlocal started, logged, line
            if not progress.total:
                return
            now = time.monotonic()
            started = started or now
            logged = logged or now
            line = describe_progress(progress, now - started)
            bar.update(task, total=progress.total, completed=progress.done, description=line)
            if not console.is_terminal and now - logged > LOG_SECONDS:
                logged = now
                output.note(line)

        try:
            yield watch
        finally:
            bar.stop()
            if line:
                output.note(line)
