"""Pass only if the interval rules out a loss beyond the margin."""

import re
from typing import Any
from xml.etree import ElementTree

import numpy as np

from fleetable.core.errors import InputError
from fleetable.stats.paired import Difference, paired
from fleetable.study.analysis import words
from fleetable.study.analysis.compare import Analysis
from fleetable.study.analysis.results import item_means


def gate(analysis: Analysis, name: str, margin: float | None = None) -> dict[str, Any]:
    design, metric = analysis.design, analysis.metric
    arm = design.arm(name)
    margin = design.settings.margin if margin is None else margin
    if margin is None or not (baseline := design.baseline(arm)):
        raise InputError(
            "A gate needs an arm other than the control, and a margin: set `margin` in the study, or give --margin."
        )
    names, sequential = (arm.name, baseline.name), arm.name in metric.sequential
    # A trial that never ran is missing too, unless the run stopped by design.
    missing = [metric.missing(name) if sequential else np.isnan(metric.values[name]) for name in names]
    count, found = int(sum(cells.sum() for cells in missing)), Difference(0)
    if metric.scale or not count:
        worst, best = (metric.scale or (0, 0))[:: 1 if metric.higher_is_better else -1]
        ours, theirs = (
            np.where(cells, fill, metric.values[name])
            for name, cells, fill in zip(names, missing, (worst, best), strict=True)
        )
        if sequential:
            found = metric.sequence(arm.name, ours, theirs).difference()
        else:
            found = paired(item_means(ours), item_means(theirs), metric.clusters, metric.scale)
    low, high = found.interval or (None, None)
    loss = None if low is None or high is None else -low if metric.higher_is_better else high
    result = {
        "arm": arm.name,
        "baseline": baseline.name,
        "metric": design.metric.label,
        "margin": margin,
        "missing": count,
    }
    result |= {
        "pairs": found.pairs,
        "diff": found.diff,
        "low": low,
        "high": high,
        "passed": loss is not None and loss < margin,
    }
    return result | {"summary": _summary(result, metric.binary)}


def _summary(result: dict[str, Any], rate: bool) -> str:
    margin = words.number(result["margin"], rate).replace("%", " points")
    text = f"{'PASS' if result['passed'] else 'FAIL'}: a loss of {margin} or more in {result['metric']} "
    text += f"{'is' if result['passed'] else 'is not'} ruled out for {result['arm']} against {result['baseline']}."
    if result["low"] is not None:
        text += f" The difference is {words.estimate(result, rate)} on {result['pairs']:,} items."
    return text + f" {result['missing']:,} trials have no score, and count against the arm." * bool(result["missing"])


def junit(result: dict[str, Any]) -> bytes:
    name, summary = (re.sub(r"[\x00-\x1f]", " ", result[key]) for key in ("arm", "summary"))
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        suites, "testsuite", name="fleetable gate", tests="1", failures=str(int(not result["passed"])), errors="0"
    )
    case = ElementTree.SubElement(suite, "testcase", classname="fleetable.gate", name=name)
    if not result["passed"]:
        ElementTree.SubElement(case, "failure", message=summary)
    ElementTree.SubElement(case, "system-out").text = summary
    return ElementTree.tostring(suites, "utf-8", xml_declaration=True)


def markdown(result: dict[str, Any]) -> str:
    def text(key: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&@#~])", r"\\\1", " ".join(result[key].split()))

    row = [
        text("arm"),
        text("baseline"),
        text("metric"),
        words.estimate(result),
        words.number(result["margin"]),
        str(result["missing"]),
    ]
    header = ["arm", "baseline", "metric", "difference [95%]", "margin", "missing"]
    return f"{text('summary')}\n\n" + "".join(
        f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), row)
    )
