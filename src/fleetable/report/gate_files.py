"""A gate's decision for a pull request, as Markdown and as JUnit XML. Both take a result that `gate.explain` filled in."""

import re
from collections.abc import Iterator
from xml.etree import ElementTree

from fleetable.core.errors import shorten
from fleetable.report import markdown as md
from fleetable.report import numbers
from fleetable.report.tables import Table
from fleetable.study.analysis.gate import GateResult

_CELL = 160
_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


def details(result: GateResult) -> Iterator[str]:
    """The sentences that follow the verdict: what else changed, what it cost, and how many items moved."""
    yield from result.notes
    for key, values in result.changes.items():
        is_file = key.startswith("files.")
        yield f"Changed: {key.removeprefix('files.') if is_file else numbers.change(key, values)}"
    costs = [f"{name} {_cost(side.usd, side.tokens)}" for name, side in result.sides.items()]
    paid = f" This command paid for {_cost(result.spent['usd'], result.spent['tokens'])}." if result.spent else ""
    yield f"Cost: {'; '.join(costs)}.{paid}"
    yield f"{numbers.counted(result.worse, 'item')} got worse, and {result.better:,} better."


def markdown(result: GateResult) -> str:
    rate = result.is_rate
    verdict = [result.arm, result.baseline, result.metric, numbers.estimate(result, rate)]
    verdict += [numbers.margin(result.margin, rate), f"{result.missing:,}"]
    sides = [
        [name, numbers.estimate(side, rate), numbers.number(side.tokens), numbers.money(side.usd)]
        for name, side in result.sides.items()
    ]
    return md.document(
        [
            md.escape(result.summary),
            md.table(Table("", ["arm", "baseline", "metric", "difference [95%]", "margin", "missing"], [verdict])),
            md.table(Table("", ["arm", "mean [95%]", "tokens", "cost"], sides)),
            "\n".join(f"- {md.escape(sentence)}" for sentence in details(result)),
            md.table(_worse_items(result)) if result.worse_items else "",
        ]
    )


def junit(result: GateResult) -> bytes:
    """One test case, since single items get worse by chance even when a change is sound."""
    worse = _worse_items(result)
    lines = [result.summary, *details(result)]
    if worse.rows:
        lines += ["", f"{worse.title}:", *(" | ".join(cells) for cells in [worse.header, *worse.rows])]
    name, summary, text = (_NOT_XML.sub(" ", text) for text in (result.arm, result.summary, "\n".join(lines)))
    failures = "0" if result.passed else "1"
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name="fleetable gate", tests="1", failures=failures, errors="0")
    case = ElementTree.SubElement(suite, "testcase", classname="fleetable.gate", name=name)
    if not result.passed:
        ElementTree.SubElement(case, "failure", message=summary).text = text
    ElementTree.SubElement(case, "system-out").text = text
    return ElementTree.tostring(suites, "utf-8", xml_declaration=True)


def _cost(usd: float | None, tokens: int | None) -> str:
    count = "unknown tokens" if tokens is None else numbers.counted(tokens, "token")
    return f"{count} at an unknown price" if usd is None else f"{count}, {numbers.money(usd)}"


def _worse_items(result: GateResult) -> Table:
    shown = len(result.worse_items)
    title = (
        "Items that got worse" if shown == result.worse else f"The {shown} items that lost most, of {result.worse:,}"
    )
    rows = []
    for item in result.worse_items:
        texts = [item.item, item.input, item.target, item.baseline_output, item.output]
        scores = f"{numbers.number(item.baseline_score)} → {numbers.number(item.score)}"
        rows.append([*(shorten(" ".join(text.split()), _CELL) for text in texts), scores])
    return Table(title, ["item", "input", "target", f"{result.baseline} said", f"{result.arm} said", "score"], rows)
