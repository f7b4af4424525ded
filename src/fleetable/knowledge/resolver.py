"""The resolver: a Markdown table that routes kinds of task to skills, with example requests that test it."""

import re
from pathlib import Path
from typing import NamedTuple

from fleetable.core.files import read_text

RESOLVER = "RESOLVER.md"
HEADER = "| Task | Skill | Examples |\n|---|---|---|\n"
MAX_BYTES = 1_000_000

_NO_SKILL = ("", "-", "–", "—", "none")


class Route(NamedTuple):
    task: str
    skills: tuple[str, ...]
    """The skills that suit the task. It is empty for requests that should use no skill."""
    examples: tuple[str, ...]
    line: int


class _Columns(NamedTuple):
    """The positions of a table's columns. A column that the table lacks has None."""

    task: int | None
    skill: int
    examples: int | None


def read_routes(path: Path) -> list[Route]:
    """Read the rows of every table that has a column for the skill."""
    routes: list[Route] = []
    lines = read_text(path, MAX_BYTES).split("\n")
    columns: _Columns | None = None
    for number, line in enumerate(lines, 1):
        if "|" not in line:
            columns = None
        elif re.fullmatch(r"[\s|:-]+", line):
            if not columns and "-" in line:  # This is the rule under a header.
                columns = _columns(_cells(lines[number - 2]))
        elif columns:
            cells: dict[int | None, str] = dict(enumerate(_cells(line)))
            task, skills, examples = (cells.get(position, "") for position in columns)
            routes.append(Route(task, _skills(skills), _examples(examples), number))
    return routes


def row(task: str, skills: list[str], examples: list[str]) -> str:
    quoted = "; ".join('"{}"'.format(text.replace('"', "'")) for text in examples)
    cells = (" ".join(cell.split()).replace("|", r"\|") for cell in (task, ", ".join(skills) or "none", quoted))
    return f"| {' | '.join(cells)} |\n"


def _cells(line: str) -> list[str]:
    return [cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line.strip().removeprefix("|"))][:50]


def _columns(header: list[str]) -> _Columns | None:
    def position_of(word: str) -> int | None:
        return next((position for position, name in enumerate(header) if word in name.lower()), None)

    skill = position_of("skill")
    if skill is None:
        return None
    examples = position_of("example")
    task = next((position for position in range(len(header)) if position not in (skill, examples)), None)
    return _Columns(task, skill, examples)


def _skills(cell: str) -> tuple[str, ...]:
    """A skill is written as its name, its path, or a link to it."""
    written = re.findall(r"\]\(([^)]+)\)", cell) or re.findall(r"`([^`]+)`", cell) or cell.split(",")
    names = (re.sub(r"(?i)/SKILL\.md$", "", name.strip(" *")).rstrip("/").rpartition("/")[2] for name in written)
    return tuple(name for name in names if name.lower() not in _NO_SKILL)


def _examples(cell: str) -> tuple[str, ...]:
    found = re.findall(r'["“]([^"”]+)["”]', cell) if cell.startswith(('"', "“")) else re.split(r";|<br\s*/?>", cell)
    return tuple(text.strip() for text in found if text.strip())
