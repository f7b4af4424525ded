"""A change as a maintainer meets it: the subject of its commit, and its size."""

import re
from typing import NamedTuple

from fleetable.core.errors import shorten
from fleetable.core.setting_names import setting_name
from fleetable.sandbox.git import Repository, printable

MAX_SUBJECT = 90
MAX_FILES = 200
MAX_LINES = 20_000
"""A commit with more files or changed lines than these is seldom what anyone meant to make."""
_FILES_SHOWN = 30

_STATUS = re.compile(
    r"(all|done|finished|ok|okay|great|perfect|everything|here|summary|i|i've|it|this|the|both|now)\b(?!:)"
    r"|(\d+ )?(tests?|checks?) (now |all )?(pass|are|is)|(task )?completed?\W*$|.*[:?!]$",
    re.IGNORECASE,
)


def subject_and_body(text: str, fallback: str) -> tuple[str, str]:
    """Split a model's words into a commit's subject and body.

    A model often opens with a report, such as "All tests pass." That names no change, so the subject is the next
    paragraph if that will do, and otherwise `fallback`.
    """
    paragraphs = text.strip().split("\n\n")
    for number, paragraph in enumerate(paragraphs[:2]):
        subject = re.sub(r"^(commit )?subject:\W*", "", paragraph.strip("#* \n"), flags=re.IGNORECASE)
        if subject and "\n" not in subject and len(subject) <= MAX_SUBJECT and not _STATUS.match(subject):
            return subject.removesuffix("."), "\n\n".join(paragraphs[number + 1 :]).strip()
    return as_subject(fallback), text.strip()


def as_subject(text: str) -> str:
    return shorten(" ".join(text.split()), MAX_SUBJECT)


class Size(NamedTuple):
    files: int
    lines: int

    @property
    def is_absurd(self) -> bool:
        return self.files > MAX_FILES or self.lines > MAX_LINES

    def refusal(self, diffstat: str) -> str:
        return (
            f"A commit changes {self.files:,} files and {self.lines:,} lines, and the limits are {MAX_FILES} and"
            f" {MAX_LINES:,}, so it is held back.\n{diffstat}\n"
            f"If that is meant, add {setting_name('allow_large')}, and the same command goes on."
        )


async def largest_commit(repository: Repository, commits: str) -> Size:
    """The most files, and the most lines, that any one commit of this range changes. Merges don't count."""
    lines = await repository.run("log", "--format=", "--shortstat", commits)
    sizes = [[int(number) for number in re.findall(r"\d+", line)] for line in lines.splitlines() if line]
    return Size(max((files for files, *_ in sizes), default=0), max((sum(rest) for _, *rest in sizes), default=0))


async def diffstat(repository: Repository, before: str, after: str) -> str:
    """What `git diff --stat` prints of the changes that `after` has made since it parted from `before`."""
    options = ("--stat=100", f"--stat-count={_FILES_SHOWN}", "--no-ext-diff", "--no-textconv")
    return printable(await repository.run("diff", *options, f"{before}...{after}"))
