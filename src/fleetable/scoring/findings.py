"""The number of distinct findings that a command verifies."""

import logging
import re
from itertools import pairwise
from typing import ClassVar

import msgspec

from fleetable.core.errors import shorten
from fleetable.journal.records import read_steps
from fleetable.scoring.command import Command
from fleetable.scoring.curves import Point, as_reason
from fleetable.scoring.trial import Score, Trial

log = logging.getLogger(__name__)

FINDINGS = "findings"
"""The kind of the step in which a fleet lists its findings, each with the tokens used by then."""
MAX_FINDINGS = 200
"""Each finding runs a command, so only this many of one answer are checked."""
_ITEM = re.compile(r"\A(?:[-*•]|\d+[.)])\s+")


def split_findings(answer: str) -> list[str]:
    """Split an answer at the items of its list, or else at blank lines, or else at line ends."""
    lines = answer.strip().splitlines()
    unindented = _unindented_prose(lines)
    items = [number for number in unindented if _ITEM.match(lines[number])]
    paragraphs = [number for number in unindented if number > 0 and not lines[number - 1].strip()]
    starts = items or sorted({0, *(paragraphs or unindented)})
    texts = ("\n".join(lines[start:end]).strip() for start, end in pairwise([*starts, len(lines)]))
    return [_ITEM.sub("", text) for text in texts if text]


def _unindented_prose(lines: list[str]) -> list[int]:
    """Give the numbers of the lines that could start a finding. Code stays with the text above it."""
    numbers = []
    in_code = False
    for number, line in enumerate(lines):
        if line.lstrip().startswith("```"):
            in_code = not in_code
        elif line[:1].strip() and not in_code:
            numbers.append(number)
    return numbers


class Findings(Command):
    """Each finding is the command's answer in turn, on the workspace that trials start from.

    Exit status 0 verifies it. The last line of output names what it found, so that two wordings count once.
    """

    natural_range: ClassVar = None

    @property
    def curve(self) -> str:
        return "tokens"

    async def score(self, trial: Trial) -> Score:
        first_at: dict[str, int] = {}
        listed, left_out = _listed(trial)
        for tokens, text in listed:
            async with trial.sandbox(self.folders(trial), answer=text, untouched=True) as sandbox:
                finished = await sandbox.exec(trial.render(self.run), self.seconds)
            if not finished.status:
                name = finished.text.strip().rpartition("\n")[2] or " ".join(text.split())
                first_at.setdefault(shorten(name, 80), tokens)
        ordered = sorted(first_at.items(), key=lambda entry: entry[1])
        reason = as_reason([Point(at, n, name) for n, (name, at) in enumerate(ordered, 1)], "tokens")
        if left_out:
            note = f"The answer lists {MAX_FINDINGS + left_out:,} findings, and only the first {MAX_FINDINGS} were checked."
            log.warning("%s", note)
            reason = f"{note}\n{reason}".strip()
        return Score(len(ordered), reason)


def _listed(trial: Trial) -> tuple[list[tuple[int, str]], int]:
    """Give each finding with the tokens that had been used when it was made, and count those past the limit."""
    state = trial.context.state
    with state.runtime.store.connect() as connection:
        for step in read_steps(connection, state.log.trial):
            if step.kind == FINDINGS:
                return msgspec.json.decode(step.result, type=list[tuple[int, str]]), 0
    texts = split_findings(trial.output)
    return [(state.tally.tokens, text) for text in texts[:MAX_FINDINGS]], len(texts[MAX_FINDINGS:])
