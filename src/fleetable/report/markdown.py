"""Tables and comparisons as GitHub's Markdown, for a pull request or a README."""

import re
from collections.abc import Iterable

from fleetable.report.comparison import other_warnings, verdicts
from fleetable.report.tables import Table, one_line, tables
from fleetable.study.analysis.records import Comparison

_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|^[#=]|^[-+](?!\d)|(?<=^\d)[.)](?= )")
"""An underscore within a word, a dash within a line and a number's sign are already plain."""
_REFERENCE = re.compile(r"(?<=[@#])(?=\w)|(?<=:)(?=//)|(?<=\bwww)(?=\.)", re.IGNORECASE)
"""GitHub turns these into mentions and links even after a backslash, but not with a word joiner in them."""


def escape(text: str) -> str:
    """Put a text on one line, where it can't become markup, a link or a mention."""
    line = one_line(text)
    return _REFERENCE.sub("&#8288;", _MARKUP.sub(r"\\\g<0>", line))


def table(content: Table) -> str:
    rows = [map(escape, content.header), ["---"] * len(content.header), *(map(escape, row) for row in content.rows)]
    lines = "\n".join(f"| {' | '.join(cells)} |" for cells in rows)
    return f"**{escape(content.title)}**\n\n{lines}" if content.title else lines


def document(blocks: Iterable[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def comparison(found: Comparison) -> str:
    """The question, the verdicts with their threats, the warnings, and every table."""
    return document(
        [
            f"### {escape(found.question)}" if found.question else "",
            *map(escape, verdicts(found)),
            *(f"> Warning: {escape(warning)}" for warning in other_warnings(found)),
            *map(table, tables(found)),
        ]
    )
