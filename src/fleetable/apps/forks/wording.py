"""A fork's cost, result and warnings, as sentences."""

from collections.abc import Collection, Sequence

from fleetable.apps.forks.results import ForkCost, ForkResult, Group, Tested, Tried, Turn
from fleetable.apps.forks.runner import Sample
from fleetable.core.errors import shorten
from fleetable.report.numbers import counted, estimate, money
from fleetable.study.spec.arms import Arm

_NOTICED = ("interrupted", "rerun", "restarted")
_RARE = 0.1
OWN_AGENT = (
    "The code and tools of the agent behind `team.gateway()` ran again from the start for each continuation, and"
    " asked the same things. But all continuations share whatever those tools keep."
)
_VERDICTS = {
    "better": "The change makes it better",
    "worse": "The change makes it worse",
    "inconclusive": "The change's effect is inconclusive",
}


def cost(amount: ForkCost) -> str:
    parts = [counted(amount.continuations, "continuation"), counted(amount.calls, "call")]
    if amount.tokens is not None:
        parts.append(counted(amount.tokens, "token"))
    return ", ".join([*parts, "price unknown" if amount.usd is None else money(amount.usd)])


def likely_cost(amount: ForkCost, most: int) -> str:
    if not amount.continuations:
        return "The journal already has this fork's continuations."
    text = f"Likely cost: {cost(amount)}."
    return f"{text} The search ends after {most:,} continuations at most." if most > amount.continuations else text


def at_turn(result: ForkResult, metric: str, *, rate: bool) -> str:
    start = f"From before turn {result.turn} of {result.agent}, {metric} is {_mean(result.unchanged, rate)}"
    if not result.effect:
        return f"{start}."
    effect = estimate(result.effect, rate) + (" points" if rate else "")
    return f"{start} unchanged, and {_mean(result.changed, rate)} with the change. {_VERDICTS[result.effect.verdict]}: {effect}."


def _mean(group: Group | None, rate: bool) -> str:
    return estimate(group, rate) if group and group.scored else "unknown"


def found(decisive: Turn | None, tested: Tested | None, tried: Sequence[Tried]) -> str:
    if tested:
        turn = f"turn {tested.turn} of {tested.agent}"
        counts = f"{_count(tested.before)} fresh continuations succeed from before it, and {_count(tested.after)} once it is kept"
        fall = f"{counts}: {estimate(tested.effect, True)} points."
        if decisive:
            return f"The decisive turn is {turn}. {fall}"
        return f"No turn is confirmed. The likeliest is {turn}, where {fall} More continuations would tell more."
    successes, scored = sum(one.successes for one in tried), sum(one.scored for one in tried)
    counts = f"{successes:,} of {scored:,} continuations succeed"
    if successes <= _RARE * scored:
        return f"No turn stands out: {counts}, even from early turns. The item may be too hard for this arm."
    return f"No turn stands out: {counts}, and about as many from late turns as from early ones."


def table_of_turns(tried: Sequence[Tried]) -> tuple[list[str], list[list[str]]]:
    rows = [
        [f"before turn {one.turn} of {one.agent}" if one.agent else "the end", f"{one.successes} of {one.scored}"]
        for one in tried
    ]
    return ["continued from", "succeeded"], rows


def _count(group: Group) -> str:
    return f"{round((group.mean or 0) * group.scored)} of {group.scored}"


def warnings(
    arms: Sequence[Arm], samples: Sequence[Sample], resumed: Collection[str], outside_tools: Collection[str]
) -> list[str]:
    texts = []
    if missing := [sample for sample in samples if sample.value is None]:
        reason = missing[0].score.reason if missing[0].score else missing[0].record.error
        texts.append(
            f"{len(missing):,} of {len(samples):,} continuations have no score, and are left out"
            f" ({shorten(reason, 200)}). A verdict is given only if they could not overturn it."
            " The same command tries them again."
        )
    if disturbed := sum(_was_disturbed(sample, resumed) for sample in samples):
        texts.append(
            f"{disturbed:,} of {len(samples):,} continuations went on after a stop that their agents could notice."
        )
    if any(arm.settings.model and arm.settings.model.temperature == 0 for arm in arms):
        texts.append("At `temperature: 0` continuations hardly differ, so the intervals may rest on a single outcome.")
    if outside_tools:
        names = ", ".join(f"`{name}`" for name in sorted(outside_tools))
        texts.append(
            f"The recorded calls of {names} ran again, with the same results. But all continuations share whatever"
            " such a tool keeps. Keep state in an environment, and mark a tool that changes nothing `read_only`."
        )
    return texts


def _was_disturbed(sample: Sample, resumed: Collection[str]) -> bool:
    """Every continuation replays calls, but only one that was resumed did so without running them again."""
    record = sample.record
    return any(map(record.has_flag, _NOTICED)) or (record.id in resumed and record.has_flag("memory_lost"))
