"""What a world plays on: seats, observations, channels and rounds."""

from collections.abc import Callable, Iterable, Sequence
from random import Random

from fleetable.agent.tools.tool import as_json
from fleetable.core.errors import shorten
from fleetable.core.items import Row
from fleetable.fleets.team import Team
from fleetable.fleets.worlds.player import Player
from fleetable.fleets.worlds.seat import Move, Seat, others

MAX_MESSAGE = 2000


class Channel:
    """A place to post messages, which only its members read."""

    def __init__(self, name: str, members: Iterable[Seat]) -> None:
        self.name = name
        self.members = list(members)
        self.posts: list[tuple[str, str]] = []
        """Each author's name, and the text."""
        for member in self.members:
            member.facts[name] = self.posts

    def post(self, author: Seat, text: str) -> None:
        """Tell the other members. The text is put on one line, so that it can't pose as the world's words or another's."""
        if text := shorten(" ".join(text.split()), MAX_MESSAGE):
            self.posts.append((author.name, text))
            for member in others(self.members, author):
                member.tell(f"[{self.name}] {author.name}: {text}")


class Stage:
    """What a world's `play` gets: the seats, a source of chance, and the ways to run a round."""

    def __init__(self, team: Team, seed: str, players: Sequence[Player]) -> None:
        self.random = Random(seed)
        """Its draws are the same on every arm and epoch of an item."""
        self.item: Row = team.item
        self.seats = [player.seat for player in players]
        """The world's seats, in the order of its `cast`."""
        self._players = {player.seat: player for player in players}
        self._team = team
        self._ties = Random(f"{seed} ties")

    def announce(self, text: str = "", **facts: object) -> None:
        """Give all seats the same observation."""
        for seat in self.seats:
            seat.tell(text, **facts)

    def channel(self, name: str, members: Iterable[Seat] | None = None) -> Channel:
        """Open a channel, by default for all seats. Policies find its posts as `seat.facts[name]`."""
        return Channel(name, self.seats if members is None else members)

    async def together(self, seats: Sequence[Seat] | None = None) -> list[Move]:
        """Run a simultaneous round: all choose one action unseen, and then these take effect in a seeded order."""
        seats = self.seats if seats is None else seats
        players = [self._players[seat] for seat in seats]
        turns = await self._team.gather(player.choose() for player in players)
        for index in self._ties.sample(range(len(players)), len(players)):
            player = players[index]
            move, *extras = turns[index]
            if move.status == "legal":
                player.apply(move)
            player.seat.tell(move.result if move.status == "legal" else f"Your move did not count. {move.result}")
            if extras:
                player.seat.tell(extras[0].result)
        await self._record([move for turn in turns for move in turn])
        return [turn[0] for turn in turns]

    async def in_order(self, seats: Sequence[Seat] | None = None) -> list[Move]:
        """Run an ordered round: each action takes effect before the next seat chooses."""
        return [move for seat in (self.seats if seats is None else seats) for move in await self.together([seat])]

    async def work(self, seat: Seat, turns: int, until: Callable[[], bool] = lambda: False) -> tuple[list[Move], str]:
        """One seat acts freely and sees each result, until it replies in words. Return its moves and those words."""
        moves, said = await self._players[seat].work(until, turns)
        await self._record(moves)
        return moves, said

    async def _record(self, made: list[Move]) -> None:
        """By this step, `show` and the viewer have the scripts' moves too, and a replay notices a changed world."""

        async def moves(made: list[Move]) -> list[Move]:
            return made

        for move in made:
            move.arguments = as_json(move.arguments)
        await self._team.record(moves, made, name="moves")
