"""A funnel's summary is worded here, alike for the terminal and the page."""

import math
from collections.abc import Iterator
from datetime import timedelta

from fleetable.apps.funnel.candidate import EXITS
from fleetable.apps.funnel.results.figures import Figures
from fleetable.apps.funnel.results.pilot import PilotResult
from fleetable.apps.funnel.results.summary import FunnelSummary
from fleetable.report.numbers import NONE, counted, money, number

Table = tuple[str, list[str], list[list[str]]]


def count(value: float | None) -> str:
    return "unknown" if value is None else f"{value:,.0f}"


def rate(value: float | None, low: float | None, high: float | None) -> str:
    if value is None:
        return NONE
    if low is None or high is None:
        return f"{value:.1%}"
    return f"{value:.1%} [{low:.1%}, {high:.1%}]"


def stage_table(title: str, stages: list[Figures]) -> Table:
    exits = [how for how in EXITS if any(stage[how] for stage in stages)]
    header = ["stage", "by", "in", "out", *(how.replace("_", " ") for how in exits), "agent runs", "tokens", "cost"]
    rows = [
        [s["name"], s["by"], *(count(s[key]) for key in ("in", "out", *exits, "runs", "tokens")), money(s["usd"])]
        for s in stages
    ]
    return title, header, rows


def tables(found: FunnelSummary) -> Iterator[Table]:
    yield stage_table(f"Stages of round {found['round']}", found["stages"])
    header = ["round", "shortlist", "verified", "refuted", "pending", "yield", "cost", "per verified", "cycle time"]
    yield "Rounds", header, [_round_row(round) for round in found["rounds"]]
    if audit := found["recall"]["audit"]:
        rows = [
            [name, *(count(one[key]) for key in ("rejects", "audited", "verified")), _spread(one["missed"])]
            for name, one in audit["stages"].items()
        ]
        yield "Audit of rejects", ["stage", "rejects", "audited", "verified", "positives missed"], rows


def _round_row(round: Figures) -> list[str]:
    seconds, each = round["cycle_seconds"], round["cost_per_verified"]
    return [
        *(count(round[key]) for key in ("round", "shortlist", "verified", "refuted", "pending")),
        number(round["yield"], rate=True),
        money(round["usd"]),
        NONE if each is None else money(each),
        "open" if seconds is None else str(timedelta(seconds=math.ceil(seconds))),
    ]


def _spread(found: Figures) -> str:
    return (
        NONE if found["value"] is None else f"{count(found['value'])} [{count(found['low'])}, {count(found['high'])}]"
    )


def summary(found: FunnelSummary) -> str:
    text = f"{found['candidates']:,} candidates, {found['shortlist']:,} shortlisted, {found['verified']:,} verified"
    text += f", {found['pending']:,} awaiting a verdict." if found["pending"] else "."
    if not found["verified"]:
        return f"{text} There is no cost per verified candidate until one is verified."
    split = f"agents {money(found['model_usd'])} and verification {money(found['verifier_usd'])} in all"
    return f"{text} Cost per verified candidate: {money(found['cost_per_verified'])} ({split})."


def findings(found: FunnelSummary) -> Iterator[str]:
    if found["precision"] is not None:
        yield f"Precision of the shortlist: {rate(found['precision'], found['precision_low'], found['precision_high'])}."
    if planted := found["recall"]["planted"]:
        lost = "".join(f" `{stage}` lost {n:,}." for stage, n in planted["lost_at"].items())
        yield f"Recall of {planted['planted']:,} planted positives: {_interval(planted)}.{lost}"
    if (audit := found["recall"]["audit"]) and audit["value"] is not None:
        yield f"Recall from audited rejects: {_interval(audit)}."
    if overlap := found["overlap"]:
        yield (
            f"Overlap of {overlap['runs']} runs: {overlap['in_all']:,} candidates are on every shortlist, and "
            f"{overlap['in_any']:,} on any (mean Jaccard {number(overlap['jaccard'])})."
        )
    yield from other_costs(found)


def other_costs(found: FunnelSummary) -> Iterator[str]:
    """Say what the cost per verified candidate leaves out."""
    if found["audit_usd"] != 0:
        yield f"The audit of rejects cost {money(found['audit_usd'])} on top."
    for verdicts, which in (
        (found["withdrawn"], "on candidates that an edit took off the shortlist"),
        (found["replaced"], "that a later one replaced"),
    ):
        if verdicts["verdicts"]:
            cost = f", at a cost of {money(verdicts['usd'])}" if verdicts["usd"] else ""
            yield f"Not counted: {counted(verdicts['verdicts'], 'verdict')} {which} ({verdicts['verified']:,} verified){cost}."


def _interval(found: Figures) -> str:
    return rate(found["value"], found["low"], found["high"])


def forecast_tables(found: PilotResult) -> Iterator[Table]:
    pilot, forecast = found["pilot"], found["forecast"]
    yield stage_table(f"Pilot on {pilot['candidates']:,} candidates", pilot["stages"])
    rows = [
        [
            stage["name"],
            count(stage["in"]),
            _spread({"value": stage["out"], "low": stage["out_low"], "high": stage["out_high"]}),
            count(stage["runs"]),
            count(stage["tokens"]),
            money(stage["usd"]),
        ]
        for stage in forecast["stages"]
    ]
    yield f"Forecast for {forecast['candidates']:,}", ["stage", "in", "out", "agent runs", "tokens", "cost"], rows


def forecast_summary(forecast: Figures) -> str:
    def cost(key: str) -> str:
        value, low, high = (money(forecast[key + end]) for end in ("", "_low", "_high"))
        return value if low == high else f"{value} ({low} to {high})"

    text = f"Forecast: a shortlist of {count(forecast['shortlist'])}. Agents' tokens: {count(forecast['tokens'])}. "
    text += f"Their cost: {cost('model_usd')}. With verification: {cost('usd')}."
    if forecast["cost_per_verified"] is not None:
        text += f" At the pilot's precision, that is {money(forecast['cost_per_verified'])} per verified candidate."
    return text
