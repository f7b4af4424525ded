"""What an arm's fleets did with their tokens and their time."""

from collections.abc import Sequence

import numpy as np

from fleetable.study.analysis.records import Findings, FleetFigures
from fleetable.study.analysis.results import ArmResults

MAX_POINTS = 80
"""A mean curve has at most this many points."""


def fleet_figures(results: ArmResults, baseline: ArmResults | None) -> FleetFigures:
    fleet = results.arm.settings.fleet
    tokens_by_role = results.totals("tokens:")
    tokens = sum(tokens_by_role.values())
    timed = ~np.isnan(results.costs["seconds"])
    return FleetFigures(
        kind=fleet.kind,
        is_team=not (fleet.is_one_agent or fleet.is_imported),
        tokens_by_role=tokens_by_role,
        coordination=results.count("coordination_tokens") / tokens if tokens else None,
        critical_path=float(results.costs["seconds"][timed].mean()) if timed.any() else None,
        wall_clock=float(results.counts["wall_ms"][timed].mean()) / 1000 if timed.any() else None,
        accounts={name: float(np.nanmean(values)) for name, values in results.accounts.items()},
        curves={name: mean_curve(curves) for name, curves in results.curves.items() if any(curves)},
        findings=_findings(results, baseline) if results.findings else None,
    )


def _findings(results: ArmResults, baseline: ArmResults | None) -> Findings:
    verified = sum(map(len, results.findings.values()))
    tokens = float(np.nansum([results.costs["tokens"][cell] for cell in results.findings]))
    theirs = baseline.findings if baseline else {}
    pairs = [(names, theirs[cell]) for cell, names in results.findings.items() if cell in theirs]
    return Findings(
        verified=verified,
        per_million_tokens=verified / tokens * 1e6 if tokens else None,
        shared_with_baseline=sum(len(here & there) for here, there in pairs) if pairs else None,
        only_here=sum(len(here - there) for here, there in pairs) if pairs else None,
        only_in_baseline=sum(len(there - here) for here, there in pairs) if pairs else None,
    )


def mean_curve(curves: Sequence[Sequence[Sequence[float]]]) -> list[list[float]]:
    """Average the trials' curves. A trial holds its latest value after its end, and is left out before its start."""
    grid = np.unique([point[0] for curve in curves for point in curve])
    if len(grid) > MAX_POINTS:
        grid = np.linspace(grid[0], grid[-1], MAX_POINTS)
    sums, counts = np.zeros(len(grid)), np.zeros(len(grid))
    for curve in filter(None, curves):
        x, y = np.array(sorted(curve, key=lambda point: point[0]), float).T
        latest_point = np.searchsorted(x, grid, side="right") - 1
        latest = y[np.maximum(latest_point, 0)]
        known = (latest_point >= 0) & ~np.isnan(latest)
        sums[known] += latest[known]
        counts[known] += 1
    return np.column_stack([grid, sums / np.maximum(counts, 1)])[counts > 0].tolist()
