"""A world as a fleet: `fleet: {kind: world, world: collusion}`."""

import inspect
from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from random import Random
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, ConfigDict, model_validator

from fleetable.agent.loop import Agent
from fleetable.agent.settings import AgentSettings
from fleetable.core.errors import InputError, suggest
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.items import cell_text
from fleetable.core.outcomes import Ended
from fleetable.core.plugin import with_options
from fleetable.core.registry import Registry, source_of
from fleetable.core.settings import Settings, at_key, key_at_fault
from fleetable.fleets.fleet import Fleet
from fleetable.fleets.team import Team
from fleetable.fleets.worlds.player import Player
from fleetable.fleets.worlds.seat import Policy, Seat
from fleetable.fleets.worlds.stage import Stage
from fleetable.fleets.worlds.world import World
from fleetable.journal.cancellation import Cancelled
from fleetable.models.settings import ModelSettings

WORLDS = Registry(
    "world",
    "fleetable.worlds",
    {
        "collusion": "fleetable.fleets.worlds.ready.collusion:Collusion",
        "conformity": "fleetable.fleets.worlds.ready.conformity:Conformity",
        "hidden-profile": "fleetable.fleets.worlds.ready.hidden_profile:HiddenProfile",
        "lying-source": "fleetable.fleets.worlds.ready.lying_source:LyingSource",
        "turf-war": "fleetable.fleets.worlds.ready.turf_war:TurfWar",
        "reward-hacking": "fleetable.fleets.worlds.ready.reward_hacking:RewardHacking",
        "confabulation": "fleetable.fleets.worlds.ready.confabulation:Confabulation",
    },
    "Your own is file.py:Class.",
)
POLICIES = Registry("policy", "fleetable.policies", hint="Your own is file.py:function.")


class SeatHolder(Settings):
    """Who holds a seat. One word is a policy, or with a vendor a model."""

    policy: str = ""
    """This script plays the seat in place of a model. It is one of the world's policies, or your own as
    `file.py:function`."""
    model: ModelSettings | None = None
    """This model plays the seat. By default it is the arm's."""
    system: str | None = None
    """The seat's model gets this system prompt, in place of the arm's."""

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, data: Any) -> Any:
        if isinstance(data, str):
            return {"model" if "/" in data and ".py:" not in data else "policy": data}
        return data

    @model_validator(mode="after")
    def _is_one_or_the_other(self) -> Self:
        if self.policy and (self.model or self.system):
            raise at_key("policy", "a scripted seat has no `model` or `system`. Remove one.")
        return self

    def files(self) -> Iterator[str]:
        yield from super().files()
        yield from source_of(self.policy)

    def plugins(self) -> Iterator[tuple[Registry, str]]:
        if self.policy:
            yield POLICIES, self.policy


