"""What a run would take, and what it could detect, before anything is spent."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from fleetable.core.messages import BYTES_PER_TOKEN
from fleetable.core.records import Record
from fleetable.core.usage import Usage
from fleetable.fleets.followups import Followup
from fleetable.models.model import ASSUMED_OUTPUT
from fleetable.models.prices import tariff_for
from fleetable.runtime.model_keys import TERMS
from fleetable.runtime.tally import SHARED_CALLS
from fleetable.stats.means import ALPHA, estimate_mean
from fleetable.stats.power import detectable_effect, items_needed
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.analysis.results import ArmResults
from fleetable.study.analysis.sharing import shared_steps
from fleetable.study.run import preflight
from fleetable.study.run.plan import plan_arm
from fleetable.study.spec.arms import Arm, differences
from fleetable.study.spec.data.examples import shots
from fleetable.study.spec.data.prompts import opening
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading

SAMPLE = 200
ENOUGH = 10
"""With this many trials or pairs, the past is a better guide than the settings."""
DISCORDANT = 0.3
"""With nothing run, the share of items on which two arms are assumed to score at opposite ends."""


class ArmEstimate(Record):
    reuse: int
    rescore: int
    run: int
    calls: int
    tokens: int
    usd: float | None
    basis: str
    shared_calls: int | None
    """The further calls that it would take from its baseline, unpaid. It is null if only a run can tell."""


class Power(Record):
    detectable_effect: float | None
    effect_basis: str
    items_for_margin: int | None


class Estimate(Power):
    """What `run --dry-run --json` prints."""

    arms: dict[str, ArmEstimate]
    trials: int
    calls: int
    tokens: int
    usd: float | None


class _TrialCost(NamedTuple):
    calls: float
    tokens: float
    usd: float | None
    basis: str
    """Where the figures come from, in words."""
    shared_calls: float | None = 0


def estimate(design: Design, arms: Sequence[Arm]) -> Estimate:
    design.check(arms)
    preflight.check_prices(design, arms)
    evidence = Evidence(design)
    entries: dict[str, ArmEstimate] = {}
    with reading(design) as connection:
        for arm in arms:
            plan = plan_arm(design, arm, connection).summary()
            if any(design.arms[name].id == arm.id for name in entries):  # an earlier arm runs these very trials
                plan = {"reuse": sum(plan.values()), "rescore": 0, "run": 0}
            entries[arm.name] = _for_arm(plan, _to_pay(evidence, arm))
    prices = [entry.usd for entry in entries.values()]
    return Estimate(
        arms=entries,
        trials=sum(entry.run for entry in entries.values()),
        calls=sum(entry.calls for entry in entries.values()),
        tokens=sum(entry.tokens for entry in entries.values()),
        usd=None if None in prices else sum(filter(None, prices)),
        **_power(evidence),
    )


def _for_arm(plan: dict[str, int], cost: _TrialCost) -> ArmEstimate:
    trials = plan["run"]
    return ArmEstimate(
        reuse=plan["reuse"],
        rescore=plan["rescore"],
        run=trials,
        calls=round(cost.calls * trials),
        tokens=round(cost.tokens * trials),
        usd=None if cost.usd is None and trials else (cost.usd or 0) * trials,
        basis=cost.basis,
        shared_calls=None if cost.shared_calls is None and trials else round((cost.shared_calls or 0) * trials),
    )


def _to_pay(evidence: Evidence, arm: Arm) -> _TrialCost:
    """What one trial would be charged for, which leaves out the replies that it shares."""
    design, results = evidence.design, evidence.results[arm.name]
    measured = _measured(results)
    alone = measured or _guessed(design, arm)
    source = design.source(arm)
    if source is None:
        return alone
    sharing = shared_steps(results, evidence.results[source.name])
    if sharing and sharing.trials >= ENOUGH:
        paid = 1 - results.count(SHARED_CALLS) / max(1, results.spend.calls)
        tokens = alone.tokens * paid if sharing.paid_tokens is None else sharing.paid_tokens / results.trials
        usd = alone.usd and (alone.usd * paid if sharing.paid_usd is None else sharing.paid_usd / results.trials)
        basis = f"{alone.basis}, which shared {1 - paid:.0%} of their calls with {source.name}"
        return _TrialCost(
            sharing.paid_calls / results.trials, tokens, usd, basis, sharing.shared_calls / results.trials
        )
    changed = set(differences(arm.identity, source.identity))
    if arm.settings.fleet.is_one_agent and any(map(_shapes_the_first_request, changed)):
        return alone._replace(basis=f"{alone.basis}; its first request differs, so it shares nothing")
    if changed == {"followups"} and not measured and _calls_are_known(arm):
        return _guessed(design, arm, shared_turns=_turns_in_common(arm, source))
    known = measured or _measured(evidence.results[source.name]) or alone
    return known._replace(basis=f"{known.basis}, if nothing is shared with {source.name}", shared_calls=None)


def _shapes_the_first_request(key: str) -> bool:
    section, _, rest = key.partition(".")
    return section in ("system", "skills", "dataset") or (section == "model" and rest.partition(".")[0] not in TERMS)


def _calls_are_known(arm: Arm) -> bool:
    return arm.settings.fleet.is_one_agent and not arm.settings.tool_sources


def _turns_in_common(arm: Arm, source: Arm) -> int:
    """The first answer, and the calls of each follow-up until the two arms' differ."""
    pairs = zip(arm.settings.followups, source.settings.followups, strict=False)
    return _turns([ours for ours, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)])


