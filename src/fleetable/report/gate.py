"""A gate's decision in words, as JUnit XML and as Markdown."""

import re
from collections.abc import Collection
from xml.etree import ElementTree

from fleetable.report import numbers
from fleetable.report.comparison import describe_threat
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.analysis.gate import GateResult, decide_gate


def gate(evidence: Evidence, arm: str, margin: float | None = None, allow: Collection[str] = ()) -> GateResult:
    """Pass or fail an arm, and say why. `allow` names the threats that the user accepts."""
    result = decide_gate(evidence, arm, margin, allow)
    result.summary = _summarise(result, evidence.metric.is_rate)
    return result


def _summarise(result: GateResult, rate: bool) -> str:
    loss = f"a loss of {numbers.margin(result.margin, rate)} or more in {result.metric}"
    decision = f"PASS: {loss} is ruled out" if result.passed else f"FAIL: {loss} is not ruled out"
    sentences = [f"{decision} for {result.arm} against {result.baseline}."]
    if result.low is not None:
        sentences.append(f"The difference is {numbers.estimate(result, rate)} on {result.pairs:,} items.")
    if result.missing:
        fate = "are left out" if "missing" in result.allowed else "count against the arm"
        sentences.append(f"{result.missing:,} trials have no score, and {fate}.")
    for threat in result.threats:
        if threat.code == "cost_unknown":
            continue  # a gate makes no claim about cost
        sentences.append(describe_threat(threat))
        if threat.code in result.blocked_by:
            sentences.append(f"`--allow {threat.code}` accepts this threat.")
        elif threat.code in result.allowed:
            sentences.append("This threat was allowed.")
    return " ".join(sentences)


def junit(result: GateResult) -> bytes:
    name, summary = (re.sub(r"[\x00-\x1f]", " ", text) for text in (result.arm, result.summary))
    failures = "0" if result.passed else "1"
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name="fleetable gate", tests="1", failures=failures, errors="0")
    case = ElementTree.SubElement(suite, "testcase", classname="fleetable.gate", name=name)
    if not result.passed:
        ElementTree.SubElement(case, "failure", message=summary)
    ElementTree.SubElement(case, "system-out").text = summary
    return ElementTree.tostring(suites, "utf-8", xml_declaration=True)


def markdown(result: GateResult) -> str:
    header = ["arm", "baseline", "metric", "difference [95%]", "margin", "missing"]
    names = map(_escape, (result.arm, result.baseline, result.metric))
    row = [*names, numbers.estimate(result), numbers.number(result.margin), str(result.missing)]
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), row))
    return f"{_escape(result.summary)}\n\n{table}"


def _escape(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&@#~])", r"\\\1", " ".join(text.split()))
