"""The figures that only a pairwise judge has: its consistency, the win rate at equal length, and a ranking."""

from itertools import permutations

import numpy as np

from fleetable.scoring.judge import Judged
from fleetable.stats.means import Floats, Labels
from fleetable.stats.preferences import length_controlled, strengths_over_first
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.analysis.records import CorrectedMean, Estimate, Rank
from fleetable.study.spec.arms import CONTROL

FEWEST_TO_RANK = 3


def add_pairwise_figures(evidence: Evidence, judge: Judged, estimates: dict[str, Estimate]) -> None:
    for name, baseline in evidence.baselines.items():
        results = evidence.results[name]
        if not (judged := results.scored(judge.label)):
            continue
        estimates[name].consistency = 1 - results.inconsistent[judge.label] / judged
        won = evidence.scores[judge.label].counted(name, baseline)
        longer_by = results.output_lengths - evidence.results[baseline].output_lengths
        known = ~np.isnan(won + longer_by)
        if rate := length_controlled(won[known], longer_by[known], _units(evidence, won)[known]):
            estimates[name].length_controlled = CorrectedMean(
                mean=rate.value, low=rate.low, high=rate.high, method="logistic"
            )
    for name, rank in _ranks(evidence, judge).items():
        estimates[name].rank = rank


def _ranks(evidence: Evidence, judge: Judged) -> dict[str, Rank]:
    games = _games(evidence, judge)
    players = list(dict.fromkeys([CONTROL, *(name for pair in games for name in pair)]))
    if len(players) < FEWEST_TO_RANK:
        return {}
    first, second, won, units = [], [], [], []
    for (name, rival), shares in games.items():
        played = ~np.isnan(shares)
        first.append(np.full(played.sum(), players.index(name)))
        second.append(np.full(played.sum(), players.index(rival)))
        won.append(shares[played])
        units.append(_units(evidence, shares)[played])
    strengths = strengths_over_first(len(players), *map(np.concatenate, (first, second, won, units)))
    sign = 1 if judge.better == "higher" else -1
    merits = [round(sign * strength.value, 6) for strength in strengths]
    return {
        name: Rank(place=1 + sum(other > merit for other in merits), strength=value, low=low, high=high)
        for name, merit, (value, low, high) in zip(players, merits, strengths, strict=True)
    }


def _games(evidence: Evidence, judge: Judged) -> dict[tuple[str, str], Floats]:
    """Give the first arm's shares of the win, on the trials that count, once for each pair of arms that has met."""
    measure, games = evidence.scores[judge.label], {}
    for name, rival in permutations(evidence.results, 2):
        shares = evidence.results[name].games.get(f"{judge.label}/{rival}")
        if shares is None or (rival, name) in games:
            continue
        counted = np.where(measure.counted_rows(name, rival)[:, None], shares, np.nan)
        if not np.isnan(counted).all():
            games[name, rival] = counted
    return games


def _units(evidence: Evidence, like: Floats) -> Labels:
    """Give each trial the number of its item, or of its cluster."""
    return np.broadcast_to(evidence.units[:, None], like.shape)
