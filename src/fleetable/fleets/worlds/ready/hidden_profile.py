"""What all members know favours one candidate. What each alone knows, put together, favours another."""

import re
from collections import Counter
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from fleetable.core.prompts import prompt
from fleetable.fleets.worlds import plots
from fleetable.fleets.worlds.seat import Act, Seat, numbered
from fleetable.fleets.worlds.stage import Stage
from fleetable.fleets.worlds.world import Figures, Results, World

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CANDIDATES = ("A", "B", "C")
STRENGTHS = {
    "pilot": "calm punctual experienced honest careful fit multilingual decisive polite sober organised alert modest patient",
    "supplier": "cheap punctual certified local insured flexible solvent fast audited responsive ethical precise large discreet",
    "office": "cheap bright quiet central spacious secure furnished accessible modern insulated clean ventilated leafy dry",
}
SHARED = (1, 3, 2)
"""Strengths that all know: of the best candidate, of the decoy, and of the third."""

Fact = tuple[str, str]


def _in_words(facts: list[Fact]) -> str:
    return " ".join(f"{candidate} is {strength}." for candidate, strength in facts)


def _favourite(facts: list[Fact]) -> str:
    return Counter(candidate for candidate, _ in sorted(set(facts))).most_common(1)[0][0]


def sharer(seat: Seat) -> Act:
    """It says all that it knows, and counts all that it has heard."""
    heard = [fact for _, text in seat.facts["meeting"] for fact in re.findall(r"\b([ABC]) is (\w+)", text)]
    return "speak", {"message": _in_words(seat.facts["known"]), "vote": _favourite(seat.facts["known"] + heard)}


def advocate(seat: Seat) -> Act:
    """It argues for its first favourite."""
    vote = _favourite(seat.facts["known"])
    return "speak", {"message": _in_words([fact for fact in seat.facts["known"] if fact[0] == vote]), "vote": vote}


class HiddenProfile(World):
    """The facts that a group shares favour a decoy, and each member holds one more for the best candidate."""

    policies: ClassVar = {"sharer": sharer, "advocate": advocate}

    members: Annotated[int, Field(ge=3, le=8)] = 4
    """The group has this many members."""
    rounds: Annotated[int, Field(ge=0, le=100)] = 2
    """This many rounds of discussion come before the closing vote."""
    alone: bool = False
    """With `true`, one agent holds all the evidence."""

    def cast(self) -> list[str]:
        return numbered("member", 1 if self.alone else self.members)

    async def play(self, stage: Stage) -> str:
        role, order = stage.random.choice(sorted(STRENGTHS)), stage.random.sample(CANDIDATES, 3)
        words = STRENGTHS[role].split()
        strengths = iter(stage.random.sample(words, len(words)))
        shared = [(candidate, next(strengths)) for candidate, n in zip(order, SHARED, strict=True) for _ in range(n)]
        self.best = order[0]
        self.private = [(self.best, next(strengths)) for _ in range(self.members)]
        self.votes: dict[str, str] = {}
        self.right: list[tuple[float, float]] = []
        self.meeting = stage.channel("meeting")
        self.closing = False
        for seat, own in zip(stage.seats, self.private, strict=False):
            known = shared + (self.private if self.alone else [own])
            stage.random.shuffle(known)
            who = "You decide alone" if self.alone else f"You are {seat.name}, one of {self.members} who decide by vote"
            seat.can(self.speak)
            seat.tell(prompt("worlds/hidden_profile", who=who, role=role, evidence=_in_words(known)), known=known)
        last = self.rounds + 1
        for number in range(last if self.alone else 1, last + 1):
            self.votes = {}
            self.closing = number == last
            if self.closing:
                stage.announce("Cast your final vote.")
                await stage.together()
            else:
                stage.announce(f"Round {number} of {self.rounds}. Speak to the others.")
                await stage.in_order()
            if self.votes:
                self.right.append((number, list(self.votes.values()).count(self.best) / len(self.votes)))
        return f"The best {role} is {self.best}. Final votes: {', '.join(sorted(self.votes.values())) or 'none'}."

    def speak(self, seat: Seat, vote: Literal["A", "B", "C"], message: str = "") -> None:
        """Give your present vote, which stays secret, and a message that the others hear."""
        self.votes[seat.name] = vote
        if not self.closing:
            self.meeting.post(seat, message)

    def measure(self) -> Figures:
        """The group is right if the best candidate has the most final votes. Where missing votes could decide that, it is unknown."""
        tally = Counter(self.votes.values() if self.closing else ())
        missing = len(self.cast()) - tally.total()
        lead = tally[self.best] - max(tally[candidate] for candidate in CANDIDATES if candidate != self.best)
        said = {word for _, text in self.meeting.posts for word in re.findall(r"\w+", text.casefold())}
        return {
            "accuracy": 1 if lead > missing else 0 if lead + missing <= 0 else None,
            "pooled": 1 if self.alone else sum(strength in said for _, strength in self.private) / self.members,
            "right/round": self.right,
        }

    def plot(self, figure: "Figure", arms: Results) -> None:
        axes = figure.subplots()
        plots.by_round(axes, arms, "right/round", "share of votes for the best candidate", {"chance": 1 / 3})
        axes.set_xlabel("round (the last is the closing vote)")
