"""A funnel's accounts, read from its journal. Nothing here runs a stage or any of the user's code."""

from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from statistics import fmean

from fleetable.apps.funnel.campaign import CampaignResult
from fleetable.apps.funnel.candidate import VerifierVerdict
from fleetable.apps.funnel.figures import Figures, figures, ratio, total, yields
from fleetable.apps.funnel.history import Round, funnel_folder, journal, read_rounds, read_verdicts
from fleetable.journal.budget import charged

_SUMS = (
    *("shortlist", "verified", "refuted", "inconclusive", "pending"),
    *("tokens", "model_usd", "verifier_usd", "usd"),
)


def accounts(path: Path) -> Figures | None:
    """What `funnel --json` prints, or None before a run has finished. Sums are over all rounds; stages are the last's."""
    with journal(funnel_folder(path)) as connection:
        rounds, given, spent = read_rounds(connection), read_verdicts(connection), charged(connection)
    done = [(round, round.result) for round in rounds if round.result]
    if not done:
        return None
    each = [_round(round, result, given) for round, result in done]
    sums, last = {name: total(one[name] for one in each) for name in _SUMS}, each[-1]
    current = {entry.id for _, result in done for entry in result.entries}
    withdrawn = [verdict for id, verdict in given.items() if id not in current]
    found = {
        "question": done[-1][0].question,
        **{name: last[name] for name in ("round", "candidates", "stages", "recall", "overlap")},
        **sums,
        **yields(sums),
        "withdrawn": {"verdicts": len(withdrawn), "verified": sum(bool(verdict.verified) for verdict in withdrawn)},
        "charged": {"tokens": spent.tokens, "usd": spent.usd},
        "rounds": each,
    }
    return found | {"warnings": _warnings(found)}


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
    said = []
    for stage in stages:
        name, notes = stage["name"], stage["notes"]
        if stage["set_aside"]:
            said.append(f"`{name}` set {stage['set_aside']:,} aside. The first was {stage['first_error']}")
        if stage["kind"] != "source" and (stage["unfunded"] or notes.get("unfunded_pairs")):
            left = f"{stage['unfunded']:,} candidates" if stage["unfunded"] else f"{notes['unfunded_pairs']:,} pairs"
            said.append(f"The budget of `{name}` did not cover {left}. Raise it, and the same command goes on.")
        if lost := notes.get("lost_calls"):
            said.append(f"`{name}` lost {lost:,} calls to its server or sandbox. --retry runs them again.")
        if unjudged := notes.get("unjudged_pairs"):
            said.append(f"`{name}` got no readable verdict on {unjudged:,} pairs.")
        if notes.get("orders_disagree", 0) > notes.get("pairs", 0) / 2:
            said.append(
                f"The judge of `{name}` changed its mind with the order on {notes['orders_disagree']:,} of "
                f"{notes['pairs']:,} pairs, so its ranking says little."
            )
    return said


def _warnings(found: Figures) -> list[str]:
    said = _stage_warnings(found["stages"])
    if found["model_usd"] is None:
        said.append("A model has no known price, so the cost is unknown. Set `model.price`.")
    if found["verifier_usd"] is None:
        said.append("A verdict names no cost, so the cost is unknown. Fill it in, or set `verify.usd`.")
    if undecided := found["inconclusive"]:
        remedy = "`funnel why` says why, and --retry runs a scripted verifier on them again."
        said.append(f"The verifier decided nothing on {undecided:,}. {remedy}")
    return said
