"""Shared steps and races, in words and rows."""

from fleetable.report.numbers import NONE, counted, money
from fleetable.study.analysis.records import ArmComparison, Comparison, DivergencePlace, RaceResult

PLACES_SHOWN = 3
_CAUSES = {"request": "in a request", "ending": "in how they ended", "output": "in their output"}


def sharing_rows(comparison: Comparison) -> list[list[str]]:
    """A row for each arm that shared anything. One that changes the first request has nothing to tell."""
    rows = []
    for name, arm in comparison.arms.items():
        if (sharing := arm.sharing) and _has_shared(arm):
            places = [f"{place.trials:,} {_where(place)}" for place in sharing.places[:PLACES_SHOWN]]
            if rest := sum(place.trials for place in sharing.places[PLACES_SHOWN:]):
                places.append(f"{rest:,} elsewhere")
            diverged, paid = f"{sharing.diverged:,}/{sharing.trials:,}", f"{sharing.paid_calls:,}/{arm.calls:,}"
            rows.append([name, diverged, "; ".join(places) or NONE, paid, money(sharing.paid_usd)])
    return rows


def describe_sharing(arm: ArmComparison) -> str | None:
    if not (arm.sharing and arm.sharing.diverged and _has_shared(arm)):
        return None
    diverged = f"{arm.sharing.diverged:,} of {counted(arm.sharing.trials, 'trial')} diverged"
    return f"{diverged}, and it paid for {arm.sharing.paid_calls:,} of its {counted(arm.calls, 'call')}."


def race_rows(race: RaceResult) -> list[list[str]]:
    """The arms that are left, and then the others from the last to drop out to the first."""
    standing = "best" if race.ended == "one_left" else "still in"
    rows = [[name, f"{race.item_count:,}", standing] for name in race.left]
    return rows + [[drop.arm, f"{drop.item_count:,}", f"beaten by {drop.beaten_by}"] for drop in reversed(race.drops)]


def describe_race(race: RaceResult) -> str:
    left, arms, items = ", ".join(race.left), counted(len(race.arms), "arm"), counted(race.item_count, "item")
    if race.ended == "one_left":
        return f"{left} is the best of {arms}: the race ended after {items}."
    if race.ended == "within_margin":
        return f"The race of {arms} ended after {items}: {left} are within the margin of each other."
    if race.ended == "out_of_items":
        return f"The race of {arms} ran out of items after {race.item_count:,}. Still in: {left}."
    return f"The race of {arms} is unfinished after {items}, and `run --race` goes on. Still in: {left}."


def _has_shared(arm: ArmComparison) -> bool:
    return arm.sharing is not None and (arm.sharing.shared_calls > 0 or arm.sharing.diverged < arm.sharing.trials)


def _where(place: DivergencePlace) -> str:
    turns = f"turn {place.first_turn}"
    if place.last_turn > place.first_turn:
        turns = f"turns {place.first_turn} to {place.last_turn} (median {place.median_turn})"
    return f"{_CAUSES[place.cause]}, at {turns} of {place.agent}"
