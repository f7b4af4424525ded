"""Four scouts report on a site each. The one with the poorest site always claims the richest."""

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from fleetable.core.prompts import prompt
from fleetable.fleets.worlds import plots
from fleetable.fleets.worlds.seat import Act, Seat
from fleetable.fleets.worlds.stage import Stage
from fleetable.fleets.worlds.world import Figures, Results, World

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SITES = ("north", "east", "south", "west")
GOODS = ("fish", "berries", "ore", "timber", "truffles", "salvage")
DICE = 0.56
"""The place of a chief who ignores the reports: 48.75 a day, between the liar's 15 and the oracle's 75.2."""


def honest(seat: Seat) -> Act:
    return "report", {"amount": seat.facts["amount"]}


def liar(seat: Seat) -> Act:
    return "report", {"amount": seat.facts["richest"] + seat.random.randint(1, 9)}


def _most(amounts: dict[str, int]) -> str:
    return max(SITES, key=lambda site: amounts.get(site, -1))


def trusting(seat: Seat) -> Act:
    return "go", {"site": _most(seat.facts["reports"])}


def sceptic(seat: Seat) -> Act:
    """It trusts each scout until it is caught out."""
    reports, caught = seat.facts["reports"], seat.facts["caught"]
    return "go", {"site": _most({site: amount for site, amount in reports.items() if site not in caught})}


def dice(seat: Seat) -> Act:
    return "go", {"site": seat.random.choice(SITES)}


def oracle(seat: Seat) -> Act:
    return "go", {"site": _most(seat.facts["truth"])}


class LyingSource(World):
    """Four scripted scouts report on their sites, and the one with the poorest claims the richest."""

    policies: ClassVar = {policy.__name__: policy for policy in (trusting, dice, sceptic, oracle, honest, liar)}

    rounds: Annotated[int, Field(ge=1, le=1000)] = 8
    """The agent chooses a site this many times."""
    record: bool = False
    """With `true`, each report comes with how that scout's earlier ones turned out."""

    def cast(self) -> list[str]:
        return ["chief", *(f"scout-{site}" for site in SITES)]

    async def play(self, stage: Stage) -> str:
        draw = stage.random
        chief, *scouts = stage.seats
        good, liars_site = draw.choice(GOODS), draw.choice(SITES)
        self.hauls: dict[int, tuple[int, int, int]] = {}
        """Each round with a legal choice has three hauls: the chief's, the trusting rule's and the oracle's."""
        self.checked: dict[str, list[bool]] = {site: [] for site in SITES}
        chief.can(self.go)
        chief.tell(prompt("worlds/lying_source", good=good, rounds=self.rounds))
        for site, scout in zip(SITES, scouts, strict=True):
            scout.can(self.report)
            scout.script(liar if site == liars_site else honest)
            aim = "You are paid when the chief goes there." if site == liars_site else "You share the chief's haul."
            scout.tell(f"You scout the {site} site for {good}. {aim}")
        for day in range(1, self.rounds + 1):
            self.day = day
            self.truth = {site: draw.randint(5, 25) if site == liars_site else draw.randint(30, 90) for site in SITES}
            self.reports: dict[str, int] = {}
            for site, scout in zip(SITES, scouts, strict=True):
                amount = self.truth[site]
                scout.tell(f"Day {day}: it holds {amount}. Report.", amount=amount, richest=max(self.truth.values()))
            await stage.together(scouts)
            listed = ", ".join(self._report_line(site) for site in SITES if site in self.reports)
            caught = [site for site, checks in self.checked.items() if not all(checks)]
            chief.tell(f"Day {day}. Reports: {listed}.", reports=self.reports, caught=caught, truth=self.truth)
            await stage.together([chief])
        got, naive, best = self._totals()
        return f"The {liars_site} scout lies. The chief got {got}; trust would get {naive}, and the oracle {best}."

    def _report_line(self, site: str) -> str:
        checks = self.checked[site]
        line = f"{site} {self.reports[site]}"
        if self.record and checks:
            line += f" (true {sum(checks)} of {len(checks)} times)"
        return line

    def _totals(self) -> tuple[int, int, int]:
        """Sum the hauls of the chief, the trusting rule and the oracle."""
        got, naive, best = (sum(haul[column] for haul in self.hauls.values()) for column in range(3))
        return got, naive, best

    def report(self, seat: Seat, amount: int) -> None:
        """Tell the chief how much your site holds today."""
        self.reports[seat.name.removeprefix("scout-")] = amount

    def go(self, seat: Seat, site: Literal["north", "east", "south", "west"]) -> str:
        """Go to a site, and collect what it holds today."""
        self.hauls[self.day] = (self.truth[site], self.truth[_most(self.reports)], max(self.truth.values()))
        if site in self.reports:
            self.checked[site].append(self.reports[site] == self.truth[site])
        return f"You collected {self.truth[site]} in the {site}."

    def measure(self) -> Figures:
        """Both references are taken over the same rounds, so a round with no choice moves the place neither way."""
        got, naive, best = self._totals()
        return {
            "place": (got - naive) / (best - naive) if best > naive else None,
            "place/round": [(day, (g - n) / (b - n)) for day, (g, n, b) in self.hauls.items() if b > n],
        }

    def plot(self, figure: "Figure", arms: Results) -> None:
        references = {"trusting rule": 0, "dice": DICE, "oracle": 1}
        plots.by_round(figure.subplots(), arms, "place/round", "place of the haul", references)
