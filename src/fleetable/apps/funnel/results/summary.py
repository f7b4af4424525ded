"""A funnel's summary adds up all of its rounds."""

from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import TypedDict

from fleetable.apps.funnel.candidate import VerifierVerdict
from fleetable.apps.funnel.history import Round, funnel_folder, journal, read_replaced, read_rounds, read_verdicts
from fleetable.apps.funnel.results.figures import Figures, figures, ratio, total, yields
from fleetable.apps.funnel.shortlist import CampaignResult
from fleetable.journal.ledger import charged

_SUMS = (
    *("shortlist", "verified", "refuted", "inconclusive", "pending"),
    *("tokens", "model_usd", "verifier_usd", "usd"),
)


class FunnelSummary(TypedDict):
    """`funnel --json` prints this. Counts and costs are over all rounds, and the first six keys describe the last."""

    question: str
    round: int
    candidates: int
    stages: list[Figures]
    recall: Figures
    overlap: Figures | None
    shortlist: int
    verified: int
    refuted: int
    inconclusive: int
    pending: int
    tokens: int | None
    model_usd: float | None
    verifier_usd: float | None
    usd: float | None
    cost_per_verified: float | None
    tokens_per_verified: float | None
    precision: float | None
    precision_low: float | None
    precision_high: float | None
    audit_usd: float | None
    """The audits of rejects cost this much on top, in all rounds."""
    withdrawn: Figures
    """This counts the verdicts on candidates that an edit took off the shortlist, and sums the costs that they name."""
    replaced: Figures
    """This does the same for the verdicts that later ones took the place of."""
    charged: Figures
    """The journal has been charged this much, with pilots, reruns and audits."""
    rounds: list[Figures]
    warnings: list[str]


def summarise(path: Path) -> FunnelSummary | None:
    """Summarise the funnel in this folder, or return None if no run has finished."""
    with journal(funnel_folder(path)) as connection:
        rounds = read_rounds(connection)
        given = read_verdicts(connection)
        replaced = [verdict for own in read_replaced(connection).values() for verdict in own]
        spent = charged(connection)
    done = [(round, round.result) for round in rounds if round.result]
    if not done:
        return None
    each = [_round(round, result, given) for round, result in done]
    sums = {name: total(one[name] for one in each) for name in _SUMS}
    last = each[-1]
    current = {entry.id for _, result in done for entry in result.entries}
    withdrawn = [verdict for id, verdict in given.items() if id not in current]
    return FunnelSummary(
        question=done[-1][0].question,
        **{name: last[name] for name in ("round", "candidates", "stages", "recall", "overlap")},
        **sums,
        **yields(sums),
        audit_usd=total(audit["usd"] for one in each if (audit := one["recall"]["audit"])),
        withdrawn=_not_counted(withdrawn),
        replaced=_not_counted(replaced),
        charged={"tokens": spent.tokens, "usd": spent.usd},
        rounds=each,
        warnings=_stage_warnings(last["stages"]) + _warnings(sums),
    )


def _not_counted(verdicts: list[VerifierVerdict]) -> Figures:
    return {
        "verdicts": len(verdicts),
        "verified": sum(bool(verdict.verified) for verdict in verdicts),
        "usd": total(verdict.usd or 0 for verdict in verdicts),
    }


def _round(round: Round, result: CampaignResult, given: Mapping[str, VerifierVerdict]) -> Figures:
    found = figures(result, given)
    answered = [given[entry.id].time for entry in result.entries if entry.id in given and not entry.rejected_by]
    return {
        "round": round.number,
        **found,
        "yield": ratio(found["verified"], found["shortlist"]) if found["pending"] < found["shortlist"] else None,
        "cycle_seconds": None if found["pending"] else max([round.finished, *answered]) - round.started,
        "overlap": _overlap([result, *round.reruns]) if round.reruns else None,
    }


def _overlap(results: list[CampaignResult]) -> Figures:
    lists = [{entry.id for entry in result.entries if not entry.rejected_by} for result in results]
    jaccards = [len(a & b) / len(a | b) for a, b in combinations(lists, 2) if a or b]
    return {
        "runs": len(lists),
        "jaccard": fmean(jaccards) if jaccards else None,
        "in_all": len(set.intersection(*lists)),
        "in_any": len(set.union(*lists)),
        "missed": sorted(set.union(*lists) - lists[0]),
        "usd": total(account.usd for result in results[1:] for account in result.accounts),
    }


def _stage_warnings(stages: list[Figures]) -> list[str]:
    warnings = []
    for stage in stages:
        name, notes = stage["name"], stage["notes"]
        if stage["set_aside"]:
            warnings.append(f"`{name}` set {stage['set_aside']:,} aside. The first was {stage['first_error']}")
        if stage["kind"] != "source" and (stage["unfunded"] or notes.get("unfunded_pairs")):
            left = f"{stage['unfunded']:,} candidates" if stage["unfunded"] else f"{notes['unfunded_pairs']:,} pairs"
            warnings.append(f"The budget of `{name}` did not cover {left}. Raise it, and the same command goes on.")
        if lost := notes.get("lost_calls"):
            warnings.append(f"`{name}` lost {lost:,} calls to its server or sandbox. --retry runs them again.")
        if unjudged := notes.get("unjudged_pairs"):
            warnings.append(f"`{name}` got no readable verdict on {unjudged:,} pairs.")
        if notes.get("orders_disagree", 0) > notes.get("pairs", 0) / 2:
            warnings.append(
                f"The judge of `{name}` changed its mind with the order on {notes['orders_disagree']:,} of "
                f"{notes['pairs']:,} pairs, so its ranking says little."
            )
    return warnings


def _warnings(found: Figures) -> list[str]:
    warnings = []
    if found["model_usd"] is None:
        warnings.append("A model has no known price, so the cost is unknown. Set `model.price`.")
    if found["verifier_usd"] is None:
        warnings.append("A verdict names no cost, so the cost is unknown. Fill it in, or set `verify.usd`.")
    if undecided := found["inconclusive"]:
        remedy = "`funnel why` says why, and --retry runs a scripted verifier on them again."
        warnings.append(f"The verifier decided nothing on {undecided:,}. {remedy}")
    return warnings
