"""These figures say what a campaign yielded, given the verdicts so far. A figure that is undefined is None."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fleetable.apps.funnel.accounts import StageAccount
from fleetable.apps.funnel.candidate import EXITS, VerifierVerdict
from fleetable.apps.funnel.shortlist import CampaignResult, ShortlistEntry
from fleetable.stats.means import wilson

Figures = dict[str, Any]


def total(values: Iterable[float | None]) -> Any:
    """Add values up. One unknown part makes the whole unknown."""
    parts: list[Any] = list(values)
    return None if None in parts else round(sum(parts), 9)


def ratio(amount: float | None, count: float) -> float | None:
    return None if amount is None or not count else amount / count


def share(hits: int, count: int) -> Figures:
    low, high = wilson(hits / count, count) if count else (None, None)
    return {"value": ratio(hits, count), "low": low, "high": high}


def stage_figures(account: StageAccount) -> Figures:
    named = {"name": account.name, "kind": account.kind, "by": account.by, "in": account.entered, "out": account.passed}
    spent = {"runs": account.runs, "tokens": account.tokens, "usd": account.usd}
    notes = {name: count for name, count in account.notes.items() if count}
    exits = {how: account.left.get(how, 0) for how in EXITS}
    return named | exits | spent | {"notes": notes, "first_error": account.first_error or None}


def judged(entries: Sequence[ShortlistEntry], given: Mapping[str, VerifierVerdict], usd_each: float | None) -> Figures:
    """Count the entries by verdict. A verdict that people gave stands above a script's."""
    verdicts = [verdict for entry in entries if (verdict := given.get(entry.id, entry.verdict))]
    outcomes = [verdict.verified for verdict in verdicts]
    return {
        "verified": outcomes.count(True),
        "refuted": outcomes.count(False),
        "inconclusive": outcomes.count(None),
        "pending": len(entries) - len(verdicts),
        "usd": total(usd_each if verdict.usd is None else verdict.usd for verdict in verdicts),
    }


def figures(result: CampaignResult, given: Mapping[str, VerifierVerdict]) -> Figures:
    shortlist = [entry for entry in result.entries if not entry.rejected_by]
    found = judged(shortlist, given, result.usd_each)
    verified = found["verified"]
    verifier_usd = found.pop("usd")
    model_usd = total(account.usd for account in result.accounts)
    spent = {"tokens": total(account.tokens for account in result.accounts), "model_usd": model_usd}
    spent |= {"verifier_usd": verifier_usd, "usd": total([model_usd, verifier_usd])}
    return {
        "candidates": result.accounts[0].entered,
        "stages": [stage_figures(account) for account in result.accounts],
        "shortlist": len(shortlist),
        **found,
        **spent,
        **yields(spent | found),
        "recall": {"planted": _planted(result), "audit": _audit(result, given, verified)},
    }


def yields(sums: Figures) -> Figures:
    precision = share(sums["verified"], sums["verified"] + sums["refuted"])
    return {
        "cost_per_verified": ratio(sums["usd"], sums["verified"]),
        "tokens_per_verified": ratio(sums["tokens"], sums["verified"]),
        "precision": precision["value"],
        "precision_low": precision["low"],
        "precision_high": precision["high"],
    }


def _planted(result: CampaignResult) -> Figures | None:
    count = sum(result.planted.values())
    if not count:
        return None
    lost = {stage: n for stage, n in result.planted.items() if stage}
    passed = result.planted.get("", 0)
    return share(passed, count) | {"planted": count, "found": passed, "lost_at": lost}


def _audit(result: CampaignResult, given: Mapping[str, VerifierVerdict], verified: int) -> Figures | None:
    """Each stage's rejects are a stratum. The interval adds up the ends of theirs, so it errs on the wide side."""
    audited = [entry for entry in result.entries if entry.rejected_by]
    if not audited:
        return None
    strata = {}
    for account in (account for account in result.accounts[1:] if account.rejects):
        found = judged([entry for entry in audited if entry.rejected_by == account.name], given, 0)
        hits = found["verified"]
        count = hits + found["refuted"]
        rate = share(hits, count)
        unseen = account.rejects - count
        missed = {end: None if value is None else hits + value * unseen for end, value in rate.items()}
        strata[account.name] = {"rejects": account.rejects, "audited": count, "verified": hits, "missed": missed}

    def recall(end: str) -> float | None:
        missed = total(stratum["missed"][end] for stratum in strata.values())
        return None if missed is None else ratio(verified, verified + missed)

    found = judged(audited, given, result.usd_each)
    return {
        "value": recall("value"),
        "low": recall("high"),
        "high": recall("low"),
        "stages": strata,
        "pending": found["pending"],
        "usd": total([found["usd"], result.audit.usd]),
    }
