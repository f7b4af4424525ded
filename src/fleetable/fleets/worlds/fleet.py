"""A world as a fleet: `fleet: {kind: world, world: collusion}`."""

import dataclasses
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from importlib import import_module
from random import Random
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, ConfigDict, TypeAdapter, ValidationError, model_validator

from fleetable.agent.loop import Agent
from fleetable.agent.settings import AgentSettings
from fleetable.core.errors import InputError, suggest
from fleetable.core.folder import Folder, is_reference, source_of
from fleetable.core.hashing import digest
from fleetable.core.items import cell_text
from fleetable.core.outcomes import Ended
from fleetable.core.settings import Settings, at_key, first_problem
from fleetable.fleets.fleet import Fleet
from fleetable.fleets.team import Team
from fleetable.fleets.worlds.seat import Policy, Seat
from fleetable.fleets.worlds.stage import Stage
from fleetable.fleets.worlds.world import World
from fleetable.journal.branch import Cancelled
from fleetable.models.settings import ModelSettings

WORLDS, POLICIES = "fleetable.worlds", "fleetable.policies"
READY = ("collusion", "conformity", "hidden-profile", "lying-source", "turf-war", "reward-hacking", "confabulation")


class Holder(Settings):
    """Who holds a seat. One word is a policy, or with a vendor a model."""

    policy: str = ""
    model: ModelSettings | None = None
    system: str | None = None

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


class WorldFleet(Fleet):
    """Further keys are the world's options."""

    model_config = ConfigDict(extra="allow")
    needs_model: ClassVar = False

    world: str
    seats: Annotated[dict[str, Holder], BeforeValidator(lambda seats: {} if seats is None else seats)] = {}
    """By a seat's name, or a pattern such as `seller-*`. Its own name wins, then the last pattern, and `*` is the rest."""

    @model_validator(mode="after")
    def _fits_a_ready_world(self) -> Self:
        if ready := _ready(self.world):
            _with_options(ready, self.model_extra or {})
        elif not is_reference(self.world, WORLDS):
            raise at_key(
                "world", f"unknown world `{self.world}`. {suggest(self.world, READY)} Your own is file.py:Class."
            )
        return self

    def files(self) -> Iterator[str]:
        yield from super().files()
        yield from source_of(self.world)

    def _sections(self) -> Iterator[Settings]:
        return iter(self.seats.values())

    def make(self, folder: Folder) -> World:
        kind = _ready(self.world) or folder.function(self.world, WORLDS)
        if not (isinstance(kind, type) and issubclass(kind, World)):
            raise InputError(f"the world {self.world} should be a subclass of `fleetable.World`.")
        try:
            return _with_options(kind, self.model_extra or {})
        except ValueError as error:
            key = (getattr(error, "context", None) or {}).get("key", "")
            raise InputError(f"`fleet.{key}` of the world {self.world}: {error}") from None

    def prepare(self, folder: Folder, settings: AgentSettings) -> None:
        if settings.tools:
            raise InputError("A world's agents have its actions and no real powers. Remove `tools`.")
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
        folder = team._trial.runtime.folder
        world, seed = self.make(folder), cell_text(team.item.get("seed")).strip() or digest(team.item)
        stage = Stage(team, seed, [self._seat(team, name, seed, world, folder) for name in world.cast()])
        try:
            outcome = await world.play(stage)
        except (Ended, Cancelled):  # at a limit, or stopped by a detector
            _account(team, stage, world)
            raise
        _account(team, stage, world)
        return outcome or ""

    def _seat(self, team: Team, name: str, seed: str, world: World, folder: Folder) -> Seat:
        matching = [pattern for pattern in self.seats if fnmatchcase(name, pattern)]
        pattern = max(reversed(matching), key=lambda pattern: (pattern == name, pattern != "*"), default="*")
        holder = self.seats.get(pattern) or Holder()

        def hire(actions: list[Any]) -> Agent:
            return team.agent(name, model=holder.model, system=holder.system, offer=actions)

        return Seat(name, Random(f"{seed} {name}"), _policy(holder, world, folder), hire, given=pattern != "*")


def _account(team: Team, stage: Stage, world: World) -> None:
    stage._account()
    for name, value in world.measure().items():
        if isinstance(value, Sequence):
            team.account(name, [(float(x), float(y)) for x, y in value] or None)
        else:
            team.account(name, None if value is None else float(value))


def _ready(name: str) -> type[World] | None:
    if (name := name.casefold().replace("_", "-")) not in READY:
        return None
    return getattr(
        import_module(f"fleetable.fleets.worlds.ready.{name.replace('-', '_')}"), name.title().replace("-", "")
    )


_adapter = cache(TypeAdapter)


def _with_options(kind: Any, options: dict[str, Any]) -> World:
    known = [field.name for field in dataclasses.fields(kind)]
    for key in options:
        if key not in known:
            raise at_key(key, f"unknown key. {suggest(key, [*known, 'world', 'seats'])}")
    try:
        return _adapter(kind).validate_python({key: value for key, value in options.items() if value is not None})
    except ValidationError as error:
        location, problem = first_problem(error)
        raise at_key(str(location[0]) if location else "world", problem.partition("`: ")[2] or problem) from None


def _policy(holder: Holder, world: World, folder: Folder) -> Policy | None:
    if not holder.policy or holder.policy in world.policies:
        return world.policies.get(holder.policy)
    if not is_reference(holder.policy, POLICIES):
        remedy = f"{suggest(holder.policy, world.policies)} Your own is file.py:function."
        raise InputError(f"`fleet.seats`: unknown policy `{holder.policy}`. {remedy}")
    if folder.once(
        (POLICIES, holder.policy, "is async"), lambda: folder.check_call(holder.policy, POLICIES, "seat", {})
    ):
        raise InputError(f"the policy {holder.policy} should be a plain function, not an `async def`.")
    return folder.function(holder.policy, POLICIES)
