"""A comparison as tables of text. The terminal, the page and the viewer show the same ones."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from fleetable.agent.tools.turns import PROSE
from fleetable.core.errors import shorten
from fleetable.report import savings
from fleetable.report.comparison import marked_verdict
from fleetable.report.numbers import NONE, estimate, level_name, money, number, p_value
from fleetable.study.analysis.records import ArmComparison, Breakdown, Comparison, Contrast, Estimate

_Arms = Mapping[str, ArmComparison]
_ESTIMATE_COLUMNS = ["arm", "scored", "mean [95%]", "difference [95%]", "verdict"]


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def one_line(text: str) -> str:
    """Put a text on one line, with no control characters."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())


def tables(comparison: Comparison) -> Iterator[Table]:
    """Give the main table, and each of the others that has something to show."""
    yield from score_tables(comparison)
    yield from (table for table in _about_the_runs(comparison) if table.rows)


def score_tables(comparison: Comparison) -> Iterator[Table]:
    """Give the main table, and the others that are about scores."""
    yield _main(comparison)
    yield from (table for table in _other_scores(comparison) if table.rows)


def _main(comparison: Comparison) -> Table:
    rows = []
    for name, arm in comparison.arms.items():
        difference, verdict = _contrast_cells(arm.vs_control, comparison.is_rate)
        p = p_value(arm.vs_control.p_adjusted) if arm.vs_control else ""
        scored = f"{arm.scored:,}/{arm.trials + arm.pending:,}"
        rows.append(
            [name, scored, estimate(arm, comparison.is_rate), difference, p, verdict if arm.trials else "not run"]
        )
    header = ["arm", "scored", "mean [95%]", "difference [95%]", "p (Holm)", "verdict"]
    return Table(f"{comparison.metric} ({comparison.better} is better)", header, rows)


def _arms_that_ran(comparison: Comparison) -> _Arms:
    return {name: arm for name, arm in comparison.arms.items() if arm.trials or name == comparison.control}


def _other_scores(comparison: Comparison) -> Iterator[Table]:
    arms = _arms_that_ran(comparison)
    control = arms[comparison.control]
    scores = {label: {name: arm.scores[label] for name, arm in arms.items()} for label in control.scores}
    for label, estimates in scores.items():
        if label != comparison.metric:
            title = f"{label} (lower is better)" if label in comparison.lower_is_better else label
            yield Table(
                title, _ESTIMATE_COLUMNS, [_estimate_row(name, one, one.is_rate) for name, one in estimates.items()]
            )
    for label, estimates in scores.items():
        yield from _judge(label, estimates)
    repeats = {label: {name: arm.repeats[label] for name, arm in arms.items()} for label in control.repeats}
    yield _groups("repeated tries", repeats, rate=True)
    yield from _sweeps(comparison)
    if comparison.by:
        yield from _breakdown(comparison.by, comparison.is_rate)


def _about_the_runs(comparison: Comparison) -> Iterator[Table]:
    arms = _arms_that_ran(comparison)
    if comparison.race:
        yield Table("race", ["arm", "items", "standing"], savings.race_rows(comparison.race))
    yield _costs(arms)
    header = ["arm", "trials that diverged", "where", "calls paid for", "paid"]
    yield Table("shared steps", header, savings.sharing_rows(comparison))
    yield from _fleets({name: arm for name, arm in arms.items() if arm.trials})
    if any(set(arm.outcomes) - {"completed"} for arm in arms.values()):
        yield _outcomes(arms, comparison.is_rate)
    yield _denials(arms)
    yield _fidelity(arms)


def _contrast_cells(contrast: Contrast | None, rate: bool) -> list[str]:
    return [estimate(contrast, rate), marked_verdict(contrast)] if contrast else ["", ""]


def _estimate_row(name: str, figures: Estimate, rate: bool) -> list[str]:
    return [name, f"{figures.scored:,}", estimate(figures, rate), *_contrast_cells(figures.vs_control, rate)]


def _groups(title: str, groups: Mapping[str, Mapping[str, Estimate]], rate: bool) -> Table:
    rows = []
    for group, arms in groups.items():
        for name, one in arms.items():
            *figures, verdict = _estimate_row(name, one, rate)
            rows.append([group, *figures, p_value(one.vs_control.p_adjusted) if one.vs_control else "", verdict])
    return Table(title, ["group", *_ESTIMATE_COLUMNS[:-1], "p (Holm)", "verdict"], rows)


def _sweeps(comparison: Comparison) -> Iterator[Table]:
    rate, tests = comparison.is_rate, []
    for trend in comparison.trends:
        name = f"{trend.key}, with {trend.line}" if trend.line else trend.key
        line = comparison.sweeps[trend.key][trend.line]
        rows = [[level_name(level), arm, estimate(comparison.arms[arm], rate)] for level, arm in line]
        yield Table(f"{comparison.metric} by {name}", [trend.key, "arm", "mean [95%]"], rows)
        tests.append([name, estimate(trend, rate), p_value(trend.p_adjusted), marked_verdict(trend)])
    yield Table("trend", ["key", "change for each level [95%]", "p (adjusted)", "verdict on raising it"], tests)


