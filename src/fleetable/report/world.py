"""A world's own plot."""

import logging
import textwrap

import numpy as np
from matplotlib.figure import Figure

from fleetable.core.errors import describe
from fleetable.fleets.worlds.fleet import WorldFleet
from fleetable.report.plots import Comparison
from fleetable.study.analysis.compare import Analysis
from fleetable.study.spec.arms import CONTROL

log = logging.getLogger(__name__)


def world_plot(analysis: Analysis, comparison: Comparison) -> Figure | None:
    """Of the arms that ran in the control's world."""
    design = analysis.design
    if not isinstance(fleet := design.arms[CONTROL].settings.fleet, WorldFleet):
        return None
    arms = {
        name: {figure: values[~np.isnan(values)].tolist() for figure, values in result.accounts.items()} | result.curves
        for name, result in analysis.results.items()
        if result.ended.any() and getattr(result.arm.settings.fleet, "world", None) == fleet.world
    }
    figure = Figure(figsize=(7, min(40, max(3.2, 1.4 + 0.36 * len(arms)))), layout="constrained")
    try:
        if arms:
            fleet.make(design.folder).plot(figure, arms)
    except Exception as error:  # a user's plot must not cost them the report
        log.warning("The world's plot failed: %s", describe(error))
        return None
    figure.suptitle(textwrap.fill(textwrap.shorten(comparison["question"], 180), 90), fontsize=10, fontweight="bold")
    return figure if figure.axes else None
