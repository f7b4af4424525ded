"""The public Python names, and the members that the docs describe, as a user's own code meets them."""

import inspect

import fleetable
from tests.released.cases import study
from tests.released.surface import entry

DOCUMENTED = {
    "Study": "load run arun compare trials reward freeze path",
    "Study.reward()": "dataset __call__",
    "Team": "task opening item epoch settings agent converse gather spawn first board share record check adopt draft"
    " spent account flag",
    "Team.board": "post news search entry send receive store load",
    "Team.board.entry()": "text",
    "Team.share()": "change read wait",
    "Team.spawn()": "cancel __await__",
    "Agent": "name ask item workspace",
    "Agent.workspace": "path prepare",
    "Message": "role content tool_calls",
    "Trial": "item target output outcome messages workspace",
    "Score": "value reason",
    "Ended": "outcome",
    "World": "policies cast play measure plot",
    "Stage": "seats random announce channel together in_order work",
    "Stage.channel()": "post",
    "Seat": "name facts random can tell script",
    "Move": "seat action arguments status result",
    "Backend": "settings folder root image writable workdir shell command populate start inherit close inner_path"
    " environment mounts run",
}
MADE_BY_USERS = ("Study", "Score", "Message", "Ended", "InputError", "Backend", "tool")

MET = {}
"""The objects that the user's code below was handed."""

USERS_CODE = """
from fleetable import World
from tests.released.surface.names import MET


async def fleet(team):
    agent = team.agent()
    task = team.spawn(agent.ask(team.task))
    MET.update({"Team": team, "Agent": agent, "Agent.workspace": agent.workspace, "Message": team.opening[0]})
    MET.update({"Team.board": team.board, "Team.share()": team.share("list", []), "Team.spawn()": task})
    MET["Team.board.entry()"] = await team.board.entry(await team.board.post("me", "note", "Hello."))
    return await task


def score(trial):
    MET["Trial"] = trial
    return 1


class Room(World):
    def cast(self):
        return ["ann"]

    async def play(self, stage):
        MET.update({"World": self, "Stage": stage, "Seat": stage.seats[0], "Stage.channel()": stage.channel("all")})
        return "Over."

    def measure(self):
        return {}
"""


def describe(place):
    found = {"fleetable": entry(fleetable.__all__)}
    for name in fleetable.__all__:
        public = getattr(fleetable, name)
        if inspect.isclass(public):
            bases = [base.__name__ for base in public.__mro__[1:]]
            kinds = [base for base in bases if base in (*fleetable.__all__, "Exception")]
            found[f"fleetable.{name}"] = entry(f"being a {kind}" for kind in kinds)
        if name in MADE_BY_USERS:
            found[f"fleetable.{name}()"] = _signature(public)
    for owner, thing in _meet(place).items():
        for member in DOCUMENTED[owner].split():
            try:
                static = inspect.getattr_static(thing, member)
            except AttributeError:
                if member not in getattr(thing, "__dataclass_fields__", ()):
                    continue
                static = None
            is_method = inspect.isfunction(static) or isinstance(static, classmethod | staticmethod)
            found[f"{owner}.{member}"] = _signature(getattr(thing, member)) if is_method else entry(["a value"])
    return found


def _meet(place):
    MET.clear()
    arms = {"world": {"fleet": {"kind": "world", "world": "own.py:Room"}}}
    place.write(study(1, arms, vary=["fleet"], fleet="own.py:fleet", scorers=["own.py:score"]) | {"own.py": USERS_CODE})
    place.server.script = lambda seen: "Done."
    loaded = fleetable.Study.load(place.root)
    loaded.run()
    made = {"Study": loaded, "Study.reward()": loaded.reward(), "Score": fleetable.Score(1)}
    made |= {"Ended": fleetable.Ended("refused"), "Move": fleetable.Move, "Backend": fleetable.Backend}
    return dict(sorted((MET | made).items()))


def _signature(function):
    offers = ["a result to await" if inspect.iscoroutinefunction(function) else "a plain result"]
    requires = list(getattr(function, "__abstractmethods__", ()))
    for position, parameter in enumerate(inspect.signature(function).parameters.values(), 1):
        if parameter.kind is parameter.VAR_POSITIONAL:
            offers.append(f"any number of arguments from position {position}")
        elif parameter.kind is parameter.VAR_KEYWORD:
            offers.append("any keywords")
        else:
            offers += _ways_to_give(parameter, position)
            if parameter.default is parameter.empty:
                requires.append(parameter.name if parameter.kind is parameter.KEYWORD_ONLY else f"argument {position}")
    return entry(offers, requires)


def _ways_to_give(parameter, position):
    if parameter.kind is parameter.POSITIONAL_ONLY:
        return [f"argument {position}"]
    ways = [f"{parameter.name}="]
    if parameter.kind is not parameter.KEYWORD_ONLY:
        ways += [f"argument {position}", f"{parameter.name} as argument {position}"]
    if isinstance(parameter.default, str | int | float):
        ways.append(f"{parameter.name} with the default {parameter.default!r}")
    return ways
