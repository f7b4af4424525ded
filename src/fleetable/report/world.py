"""A world's own plot."""

import logging

import numpy as np
from matplotlib.figure import Figure

from fleetable.core.user_code import describe_with_place
from fleetable.fleets.worlds.fleet import WorldFleet
from fleetable.report.drawing import set_title
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.analysis.records import Comparison
from fleetable.study.spec.arms import CONTROL

log = logging.getLogger(__name__)


def world_plot(evidence: Evidence, comparison: Comparison) -> Figure | None:
    """Let the control's world plot the arms that ran in it."""
    design = evidence.design
    fleet = design.arms[CONTROL].settings.fleet
    if not isinstance(fleet, WorldFleet):
        return None
    arms = {}
    for name, results in evidence.results.items():
        if results.trials and getattr(results.arm.settings.fleet, "world", None) == fleet.world:
            accounts = {account: values[~np.isnan(values)].tolist() for account, values in results.accounts.items()}
            arms[name] = accounts | results.curves
    if not arms:
        return None
    figure = Figure(figsize=(7, min(40, max(3.2, 1.4 + 0.36 * len(arms)))), layout="constrained")
    try:
        fleet.make(design.folder).plot(figure, arms)
    except Exception as error:  # a user's plot must not cost them the report
        log.warning("The world's plot failed: %s", describe_with_place(error))
        return None
    set_title(figure, comparison.question)
    return figure if figure.axes else None
