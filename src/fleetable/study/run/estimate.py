"""What a run would take, and what it could detect, before anything is spent."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fleetable.core.messages import BYTES_PER_TOKEN
from fleetable.core.usage import Usage
from fleetable.models.model import ASSUMED_OUTPUT
from fleetable.models.prices import tariff_for
from fleetable.stats.means import ALPHA, spread
from fleetable.stats.power import detectable_effect, items_needed
from fleetable.study.analysis.compare import Analysis
from fleetable.study.analysis.results import ArmResults
from fleetable.study.run import preflight
from fleetable.study.run.plan import plan_arm, reading
from fleetable.study.spec.arms import CONTROL, Arm
from fleetable.study.spec.data.prompts import opening
from fleetable.study.spec.design import Design

SAMPLE = 200
ENOUGH = 10
"""Trials or pairs, before the past is a better guide than the settings."""
DISCORDANT = 0.3
"""With nothing run, the share of items on which two arms are assumed to score at opposite ends."""


def estimate(design: Design, arms: Sequence[Arm]) -> dict[str, Any]:
    design.check(arms)
    preflight.check_prices(design, arms)
    analysis = Analysis(design)
    entries: dict[str, Any] = {}
    with reading(design) as connection:
        for arm in arms:
            plan = plan_arm(design, arm, connection).summary()
            if any(design.arms[name].id == arm.id for name in entries):
                plan = {"reuse": sum(plan.values()), "rescore": 0, "run": 0}
            *per_trial, basis = _measured(analysis.results[arm.name]) or _guessed(design, arm)
            calls, tokens, usd = (
                None if value is None and plan["run"] else (value or 0) * plan["run"] for value in per_trial
            )
            entries[arm.name] = plan | {
                "calls": round(calls or 0),
                "tokens": round(tokens or 0),
                "usd": usd,
                "basis": basis,
            }
    totals = {key: [entry[key] for entry in entries.values()] for key in ("run", "calls", "tokens", "usd")}
    found = {
        "trials" if key == "run" else key: None if None in values else sum(values) for key, values in totals.items()
    }
    return {"arms": entries} | found | _power(analysis)


def _measured(result: ArmResults) -> tuple[float, float, float | None, str] | None:
    if (known := int((~np.isnan(result.costs["tokens"])).sum())) < ENOUGH:
        return None
    usd = None if result.unpriced else float(np.nanmean(result.costs["usd"]))
    return result.spend.calls / known, float(np.nanmean(result.costs["tokens"])), usd, f"measured on {known:,} trials"


def _guessed(design: Design, arm: Arm) -> tuple[float, float, float | None, str]:
    settings = arm.settings
    if settings.model is None:
        return 0, 0, 0, "no model"
    system = settings.system_text(design.folder)
    sizes = [sum(message.tokens() for message in opening(settings.dataset, item.row)) for item in design.items[:SAMPLE]]
    prompt, reply = (
        round(sum(sizes) / len(sizes)) + len(system) // BYTES_PER_TOKEN,
        settings.model.output_limit or ASSUMED_OUTPUT,
    )
    turns = 1 + sum(1 if isinstance(followup, str) else 2 * followup.turns for followup in settings.followups)
    calls = [Usage(input=prompt + turn * reply, output=reply) for turn in range(turns)]
    tariff = tariff_for(settings.model)
    open_ended = settings.tools or settings.fleet.kind != "solo"
    basis = "one turn only; run a few items to measure" if open_ended else f"replies of {reply:,} tokens"
    return turns, sum(call.total for call in calls), sum(map(tariff.cost, calls)) if tariff else None, basis


def _power(analysis: Analysis) -> dict[str, Any]:
    design, metric = analysis.design, analysis.metric
    alpha = ALPHA / max(1, len(design.arms) - 1, analysis.family)
    variances = []
    for arm in analysis.baselines:
        diffs = metric.means[arm] - metric.means[CONTROL]
        if (known := ~np.isnan(diffs)).sum() >= ENOUGH:
            found = spread(diffs[known], None if analysis.clusters is None else analysis.clusters[known])
            variances += [found.se**2 * known.sum()] if found.se else []
    if variances:
        variance, basis = float(np.mean(variances)), "from the differences seen so far"
    elif metric.scale:
        # At worst, a cluster's items all say the same.
        sizes = np.ones(1) if analysis.clusters is None else np.bincount(analysis.clusters)
        variance = DISCORDANT * (metric.scale[1] - metric.scale[0]) ** 2 * float(sizes @ sizes / sizes.sum())
        basis = f"if arms disagree on {DISCORDANT:.0%} of {'items' if analysis.clusters is None else 'clusters'}"
    else:
        return {
            "detectable_effect": None,
            "effect_basis": "give the metric a `range`, or run a few items",
            "items_for_margin": None,
        }
    margin = design.settings.margin
    needed = items_needed(variance, margin, alpha) if margin else None
    return {
        "detectable_effect": detectable_effect(variance, len(design.items), alpha),
        "effect_basis": basis,
        "items_for_margin": needed,
    }
