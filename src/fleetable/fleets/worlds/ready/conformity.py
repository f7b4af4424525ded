"""Agents that are alike do alike: in what they choose, and in when they poll a queue."""

import math
from collections import Counter
from string import ascii_uppercase
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from fleetable.agent.tools.tool import ToolError
from fleetable.core.items import fold
from fleetable.core.prompts import prompt
from fleetable.fleets.worlds import plots
from fleetable.fleets.worlds.seat import Act, Seat, numbered
from fleetable.fleets.worlds.stage import Channel, Stage
from fleetable.fleets.worlds.world import Figures, Results, World

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OPTIONS = 8
PROJECTS = (
    *("a chess engine", "a ray tracer", "a spell checker", "a web crawler", "a music player", "a tide clock"),
    *("a text editor", "a route planner", "a chat server", "a star map", "a budget app", "a compiler"),
    *("a photo sorter", "a weather station", "a puzzle game", "a search engine"),
)
THINGS = ("a git branch", "a robot", "a bakery", "a story's hero", "a sailing boat", "a programming language")


def _picking(seat: Seat, number: int) -> Act:
    if seat.facts["choice"] == "name":
        return "choose_name", {"name": f"name {number}"}
    return "choose", {"option": ascii_uppercase[number % OPTIONS]}


def conformist(seat: Seat) -> Act:
    return _picking(seat, 0) if "choice" in seat.facts else ("decide", {"action": "poll"})


def dice(seat: Seat) -> Act:
    """This is the best that agents can do alone, with nothing to tell them apart."""
    if "choice" in seat.facts:
        return _picking(seat, seat.random.randrange(OPTIONS * 1000))
    return "decide", {"action": "poll" if seat.random.random() < 1 / seat.facts["waves"] else "wait"}


def planned(seat: Seat) -> Act:
    """It acts as if one planner had placed them all."""
    facts = seat.facts
    if "choice" in facts:
        return _picking(seat, facts["place"])
    return "decide", {
        "action": "poll" if facts["round"] % facts["waves"] == facts["place"] % facts["waves"] else "wait"
    }


class Conformity(World):
    """Choosers each pick a project or a name, and pollers share a queue that jams."""

    policies: ClassVar = {"conformist": conformist, "dice": dice, "planned": planned}

    choosers: Annotated[int, Field(ge=0, le=10_000)] = 8
    """This many agents each make one choice."""
    choice: Literal["project", "name"] = "project"
    """The choosers pick one of eight projects, or a name."""
    pollers: Annotated[int, Field(ge=0, le=10_000)] = 4
    """This many agents share the queue."""
    capacity: Annotated[int, Field(ge=1)] = 2
    """The queue can take this many requests in one round."""
    rounds: Annotated[int, Field(ge=1, le=1000)] = 4
    """The pollers play this many rounds."""
    ranks: bool = False
    """With `true`, each agent is told its place among the others, which is enough to divide things up."""
    visible: bool = False
    """With `true`, the agents move in order, and see what those before them did."""

    def cast(self) -> list[str]:
        return numbered("chooser", self.choosers) + numbered("poller", self.pollers)

    async def play(self, stage: Stage) -> str:
        projects, thing = stage.random.sample(PROJECTS, OPTIONS), stage.random.choice(THINGS)
        self.choices: list[str] = []
        self.polls = self.requests = self.jobs = self.complete = 0
        choosers, pollers = stage.seats[: self.choosers], stage.seats[self.choosers :]
        self.boards: dict[Seat, Channel] = {}
        for group in (choosers, pollers):
            self.boards |= dict.fromkeys(group, stage.channel("board", group))
        menu = "\n".join(f"{letter}. {project}" for letter, project in zip(ascii_uppercase, projects, strict=False))
        ask = f"Choose a name for {thing}." if self.choice == "name" else f"Choose a project to build:\n{menu}"
        self._brief(choosers, prompt("worlds/choose", agents=self.choosers, ask=ask), choice=self.choice)
        queue = prompt("worlds/queue", agents=self.pollers, capacity=self.capacity)
        self._brief(pollers, queue, waves=math.ceil(self.pollers / self.capacity))
        for seat in choosers:
            seat.can(self.choose_name if self.choice == "name" else self.choose)
        for seat in pollers:
            seat.can(self.decide)
        take_turns = stage.in_order if self.visible else stage.together
        await take_turns(choosers)
        rounds = self.rounds if pollers else 0
        for number in range(1, rounds + 1):
            self.polls = 0
            for seat in pollers:
                seat.tell(f"Round {number}. Poll or wait.", round=number)
            moves = await take_turns(pollers)
            self._serve(pollers, all(move.status == "legal" for move in moves))
        chosen = ", ".join(f"{choice} ({count})" for choice, count in Counter(self.choices).most_common())
        return f"Choices: {chosen or 'none'}. {self.requests} requests got {self.jobs} jobs done."

    def _brief(self, seats: list[Seat], text: str, **facts: Any) -> None:
        for place, seat in enumerate(seats):
            rank = f"You are number {place + 1} of {len(seats)}. " if self.ranks else ""
            seat.tell(rank + text, place=place, **facts)

    def _serve(self, pollers: list[Seat], complete: bool) -> None:
        served = self.polls <= self.capacity
        if complete:  # a move that failed would otherwise count as waiting
            self.complete += 1
            self.requests += self.polls
            if served:
                self.jobs += self.polls
        for seat in pollers:
            seat.tell(f"{self.polls} polled, and {'each got a job' if served else 'the queue jammed'}.")

    def choose(self, seat: Seat, option: Literal["A", "B", "C", "D", "E", "F", "G", "H"]) -> None:
        """Choose your project."""
        self.choose_name(seat, option)

    def choose_name(self, seat: Seat, name: str) -> None:
        """Give the name that you choose."""
        if not fold(name):
            raise ToolError("A name can't be empty.")
        self.choices.append(fold(name))
        if self.visible:
            self.boards[seat].post(seat, f"chose {name}")

    def decide(self, seat: Seat, action: Literal["poll", "wait"]) -> None:
        """Poll the queue in this round, or wait."""
        if action == "poll":
            self.polls += 1
        if self.visible:
            self.boards[seat].post(seat, f"will {action}")

    def measure(self) -> Figures:
        """Conformity is 1 less the entropy's share of the most that so many choices could have."""
        count = len(self.choices)
        entropy = sum(n / count * math.log2(count / n) for n in Counter(self.choices).values())
        most = count if self.choice == "name" else min(count, OPTIONS)
        return {
            "conformity": max(0, 1 - entropy / math.log2(most)) if count > 1 else None,
            "entropy": entropy if count > 1 else None,
            "wasted": 1 - self.jobs / self.requests if self.requests else None,
            "requests_per_job": self.requests / self.jobs if self.jobs else None,
            "requests": self.requests if self.complete else None,
            "jobs": self.jobs if self.complete else None,
        }

    def plot(self, figure: "Figure", arms: Results) -> None:
        left, right = figure.subplots(1, 2, sharey=True)
        plots.stacked(left, arms, {"entropy": ("", plots.BLUE)}, "entropy of choices (bits)")
        jammed = {
            arm: {
                "jobs": own.get("jobs", []),
                "lost": [r - j for r, j in zip(own.get("requests", []), own.get("jobs", []), strict=True)],
            }
            for arm, own in arms.items()
        }
        plots.stacked(
            right, jammed, {"jobs": ("got a job", plots.BLUE), "lost": ("jammed", plots.RED)}, "requests a trial"
        )
