"""A pilot forecasts the whole campaign from the passage of a random sample."""

from typing import TypedDict

from fleetable.apps.funnel.accounts import StageAccount
from fleetable.apps.funnel.results.figures import Figures, figures, ratio, share, total
from fleetable.apps.funnel.settings import FunnelPlan, FunnelStage
from fleetable.apps.funnel.shortlist import CampaignResult
from fleetable.apps.funnel.stages.tournament import opponents

ENDS: tuple[str, ...] = ("value", "low", "high")

Range = dict[str, float]


class PilotResult(TypedDict):
    """`funnel --pilot --json` prints this."""

    pilot: Figures
    forecast: Figures
    warnings: list[str]


def forecast(plan: FunnelPlan, result: CampaignResult) -> PilotResult:
    """Counts carry a 95% Wilson interval of the share that survived since the source, or since the last cut."""
    found = figures(result, {})
    size = result.accounts[1].entered - sum(account.notes.get("followups", 0) for account in result.accounts)
    flow = base = dict.fromkeys(ENDS, float(result.population))
    seen = float(size)
    stages: list[Figures] = []
    warnings: list[str] = []
    for stage, account in zip(plan.stages, result.accounts[1:], strict=True):
        spent = _spending(stage, account, flow)
        warnings += _warnings(stage, account, spent)
        entering = flow
        if stage.top and stage.kind == "rank":
            flow = base = {end: min(stage.top, count) for end, count in flow.items()}
            seen = account.passed
        elif seen:
            seen *= 1 - (account.left.get("unfunded", 0) / account.entered if account.entered else 0)
            flow = _survivors(base, account.passed, seen, whole=size >= result.population)
        stages.append({"name": stage.name, "in": entering["value"], "out": flow["value"]} | _ends("out", flow) | spent)
    return {"pilot": _pilot(found, size), "forecast": _totals(result, found, stages, flow), "warnings": warnings}


def _pilot(found: Figures, size: int) -> Figures:
    """The source is read whole to draw the sample, so its own line is left out."""
    kept = ("shortlist", "verified", "refuted", "precision", "tokens", "usd", "recall")
    return {"candidates": size, "stages": found["stages"][1:]} | {name: found[name] for name in kept}


def _survivors(base: Range, passed: int, seen: float, *, whole: bool) -> Range:
    if not seen:
        return {"value": 0, "low": 0, "high": base["high"]}
    rate = share(min(passed, round(seen)), max(1, round(seen))) | {"value": passed / seen}
    if whole:  # the sample was the whole population, so there is no sampling error
        return {end: base[end] * rate["value"] for end in ENDS}
    rate["high"] = max(rate["high"], rate["value"])  # follow-ups can make the share exceed 1
    return {end: base[end] * rate[end] for end in ENDS}


def _spending(stage: FunnelStage, account: StageAccount, flow: Range) -> Figures:
    """Estimate what the stage would cost with no budget."""
    worked = account.entered - account.left.get("unfunded", 0) - account.left.get("sent_earlier", 0)
    units = flow
    if stage.is_pairwise:
        worked = account.notes.get("pairs", 0) + account.notes.get("unjudged_pairs", 0)
        units = {end: count / 2 * opponents(stage, count) for end, count in flow.items()}
    found: Figures = {}
    for name, amount in (("runs", account.runs), ("tokens", account.tokens), ("usd", account.usd)):
        each = ratio(amount, worked) if stage.prompt else 0
        spread = {end: None if each is None else each * count for end, count in units.items()}
        found |= {name: spread["value"]} | (_ends(name, spread) if name != "runs" else {})
    return found


def _ends(name: str, spread: Figures) -> Figures:
    return {f"{name}_low": spread["low"], f"{name}_high": spread["high"]}


def _warnings(stage: FunnelStage, account: StageAccount, spent: Figures) -> list[str]:
    warnings = []
    if stage.prompt and spent["runs"] is None:
        warnings.append(f"Too few candidates reached `{stage.name}` to tell its cost. Try a larger pilot.")
    if set_aside := account.left.get("set_aside"):
        warnings.append(f"`{stage.name}` set {set_aside:,} aside. The first was {account.first_error}")
    if stage.kind == "group" and stage.top:
        warnings.append(f"Groups grow with the sample, so fewer than forecast will pass `{stage.name}`.")
    for unit in ("tokens", "usd"):
        if (cap := stage.budget and getattr(stage.budget, unit)) is not None and (spent[unit] or 0) > cap:
            warnings.append(f"`budget.{unit}` of `{stage.name}` would cover about {cap / spent[unit]:.0%} of its work.")
    return warnings


def _totals(result: CampaignResult, found: Figures, stages: list[Figures], shortlist: Range) -> Figures:
    checked = found["verified"] + found["refuted"] + found["inconclusive"]
    each = ratio(found["verifier_usd"], checked) if checked else result.usd_each
    sums: Figures = {"candidates": result.population, "stages": stages, "shortlist": shortlist["value"]}
    for end, suffix in zip(ENDS, ("", "_low", "_high"), strict=True):
        verifying = None if each is None else each * shortlist[end]
        sums[f"tokens{suffix}"] = total(stage[f"tokens{suffix}"] for stage in stages)
        sums[f"model_usd{suffix}"] = total(stage[f"usd{suffix}"] for stage in stages)
        sums[f"usd{suffix}"] = total([verifying, sums[f"model_usd{suffix}"]])
    verified = None if found["precision"] is None else found["precision"] * shortlist["value"]
    return sums | {"verified": verified, "cost_per_verified": ratio(sums["usd"], verified or 0)}
