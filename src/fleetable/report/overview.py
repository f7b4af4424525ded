"""Several studies in one table. Each keeps its own verdicts, and nothing is pooled, since studies often share items."""

from collections.abc import Iterator, Mapping

from fleetable.report import latex, markdown, numbers
from fleetable.report.comparison import arms_to_report, marked_verdict, other_warnings, verdicts
from fleetable.report.tables import Table
from fleetable.study.analysis.records import Comparison

Studies = Mapping[str, Comparison]
"""Each study's comparison, by the study's name."""

NOTE = "Each verdict allows for the arms tried in its own study, and not for the other studies."
_SAYS_NOTHING = {"baseline": {"control", ""}, "cost": {"unknown", numbers.NONE}}
"""A column with only these values is left out, since the table is wide."""


def table(studies: Studies) -> Table:
    header = ["study", "metric", "arm", "baseline", "items", "mean", "difference [95%]", "p (Holm)", "cost", "verdict"]
    cells = []
    for study, found in studies.items():
        metric = found.metric if found.better == "higher" else f"{found.metric} (lower is better)"
        for name, arm in arms_to_report(found).items():
            mean, cost = numbers.number(arm.mean, found.is_rate), numbers.money(arm.usd) if arm.trials else numbers.NONE
            if contrast := arm.vs_control:
                difference = [numbers.estimate(contrast, found.is_rate), numbers.p_value(contrast.p_adjusted)]
                verdict = marked_verdict(contrast) if arm.trials else "not run"
                cells.append(
                    [study, metric, name, contrast.baseline, f"{contrast.pairs:,}", mean, *difference, cost, verdict]
                )
            else:
                cells.append([study, metric, name, "", f"{found.item_count:,}", mean, "", "", cost, ""])
    kept = [n for n, name in enumerate(header) if not {row[n] for row in cells} <= _SAYS_NOTHING.get(name, set())]
    return Table("", [header[n] for n in kept], [[row[n] for n in kept] for row in cells])


def sentences(studies: Studies) -> Iterator[str]:
    """Each verdict with its threats, and each warning, after the name of its study."""
    for study, found in studies.items():
        yield from (f"{study}: {text}" for text in verdicts(found))
        yield from (f"{study}: Warning: {text}" for text in other_warnings(found))


def as_markdown(studies: Studies) -> str:
    listed = "\n".join(f"- {markdown.escape(sentence)}" for sentence in sentences(studies))
    return markdown.document([markdown.table(table(studies)), NOTE, listed])


def as_latex(studies: Studies) -> str:
    threats = [
        (f"{name} in {study}", threat)
        for study, found in studies.items()
        for name, arm in found.arms.items()
        if arm.vs_control
        for threat in arm.vs_control.threats_to_verdict
    ]
    opening = "Each arm less its baseline, paired by item, with 95% intervals. Rates differ in percentage points."
    return latex.document([latex.table(table(studies), " ".join([opening, NOTE, *latex.describe_threats(threats)]))])