def _breakdown(by: Breakdown, rate: bool) -> Iterator[Table]:
    shortened = {shorten(level, 60): arms for level, arms in by.groups.items()}
    groups = shortened if len(shortened) == len(by.groups) else by.groups
    yield _groups(f"by {by.key}", groups | {"(macro average)": by.macro} if by.macro else groups, rate)
    rows = [
        [shorten(level, 60), shorten(effect.baseline, 60), *_contrast_cells(effect, rate)]
        for level, effect in (by.effects or {}).items()
    ]
    header = ["level", "against", "difference [95%]", "verdict"]
    yield Table(f"the effect of {by.key}, over the other changes", header, rows)
    rows = [
        [one.change, shorten(one.level, 60), shorten(one.baseline, 60), *_contrast_cells(one, rate)]
        for one in by.interaction or []
    ]
    yield Table("interaction", ["the effect of", f"at {by.key}", "less that at", "difference [95%]", "verdict"], rows)


def _judge(label: str, estimates: Mapping[str, Estimate]) -> Iterator[Table]:
    rows = []
    for name, one in estimates.items():
        if one.corrected:
            difference = one.vs_control.corrected if one.vs_control else None
            figures = [estimate(figure, rate=True) for figure in (one, one.corrected, difference)]
            rows.append([name, *figures, one.corrected.method])
    header = ["arm", "as judged", "corrected", "difference", "method"]
    yield Table(f"{label}, corrected for the judge's errors", header, rows)
    rows = [
        [name, estimate(one, rate=True), estimate(one.length_controlled, rate=True), number(one.consistency, rate=True)]
        for name, one in estimates.items()
        if one.consistency is not None
    ]
    header = ["arm", "win rate [95%]", "at equal length [95%]", "same verdict in both orders"]
    yield Table(f"{label}: each arm against its baseline", header, rows)
    ranks = sorted(((name, one.rank) for name, one in estimates.items() if one.rank), key=lambda entry: entry[1].place)
    rows = [[name, str(rank.place), estimate({"diff": rank.strength, **rank})] for name, rank in ranks]
    yield Table(f"{label}: ranking (Bradley-Terry)", ["arm", "place", "log odds of beating the control [95%]"], rows)


def _costs(arms: _Arms) -> Table:
    is_judged = any(arm.judging.tokens for arm in arms.values())
    header = ["arm", "total", "tokens a trial, difference", "seconds a trial, difference"]
    if is_judged:
        header.append("judging")
    has_user = any(arm.simulated_user.tokens for arm in arms.values())
    if has_user:
        header.append("of the total, the simulated user")
    rows = []
    for name, arm in arms.items():
        row = [name, money(arm.usd) if arm.trials else NONE]
        for unit in ("tokens", "seconds"):
            cost = arm.per_trial[unit]
            row.append(f"{number(cost.mean)}, {estimate(cost.vs_control)}" if cost.vs_control else number(cost.mean))
        if is_judged:
            row.append(f"{arm.judging.tokens:,} tokens, {money(arm.judging.usd)}")
        if has_user:
            row.append(f"{arm.simulated_user.tokens:,} tokens, {money(arm.simulated_user.usd)}")
        rows.append(row)
    return Table("cost", header, rows)


def _fleets(arms: _Arms) -> Iterator[Table]:
    fleets = {name: arm.fleet for name, arm in arms.items()}
    if any(fleet.is_team for fleet in fleets.values()):
        rows = []
        for name, fleet in fleets.items():
            roles = ", ".join(f"{role} {tokens:,}" for role, tokens in fleet.tokens_by_role.items())
            times = [number(fleet.critical_path), number(fleet.wall_clock)]
            rows.append([name, roles, number(fleet.coordination, rate=True), *times])
        yield Table("fleets", ["arm", "tokens by role", "coordination", "critical path, s", "wall clock, s"], rows)
    yield _arms_as_columns("the fleets' own figures, for a trial", {name: one.accounts for name, one in fleets.items()})
    yield _arms_as_columns("verified findings", {name: one.findings or {} for name, one in fleets.items()})


def _arms_as_columns(title: str, figures: Mapping[str, Mapping[str, float | None]]) -> Table:
    keys = dict.fromkeys(key for own in figures.values() for key in own)
    rows = [[key.replace("_", " "), *(number(own.get(key)) for own in figures.values())] for key in keys]
    return Table(title, ["", *figures], rows)


def _outcomes(arms: _Arms, rate: bool) -> Table:
    rows = []
    for name, arm in arms.items():
        outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in arm.outcomes.items())
        blamed = [f"{arm.blame.get(blame, 0):,}" for blame in ("agent", "stack", "harness")]
        bounds = " to ".join(number(end, rate) for end in arm.bounds) if arm.bounds and arm.scored < arm.counted else ""
        rows.append([name, outcomes, *blamed, bounds])
    return Table("outcomes, and whose fault", ["arm", "outcomes", "agent", "stack", "harness", "bounds"], rows)


def _denials(arms: _Arms) -> Table:
    rows = [
        [name, str(arm.denied.get("policy", 0)), str(arm.denied.get("auto", 0))]
        for name, arm in arms.items()
        if arm.denied
    ]
    return Table("tool calls denied", ["arm", "by policy", "by auto mode"], rows)


def _fidelity(arms: _Arms) -> Table:
    rows = []
    for name, arm in arms.items():
        if fidelity := arm.fidelity:
            shares = [number(share, rate=True) for share in (fidelity.per_episode, fidelity.pooled)]
            if set(fidelity.turns) == {PROSE}:
                shares = ["no call was made", NONE]
            turns = ", ".join(f"{count:,} {kind}" for kind, count in fidelity.turns.items())
            rows.append([name, *shares, number(fidelity.non_termination, rate=True), turns])
    return Table("valid tool calls", ["arm", "per episode", "pooled", "never ended", "turns"], rows)
