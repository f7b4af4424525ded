"""This page lists every place in an item's trials at which a search found its text."""

from typing import NamedTuple

import numpy as np

from fleetable.core.errors import InputError
from fleetable.servers.viewer.selection import Selection
from fleetable.servers.viewer.snippets import Snippet, snippet
from fleetable.servers.viewer.visit import Page, Visit, link

ROWS = 50


class Hit(NamedTuple):
    arm: str
    epoch: int
    agent: str
    step: str
    what: str
    snippet: Snippet
    address: str
    """The page at this address shows the whole text."""


class ItemHits:
    """These are the hits in those of an item's trials that meet the filters."""

    def __init__(self, visit: Visit, selection: Selection, row: int) -> None:
        self._index = visit.study.index
        self._text = visit.text("q")
        self._places: dict[str, tuple[str, int]] = {}
        for arm, cells in selection.matches.items() if self._text else ():
            for epoch in np.flatnonzero(cells[row]).tolist():
                self._places.setdefault(visit.snapshot.layout.trial(arm, row, epoch), (arm, epoch))
        self.count = self._index.count(list(self._places), self._text) if self._places else 0

    def read(self, count: int, start: int = 0) -> list[Hit]:
        hits = []
        for trial, agent, step, what, text in (
            self._index.hits(list(self._places), self._text, start, count) if self.count else ()
        ):
            address = link(f"/trial/{trial}/step" if step else f"/trial/{trial}", agent=agent, step=step, q=self._text)
            hits.append(Hit(*self._places[trial], agent, step, what, snippet(text, self._text), address))
        return hits


def page(visit: Visit) -> Page:
    layout, selection = visit.snapshot.layout, Selection(visit)
    id = visit.choice("id", layout.rows)
    if not (id and visit.text("q")):
        raise InputError("Name an item and a text, or search on the list of items.")
    found = ItemHits(visit, selection, layout.rows[id])
    part = visit.paged(range(found.count), ROWS)
    values = {"id": id, "selection": selection, "part": part, "hits": found.read(ROWS, part.start)}
    return Page("hits", values | {"pending": selection.is_behind})