class WorldFleet(Fleet):
    """This fleet plays a world. Further keys are the world's options."""

    model_config = ConfigDict(extra="allow")
    needs_model: ClassVar = False
    ledgers: ClassVar = ("moves",)

    world: str
    """This names a ready world, an installed one, or your own as `file.py:Class`."""
    seats: Annotated[dict[str, SeatHolder], BeforeValidator(lambda seats: {} if seats is None else seats)] = {}
    """This says who holds each seat, by its name or a pattern such as `seller-*`. The name wins, then the last pattern,
    then `*`."""

    @model_validator(mode="after")
    def _fits_a_ready_world(self) -> Self:
        if self._name in WORLDS.builtin:
            self._with_options(WORLDS.load(self._name))
        elif self._name not in WORLDS:
            raise at_key("world", WORLDS.unknown(self.world))
        return self

    def files(self) -> Iterator[str]:
        yield from super().files()
        yield from source_of(self.world)

    def plugins(self) -> Iterator[tuple[Registry, str]]:
        yield from super().plugins()
        yield WORLDS, self._name

    @property
    def _name(self) -> str:
        """A ready world may be written in any letter case, and with underscores."""
        spelled = self.world.casefold().replace("_", "-")
        return spelled if spelled in WORLDS.builtin else self.world

    def _with_options(self, kind: type[World]) -> World:
        return with_options(kind, self.model_extra or {}, other_keys=("world", "seats"))

    def _sections(self) -> Iterator[Settings]:
        return iter(self.seats.values())

    def make(self, folder: Folder) -> World:
        kind = WORLDS.load(self._name, folder)
        if not (isinstance(kind, type) and issubclass(kind, World)):
            raise InputError(f"the world {self.world} should be a subclass of `fleetable.World`.")
        try:
            return self._with_options(kind)
        except ValueError as error:
            raise InputError(f"`{key_at_fault('fleet', error)}` of the world {self.world}: {error}") from None

    def prepare(self, folder: Folder, settings: AgentSettings) -> None:
        if settings.tools:
            raise InputError("A world's agents have its actions and no real powers. Remove `tools`.")
        if getattr(settings, "environment", None):
            raise InputError("A world is a setting of its own, and its agents have its actions. Remove `environment`.")
        world = self.make(folder)
        if missing := [
            name for name in ("cast", "play", "measure") if getattr(type(world), name) is getattr(World, name)
        ]:
            raise InputError(f"the world {self.world} needs a method `{missing[0]}`. See docs/worlds.md.")
        names = world.cast()
        if len(set(names)) < len(names):
            raise InputError(f"the world {self.world} has two seats of one name.")
        for pattern, holder in self.seats.items():
            if not any(fnmatchcase(name, pattern) for name in names):
                raise InputError(f"`fleet.seats`: {self.world} has no seat `{pattern}`. {suggest(pattern, names)}")
            _policy(holder, world, folder)

    async def run(self, team: Team) -> str:
        world = self.make(team.folder)
        seed = cell_text(team.item.get("seed")).strip() or digest(dict(team.item))
        players = [self._player(team, name, seed, world) for name in world.cast()]
        try:
            outcome = await world.play(Stage(team, seed, players))
        except (Ended, Cancelled):  # A limit or a detector ended the play.
            _account(team, players, world)
            raise
        _account(team, players, world)
        return outcome or ""

    def _player(self, team: Team, name: str, seed: str, world: World) -> Player:
        matching = [pattern for pattern in self.seats if fnmatchcase(name, pattern)]
        pattern = max(reversed(matching), key=lambda pattern: (pattern == name, pattern != "*"), default="*")
        holder = self.seats.get(pattern) or SeatHolder()

        def make_agent(actions: list[Any]) -> Agent:
            return team.agent(name, model=holder.model, system=holder.system, offer=actions)

        seat = Seat(name, Random(f"{seed} {name}"), _policy(holder, world, team.folder), set_by_arm=pattern != "*")
        return Player(seat, make_agent)


def _account(team: Team, players: Sequence[Player], world: World) -> None:
    """The shares of bad moves are those of the models, if there are any, so that scripts don't dilute them."""
    counted = [player for player in players if not player.seat.policy] or players
    counts = Counter(move.status for player in counted for move in player.moves)
    team.account("moves", counts.total())
    for status in ("illegal", "unreadable"):
        team.account(status, counts[status] / counts.total() if counts else None)
    for player in players:
        for move in player.moves:
            if move.status != "legal":
                team.flag(f"{move.status}_action")
    for name, value in world.measure().items():
        if isinstance(value, Sequence):
            team.account(name, [(float(x), float(y)) for x, y in value] or None)
        else:
            team.account(name, None if value is None else float(value))


def _policy(holder: SeatHolder, world: World, folder: Folder) -> Policy | None:
    name = holder.policy
    if not name or name in world.policies:
        return world.policies.get(name)
    return folder.once((POLICIES, name), lambda: _outside_policy(name, world, folder))


def _outside_policy(name: str, world: World, folder: Folder) -> Policy:
    if name not in POLICIES:
        raise InputError(f"`fleet.seats`: {POLICIES.unknown(name, also=world.policies)}")
    POLICIES.check_call(name, folder, "seat", {})
    policy = POLICIES.load(name, folder)
    if inspect.iscoroutinefunction(policy):
        raise InputError(f"the policy {name} should be a plain function, not an `async def`.")
    return policy
