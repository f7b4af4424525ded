"""A schedule is a study, its true scores, and the faults of each of a few runs. A seed decides all of it."""

import random
from dataclasses import dataclass

ARMS = ("control", "x")

# Fleets that start processes are drawn less often and with fewer items, since they take ten times as long.
QUICK_FLEETS = ("solo", "conversation", "vote", "best", "lead", "forum", "world", "funnel", "own")
SLOW_FLEETS = ("swarm", "harness", "command")
FLEETS = (*QUICK_FLEETS, *SLOW_FLEETS)
TAKE_TOOLS = ("solo", "conversation", "vote", "lead", "own")

_OF_A_MODEL = {
    "passing": ("500", "429", "400", "dropped", "empty", "max_tokens"),
    "lasting": ("401", "daily quota"),
}
KINDS = {
    "model": _OF_A_MODEL,
    "worker": _OF_A_MODEL,
    "referee": _OF_A_MODEL,
    "user": _OF_A_MODEL,
    "guard": _OF_A_MODEL,
    "judge": _OF_A_MODEL,
    "mcp": {"passing": ("503", "500", "429"), "lasting": ("401",)},
    "search": {"passing": ("500", "429", "dropped"), "lasting": ("403",)},
    "tool": {"passing": ("unavailable",), "lasting": ("lasting",)},
    "cart": {"passing": ("unavailable",), "lasting": ("lasting",)},
    "environment": {"passing": ("unavailable",), "lasting": ("lasting",)},
    "image": {"passing": ("dropped",), "lasting": ("lasting",)},
    "remote": {"passing": ("dropped",), "lasting": ("lasting",)},
    "disk": {"lasting": ("full",)},
    "runner": {"passing": ("missing",)},
}
"""How each dependency can fail. A referee is a fleet's own judge, arbiter or reviewer, and a cart a tool with memory."""

_FLEET_NEEDS = {
    "conversation": ["user"],
    "vote": ["worker"],
    "best": ["worker", "referee"],
    "lead": ["worker"],
    "forum": ["worker", "referee"],
    "world": ["worker"],
    "own": ["worker"],
    "swarm": ["referee", "disk"],
}


@dataclass(frozen=True)
class Fault:
    dependency: str
    kind: str
    after: int = 0
    """It begins after so many uses of the dependency by its arm."""
    uses: int = 10**6
    arm: str | None = None
    """None is both."""

    @property
    def is_lasting(self):
        return self.kind in KINDS[self.dependency].get("lasting", ())


@dataclass(frozen=True)
class Run:
    faults: tuple[Fault, ...] = ()
    kill_at: int | None = None
    """The process dies in place of this write to the journal."""
    cap: int | None = None
    retry: bool = False


@dataclass(frozen=True)
class Schedule:
    seed: int
    fleet: str
    tool: str | None
    has_guard: bool
    scorer: str
    concurrency: int
    truth: dict[str, list[int]]
    """The score of each arm on each item when nothing fails."""
    runs: tuple[Run, ...]


def draw(seed):
    chance = random.Random(seed)
    fleet = chance.choice(SLOW_FLEETS if chance.random() < 0.09 else QUICK_FLEETS)
    tool = None
    if fleet in TAKE_TOOLS:
        tools = {None: 2, "tool": 4, "cart": 5, "mcp": 5, "search": 4, "disk": 3}
        if fleet == "solo":
            tools["remote"] = 5
        (tool,) = chance.choices(list(tools), list(tools.values()))
    if tool == "cart" and seed % 2:  # The same cart, in a form that a resume can rebuild.
        tool = "environment"
    has_guard = tool in ("tool", "cart", "environment", "mcp") and chance.random() < 0.4
    (scorer,) = chance.choices(["regex", "judge", "runner"], [6, 3, 1])
    if fleet == "swarm":
        scorer = "runner"
    if tool == "remote" and scorer == "runner":
        scorer = "regex"
    is_slow = fleet in SLOW_FLEETS or tool == "remote"
    items = 2 if is_slow else chance.randint(3, 5)
    truth = {arm: [int(chance.random() < 0.65) for _ in range(items)] for arm in ARMS}

    dependencies = ["model", *_FLEET_NEEDS.get(fleet, ()), *filter(None, [tool])]
    dependencies += [name for name, is_used in {"image": tool == "remote", "guard": has_guard}.items() if is_used]
    dependencies += [scorer] if scorer in KINDS else []
    runs = tuple(_draw_run(chance, dependencies, items) for _ in range(chance.choice([1, 1, 2, 3])))
    return Schedule(seed, fleet, tool, has_guard, scorer, chance.choice([1, 4, 16]), truth, runs)


def _draw_run(chance, dependencies, items):
    faults = []
    for dependency in chance.choices(dependencies, k=chance.choice([0, 1, 1, 1, 2])):
        kinds = KINDS[dependency]
        meaning = "lasting" if "passing" not in kinds or ("lasting" in kinds and chance.random() < 0.2) else "passing"
        uses = chance.choice([1, 2, 4, 10**6, 10**6])
        arm = chance.choice([*ARMS, None])
        faults.append(Fault(dependency, chance.choice(kinds[meaning]), chance.randrange(items), uses, arm))
    ending = chance.choice(["kill", "cap", None, None] if faults else ["kill", "cap"])
    return Run(
        faults=tuple(faults),
        kill_at=chance.randint(3, 10 + 3 * items) if ending == "kill" else None,
        cap=int(2 ** chance.uniform(9, 13)) if ending == "cap" else None,
        retry=chance.random() < 0.3,
    )