def _turns(followups: Sequence[Followup]) -> int:
    return 1 + sum(1 if isinstance(followup, str) else 2 * followup.turns for followup in followups)


def _measured(results: ArmResults) -> _TrialCost | None:
    known = int((~np.isnan(results.costs["tokens"])).sum())
    if known < ENOUGH:
        return None
    tokens = float(np.nanmean(results.costs["tokens"]))
    usd = None if results.unpriced else float(np.nanmean(results.costs["usd"]))
    return _TrialCost(results.spend.calls / known, tokens, usd, f"measured on {known:,} trials")


def _guessed(design: Design, arm: Arm, shared_turns: int = 0) -> _TrialCost:
    settings = arm.settings
    if settings.model is None:
        return _TrialCost(0, 0, 0, "no model")
    prompts = ([*shots(settings.dataset, item), *opening(settings.dataset, item.row)] for item in design.items[:SAMPLE])
    sizes = [sum(message.tokens() for message in messages) for messages in prompts]
    prompt = round(sum(sizes) / len(sizes)) + len(settings.system_text(design.folder)) // BYTES_PER_TOKEN
    reply = settings.model.output_limit or ASSUMED_OUTPUT
    turns = range(shared_turns, _turns(settings.followups))
    calls = [Usage(input=prompt + turn * reply, output=reply) for turn in turns]
    tariff = tariff_for(settings.model)
    usd = sum(map(tariff.cost, calls)) if tariff else None
    basis = f"replies of {reply:,} tokens" if _calls_are_known(arm) else "one turn only; run a few items to measure"
    if shared_turns:
        basis += f", after {shared_turns} shared with its baseline"
    return _TrialCost(len(calls), sum(call.total for call in calls), usd, basis, shared_turns)


def _power(evidence: Evidence) -> Power:
    design, metric = evidence.design, evidence.metric
    alpha = ALPHA / max(1, len(design.arms) - 1, evidence.family)
    variances = []
    for arm in evidence.baselines:
        diffs = metric.differences(arm)
        if (known := ~np.isnan(diffs)).sum() >= ENOUGH:
            found = estimate_mean(diffs[known], None if evidence.clusters is None else evidence.clusters[known])
            if found.se:
                variances.append(found.se**2 * known.sum())
    if variances:
        variance, basis = float(np.mean(variances)), "from the differences seen so far"
    elif metric.scale:
        # At worst, a cluster's items all say the same.
        sizes = np.ones(1) if evidence.clusters is None else np.bincount(evidence.clusters)
        variance = DISCORDANT * (metric.scale[1] - metric.scale[0]) ** 2 * float(sizes @ sizes / sizes.sum())
        basis = f"if arms disagree on {DISCORDANT:.0%} of {'items' if evidence.clusters is None else 'clusters'}"
    else:
        return Power(
            detectable_effect=None,
            effect_basis="give the metric a `range`, or run a few items",
            items_for_margin=None,
        )
    margin = design.settings.margin
    needed = items_needed(variance, margin, alpha) if margin else None
    return Power(
        detectable_effect=detectable_effect(variance, len(design.items), alpha),
        effect_basis=basis,
        items_for_margin=needed,
    )
