"""Scripted trials with one planted fault each, for `fork --find`.

A model walks a number of turns with the tool `note`. A turn that notes `slipped` is the fault: whoever has it in their
history reports it, and the trial then rarely succeeds. In the recorded trial it falls on the planted turn. In a
continuation it may fall on any turn by chance, and the last answer may be wrong by chance too.
"""

import hashlib
import random
import re
from dataclasses import dataclass

from tests.support.server import Say, call

FAULT = "slipped"
RECORDED_SEED = 1
"""The study's own seed. Each continuation has another."""
FLEETS = {"solo": "solo", "lead": "lead", "peers": "peers.py:peers"}
PEERS = """
async def peers(team):
    async def work(number):
        agent = team.agent(f"peer-{number}")
        return await agent.ask(f"{team.task} part={number}")

    reports = await team.gather(work(number) for number in (1, 2, 3))
    return await team.agent("editor", tools=[]).ask(f"{team.task} reports={reports}")
"""


@dataclass(frozen=True)
class Plant:
    """`turns` counts all agents' turns. `part` is the worker with the fault, or 0 for the one that answers."""

    fleet: str
    turns: int
    part: int
    turn: int
    good: float = 0.8
    """The chance of a right answer with no fault."""
    bad: float = 0.05
    slip: float = 0.002
    """The chance of a new fault at each turn of a continuation."""

    @classmethod
    def draw(cls, rng, fleet, turns, **chances):
        """Any turn but an agent's last, which is its answer, is as likely to hold the fault as any other."""
        lengths = cls(fleet, turns, 0, 0).lengths
        places = [(part, turn) for part, length in lengths.items() for turn in range(1, length)]
        return cls(fleet, turns, *rng.choice(places), **chances)

    @property
    def lengths(self):
        if self.fleet == "solo":
            return {0: self.turns}
        own = 4 if self.fleet == "lead" else 1
        return {0: own} | {part: (self.turns - own + 3 - part) // 3 for part in (1, 2, 3)}

    @property
    def decisive(self):
        names = {"solo": ("main", ""), "lead": ("lead", "lead/worker-{}"), "peers": ("editor", "peer-{}")}[self.fleet]
        return {"agent": names[1].format(self.part) if self.part else names[0], "turn": self.turn}

    def item(self, id):
        question = f"id={id} plant={self.fleet},{self.turns},{self.part},{self.turn},{self.good},{self.bad},{self.slip}"
        return {"id": id, "question": question, "answer": 1}


def script(seen):
    fleet, *numbers = re.search(r"plant=(\S+)", seen.task)[1].split(",")
    plant = Plant(fleet, *map(int, numbers[:3]), *map(float, numbers[3:]))
    part = int(found[1]) if (found := re.search(r"part=(\d)", seen.task)) else 0
    turn, seed = seen.turn + 1, seen.body["seed"]
    rng = random.Random(hashlib.sha256(f"{seen.task} {seed} {turn}".encode()).digest())
    is_recorded = seed == RECORDED_SEED
    has_fault = FAULT in str(seen.entries)
    if turn == plant.lengths[part]:
        if part:
            return FAULT if has_fault else "fine"
        return "1" if not is_recorded and rng.random() < (plant.bad if has_fault else plant.good) else "0"
    slips = (part, turn) == (plant.part, plant.turn) if is_recorded else rng.random() < plant.slip
    note = ("note", {"key": "k", "text": FAULT if slips else "fine"})
    if fleet == "lead" and (part, turn) == (0, 2):
        return Say(calls=[note, *(("delegate", {"objective": f"{seen.task} part={n}"}) for n in (1, 2, 3))])
    return call(note[0], **note[1])
