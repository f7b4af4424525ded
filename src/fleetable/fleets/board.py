"""The board, messages and artifacts that a fleet's agents share."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from fleetable.core.hashing import digest
from fleetable.core.similar import Index
from fleetable.fleets.shared import Shared, operation

SHOWN = 12
"""One look shows at most this many entries, however large the fleet."""


class Entry(Struct, frozen=True):
    number: int
    author: str
    kind: str
    text: str


class Posts:
    """The shared state behind the board."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.artifacts: dict[str, str] = {}
        self.inboxes: defaultdict[str, list[Entry]] = defaultdict(list)
        self._seen: defaultdict[str, int] = defaultdict(int)
        self._index = Index()

    @operation("post")
    def post(self, author: str, kind: str, text: str) -> int:
        entry = Entry(len(self.entries) + 1, author, kind, text)
        self.entries.append(entry)
        self._index.add(entry.number, f"{kind} {text}")
        return entry.number

    @operation("news")
    def news(self, reader: str, limit: int, kinds: list[str]) -> tuple[list[Entry], int]:
        start = self._seen[reader]
        self._seen[reader] = len(self.entries)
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
        taken = self.inboxes[reader][:limit]
        del self.inboxes[reader][:limit]
        return taken

    @operation("store")
    def store(self, text: str) -> str:
        reference = f"artifact-{digest(text)[:8]}"
        self.artifacts[reference] = text
        return reference

    @operation("load")
    def load(self, reference: str) -> str | None:
        return self.artifacts.get(reference)


class Board:
    """Posts for all, messages for one, and artifacts by reference. Each method is a step."""

    def __init__(self, posts: Shared[Posts]) -> None:
        self._posts = posts

    async def post(self, author: str, kind: str, text: str) -> int:
        """Add an entry, and return its number."""
        return await self._posts.change(Posts.post, author, kind, text)

    async def news(self, reader: str, limit: int = SHOWN, prefer: Sequence[str] = ()) -> tuple[list[Entry], int]:
        """Return the latest of what others posted since this reader last looked, and how many more there were."""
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
        """Keep a long text, and return a short reference to pass on in its place."""
        return await self._posts.change(Posts.store, text)

    async def load(self, reference: str) -> str | None:
        return await self._posts.read(Posts.load, reference)
