"""A study's `.env`."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fleetable.core.files import read_text

MAX_BYTES = 1_000_000


@contextmanager
def using_env_file(path: Path | None) -> Iterator[None]:
    """Add a file's variables to the environment for a while, so that one study's keys are not left for the next.

    Variables that are set already win. fleetable's own are skipped, since commands that open no runtime read them too.
    """
    if path is None or not path.is_file():
        yield
        return
    from dotenv import dotenv_values

    values = dotenv_values(stream=io.StringIO(read_text(path, MAX_BYTES)))
    added = {
        name: value
        for name, value in values.items()
        if value and name not in os.environ and not name.startswith("FLEETABLE_")
    }
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
