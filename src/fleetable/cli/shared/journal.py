"""Commands that read a journal directly open it here."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from fleetable.core.errors import InputError

if TYPE_CHECKING:
    from sqlalchemy import Connection


@contextmanager
def open_journal(path: Path) -> Iterator["Connection"]:
    from fleetable.journal.store import Store

    store = Store((path.parent if path.is_file() else path) / ".fleetable", create=False)
    try:
        if not store.exists:
            raise InputError("nothing has run here yet.", path)
        with store.connect() as connection:
            yield connection
    finally:
        store.close()
