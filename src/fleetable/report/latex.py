"""Tables and comparisons as LaTeX, for a paper. They need the packages booktabs and graphicx."""

import re
from collections.abc import Iterable

from fleetable.report import numbers
from fleetable.report.tables import Table, one_line, score_tables
from fleetable.study.analysis.records import Comparison, Threat

_PACKAGES = r"% Needs \usepackage{booktabs,graphicx}."
_REPLACEMENTS = {
    **{character: rf"\{character}" for character in "#$%&_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # after `\\` or a rule, these would start an argument
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": "$<$",
    ">": "$>$",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "–": "--",
    "…": r"\ldots{}",
    "→": r"$\rightarrow$",
}
_SPECIAL = re.compile("|".join(map(re.escape, _REPLACEMENTS)) + r"|(?P<minus>(?<![\w-])-(?=\d))|(?P<dash>-(?=-))")
_FIGURE = re.compile(rf"[-+<$]?[\d{numbers.NONE}][-+\d.,e%/\[\] ]*|")


def escape(text: str) -> str:
    """Put a text on one line, where it can't become a command. A number's sign becomes a true minus."""

    def replace(found: re.Match[str]) -> str:
        if found["minus"]:
            return "$-$"
        return "-{}" if found["dash"] else _REPLACEMENTS[found[0]]

    return _SPECIAL.sub(replace, one_line(text))


def table(content: Table, caption: str) -> str:
    """A float that shrinks if it is wider than the column. Columns of figures are set flush right."""
    columns = range(len(content.header))
    alignment = "".join("r" if all(_FIGURE.fullmatch(row[n]) for row in content.rows) else "l" for n in columns)
    header, *rows = (" & ".join(map(escape, cells)) + r" \\" for cells in [content.header, *content.rows])
    lines = [
        r"\begin{table}[htbp]",
        r"\centering",
        rf"\caption{{{escape(caption)}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def document(floats: Iterable[str]) -> str:
    return _PACKAGES + "\n" + "\n\n".join(floats) + "\n"


def describe_threats(threats: Iterable[tuple[str, Threat]]) -> list[str]:
    """A caption's sentences on each row's threats. The remedies are for the author, so they are left out."""
    return [f"Threat to {name} ({threat.code}): {threat.text}" for name, threat in threats]


def comparison(found: Comparison) -> str:
    """The metric's table, whose caption explains it and states each threat, and then any other tables of scores."""
    main, *others = score_tables(found)
    return document([table(main, _caption(found, main)), *(table(other, f"{other.title}.") for other in others)])


def _caption(found: Comparison, main: Table) -> str:
    contrasts = {name: arm.vs_control for name, arm in found.arms.items() if arm.vs_control}
    size = numbers.counted(found.item_count, "held-out item" if found.holdout and found.holdout.shown else "item")
    if found.epochs > 1:
        size += f", {found.epochs} epochs each"
    sentences = [found.question, f"The table shows {main.title} on {size}, with 95% intervals."]
    if contrasts:
        unit = ", in percentage points" if found.is_rate else ""
        family = numbers.counted(found.arms_tried, "arm")
        sentences.append(f"Differences from {found.control} are paired by item{unit}; p allows for {family} tried.")
    for name, contrast in contrasts.items():
        if contrast.baseline != found.control:
            sentences.append(f"The baseline of {name} is {contrast.baseline}.")
        if contrast.method == "sequential":
            sentences.append(f"The difference of {name} allows for early stopping.")
    if any(contrast.verdict == "equivalent" for contrast in contrasts.values()):
        sentences.append(f"Equivalent means within {numbers.margin(found.margin, found.is_rate)}.")
    threats = [(name, threat) for name, contrast in contrasts.items() for threat in contrast.threats_to_verdict]
    return " ".join([*sentences, *describe_threats(threats)])
