"""Reading a study's journal."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from sqlalchemy import Connection

from fleetable.journal.store import Store
from fleetable.study.spec.design import Design


@contextmanager
def reading(design: Design) -> Iterator[Connection]:
    """A view of the journal. A study that never ran reads as empty, and gets no folder for it."""
    with closing(Store(design.folder.state, create=False)) as store, store.connect() as connection:
        yield connection
