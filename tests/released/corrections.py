"""Figures that a release got wrong, and that today's code may therefore print differently. Their keys must remain.

Keep each pattern as narrow as its reason. The right values are tested beside the code that computes them.
"""

import re
from typing import NamedTuple


class Correction(NamedTuple):
    reason: str
    cases: str
    figures: str


CORRECTIONS = [
    Correction(
        "The numeric scorer misread ordinary replies, so its stored scores are made again, with no model call.",
        cases="solo|parallel|lead|forum|own_fleet|harness|knowledge|outside_agent",
        figures=r"status .*\.(reuse|rescore)",
    ),
    Correction(
        "When every item cost the same amount more, the interval of the difference still crossed zero.",
        cases="parallel|judge",
        figures=r".*\.per_trial\.\w+\.vs_control\.(low|high)",
    ),
    Correction(
        "While an arm has trials to run, only a finished prefix of its plan counts. Growing runs the others first.",
        cases="grow",
        figures=r"compare .*\.(scored|mean|low|high|bounds\[\d\]|vs_control\.\w+)",
    ),
]


def is_corrected(case, figure):
    return any(re.fullmatch(one.cases, case) and re.fullmatch(one.figures, figure) for one in CORRECTIONS)
