"""The board, messages and artifacts that a fleet's agents share."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from fleetable.core.hashing import digest
from fleetable.core.similar import Index
from fleetable.fleets.shared import operation

if TYPE_CHECKING:
    from fleetable.fleets.team import Team

SHOWN = 12
"""Entries in one look, however large the fleet."""


class Entry(Struct, frozen=True):
    number: int
    author: str
    kind: str
    text: str


class Posts:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.artifacts: dict[str, str] = {}
        self.inboxes: defaultdict[str, list[Entry]] = defaultdict(list)
        self._seen: defaultdict[str, int] = defaultdict(int)
        self._index = Index()

    @operation("post")
    def post(self, author: str, kind: str, text: str) -> int:
        self.entries.append(entry := Entry(len(self.entries) + 1, author, kind, text))
        self._index.add(entry.number, f"{kind} {text}")
        return entry.number

    @operation("news")
    def news(self, reader: str, limit: int, kinds: list[str]) -> tuple[list[Entry], int]:
        start, self._seen[reader] = self._seen[reader], len(self.entries)
        new = [entry for entry in self.entries[start:] if entry.author != reader]
        newest = sorted(new, key=lambda entry: (entry.kind not in kinds, -entry.number))[:limit]
        return sorted(newest, key=lambda entry: entry.number), len(new) - len(newest)

    @operation("search")
    def search(self, query: str, limit: int) -> list[Entry]:
        return [self.entries[number - 1] for number, _ in self._index.nearest(query, limit)]

    @operation("entry")
    def entry(self, number: int) -> Entry | None:
        return self.entries[number - 1] if 0 < number <= len(self.entries) else None

    @operation("send")
    def send(self, author: str, to: str, text: str) -> None:
        self.inboxes[to].append(Entry(0, author, "message", text))

    @operation("receive")
    def receive(self, reader: str, limit: int) -> list[Entry]:
        taken, self.inboxes[reader] = self.inboxes[reader][:limit], self.inboxes[reader][limit:]
        return taken

    @operation("store")
    def store(self, text: str) -> str:
        self.artifacts[reference := f"artifact-{digest(text)[:8]}"] = text
        return reference

    @operation("load")
    def load(self, reference: str) -> str | None:
        return self.artifacts.get(reference)


class Board:
    def __init__(self, team: "Team") -> None:
        self._posts = team.share("board", Posts())

    async def post(self, author: str, kind: str, text: str) -> int:
        """Gives the entry's number."""
        return await self._posts.change(Posts.post, author, kind, text)

    async def news(self, reader: str, limit: int = SHOWN, prefer: Sequence[str] = ()) -> tuple[list[Entry], int]:
        """The latest of what others posted since this reader last looked, and how many more there were."""
        return await self._posts.change(Posts.news, reader, limit, list(prefer))

    async def search(self, query: str, limit: int = SHOWN) -> list[Entry]:
        return await self._posts.read(Posts.search, query, limit)

    async def entry(self, number: int) -> Entry | None:
        return await self._posts.read(Posts.entry, number)

    async def send(self, author: str, to: str, text: str) -> None:
        await self._posts.change(Posts.send, author, to, text)

    async def receive(self, reader: str, limit: int = SHOWN) -> list[Entry]:
        """Take the oldest of this reader's messages."""
        return await self._posts.change(Posts.receive, reader, limit)

    async def store(self, text: str) -> str:
        """Keep a long text, and give a short reference to pass on in its place."""
        return await self._posts.change(Posts.store, text)

    async def load(self, reference: str) -> str | None:
        return await self._posts.read(Posts.load, reference)
