"""The places in a Markdown report that state something, and so need a source."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from fleetable.core.prompts import prompt_version
from fleetable.core.similar import words

_BREAK = re.compile(r"""(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[A-Z][a-z]\.)["”')]*(?=\s+[^a-z\s])|(?<=。)|(?=\n)|$""")
_RULE = re.compile(r"\s*\|?(\s*:?-+:?\s*\|)+(\s*:?-+:?)?\s*")
"""The line under a table's header."""
_STATES_SOMETHING = re.compile(r"\d|:\s*\S|(\S+\s+){3}\S")
"""A heading such as "Background" is only a label. One with a figure, a colon or four words says more."""


class Statement(NamedTuple):
    end: int
    """Its citation goes at this place in the report."""
    text: str
    is_sentence: bool = True


def statements(report: str) -> list[Statement]:
    """A report's sentences, and from prompt version 2 on its table rows and telling headings too."""
    if prompt_version() < 2:
        return list(_prose(report))
    found: list[Statement] = []
    lines = report.split("\n")
    start = 0
    header: list[str] = []
    is_fenced = False
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if "|" not in line:
            header = []
        if line.strip().startswith("```"):
            is_fenced = not is_fenced
        elif not (is_fenced or _RULE.fullmatch(line)):
            if "|" in line and not header and _RULE.fullmatch(following):
                header = _cells(line)
            else:
                found += [one._replace(end=start + one.end) for one in _in_line(line, header)]
        start += len(line) + 1
    return found


def sentences(text: str) -> Iterator[tuple[int, int]]:
    start = 0
    for found in _BREAK.finditer(text):
        if text[start : found.end()].strip():
            yield start, start + len(text[start : found.end()].rstrip())
        start = found.end()


def _in_line(line: str, header: list[str]) -> Iterator[Statement]:
    if header or line.lstrip().startswith("|"):
        labels = [*header, *[""] * line.count("|")]
        labelled = [
            f"{label}: {cell}" if label else cell for label, cell in zip(labels, _cells(line), strict=False) if cell
        ]
        if labelled:  # The mark goes in the last cell, since a table drops whatever follows that.
            yield Statement(len(line.rstrip().removesuffix("|").rstrip()), "; ".join(labelled), is_sentence=False)
    elif heading := re.match(r"\s*#+\s+(?:\d+[.)]\s+)?(.*)", line):
        if _STATES_SOMETHING.search(heading[1]) and not heading[1].rstrip().endswith("?"):
            yield Statement(len(line.rstrip()), heading[1].strip(), is_sentence=False)
    else:
        yield from _prose(line)


def _cells(row: str) -> list[str]:
    return [cell.strip() for cell in re.split(r"(?<!\\)\|", row.strip().removeprefix("|").removesuffix("|"))]


def _prose(report: str) -> Iterator[Statement]:
    is_fenced = False
    for start, end in sentences(report):
        text = report[start:end].strip()
        if text.startswith("```"):
            is_fenced = not is_fenced
        if not is_fenced and not text.startswith(("#", "```", "|")) and any(not word.isdigit() for word in words(text)):
            yield Statement(end, text)
