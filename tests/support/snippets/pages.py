"""The manual's pages, their blocks of code, and the commands in those."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[3]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}

_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Command:
    line: str

    @property
    def words(self):
        """The program and its arguments, without a comment or a redirection."""
        words = shlex.split(self.line, comments=True)
        return words[: words.index(">")] if ">" in words else words

    @property
    def status(self):
        """A command must succeed, unless its comment begins as in `# exits 1`."""
        stated = re.search(r"# exits (\d)", self.line)
        return int(stated[1]) if stated else 0


@dataclass(frozen=True)
class Snippet:
    page: str
    line: int
    language: str
    text: str
    lead_in: str
    """The line of prose before it."""

    def __str__(self):
        return f"{PAGES[self.page].relative_to(ROOT)}:{self.line}"

    @property
    def file(self):
        """The file that it is, or edits. Its first line says so, or the words "Save this as" before it."""
        named = re.match(r"# (?:in )?(\S+\.\w+)\n", self.text) or re.search(r"Save this as `(\S+)`:$", self.lead_in)
        return named[1] if named else None

    @property
    def is_edit(self):
        return self.text.startswith("# in ")

    @property
    def commands(self):
        lines = self.text.replace("\\\n", " ").splitlines() if self.language == "sh" else []
        return [Command(line) for line in lines if line.strip() and not line.startswith("#")]


def snippets(page):
    text = PAGES[page].read_text()
    found = []
    for block in _BLOCK.finditer(text):
        before = text[: block.start()]
        found.append(Snippet(page, before.count("\n") + 1, block[2], block[3], before.rstrip().rpartition("\n")[2]))
    assert text.count("```") == 2 * len(found), f"{page} has a fence that was not read"
    return found


def inline_code(page):
    return re.findall(r"`([^`]+)`", _BLOCK.sub("", PAGES[page].read_text()))
