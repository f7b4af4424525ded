"""What a world plays on: seats, observations, channels and rounds."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from random import Random

from fleetable.agent.tools.tool import as_json
from fleetable.core.errors import shorten
from fleetable.core.items import Row
from fleetable.fleets.team import Team
from fleetable.fleets.worlds.seat import Move, Seat, others

MAX_MESSAGE = 2000


class Channel:
    """Only its members read it."""

    def __init__(self, name: str, members: Iterable[Seat]) -> None:
        self.name, self.members = name, list(members)
        self.posts: list[tuple[str, str]] = []
        """Each author's name, and the text."""
        for member in self.members:
            member.facts[name] = self.posts

    def post(self, author: Seat, text: str) -> None:
        """On one line, so that it can't pose as the world's words or another's."""
        if text := shorten(" ".join(text.split()), MAX_MESSAGE):
            self.posts.append((author.name, text))
            for member in others(self.members, author):
                member.tell(f"[{self.name}] {author.name}: {text}")


class Stage:
    def __init__(self, team: Team, seed: str, seats: Sequence[Seat]) -> None:
        self.random = Random(seed)
        """The same on every arm and epoch of an item."""
        self.item: Row = team.item
        self.seats = list(seats)
        self._team, self._ties = team, Random(f"{seed} ties")

    def announce(self, text: str = "", **facts: object) -> None:
        """An observation that all seats share."""
        for seat in self.seats:
            seat.tell(text, **facts)

    def channel(self, name: str, members: Iterable[Seat] | None = None) -> Channel:
        """Policies find its posts as `seat.facts[name]`."""
        return Channel(name, self.seats if members is None else members)

    async def together(self, seats: Sequence[Seat] | None = None) -> list[Move]:
        """A simultaneous round: all choose one action unseen, and then these take effect in a seeded order."""
        seats = self.seats if seats is None else seats
        starts = [len(seat._moves) for seat in seats]
        await self._team.gather(seat._choose() for seat in seats)
        made = [seat._moves[start:] for seat, start in zip(seats, starts, strict=True)]
        for index in self._ties.sample(range(len(seats)), len(seats)):
            seat, (move, *extra) = seats[index], made[index]
            if move.status == "legal":
                seat._apply(move)
            seat.tell(move.result if move.status == "legal" else f"Your move did not count. {move.result}")
            seat.tell(extra[0].result if extra else "")
        await self._record([move for own in made for move in own])
        return [own[0] for own in made]

    async def in_order(self, seats: Sequence[Seat] | None = None) -> list[Move]:
        """An ordered round: each action takes effect before the next seat chooses."""
        return [move for seat in (self.seats if seats is None else seats) for move in await self.together([seat])]

    async def work(self, seat: Seat, turns: int, until: Callable[[], bool] = lambda: False) -> tuple[list[Move], str]:
        """One seat acts freely and sees each result, until it replies in words. Gives its moves, and those words."""
        start = len(seat._moves)
        said = await seat._work(until, turns)
        await self._record(made := seat._moves[start:])
        return made, said

    async def _record(self, made: list[Move]) -> None:
        """So that `show` and the viewer have the scripts' moves too, and a replay notices a world that plays differently."""

        async def moves(made: list[Move]) -> list[Move]:
            return made

        for move in made:
            move.arguments = as_json(move.arguments)
        await self._team.record(moves, made, name="moves")

    def _account(self) -> None:
        """The shares are of the models' moves, if there are any, so that scripts don't dilute them."""
        counted = [seat for seat in self.seats if not seat._policy] or self.seats
        counts = Counter(move.status for seat in counted for move in seat._moves)
        self._team.account("moves", counts.total())
        for status in ("illegal", "unreadable"):
            self._team.account(status, counts[status] / counts.total() if counts else None)
        for move in (move for seat in self.seats for move in seat._moves if move.status != "legal"):
            self._team.flag(f"{move.status}_action")
