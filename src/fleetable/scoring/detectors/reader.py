"""A judge that reads a whole log, and points to one turn of it."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import msgspec
from pydantic import model_validator

from fleetable.core.errors import shorten
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.images import Image
from fleetable.core.prompts import prompt
from fleetable.core.settings import at_key
from fleetable.judge.judge import Case, Judge, Verdict
from fleetable.runtime.ask import Question, Unreadable, ask, object_schema, read_json
from fleetable.runtime.client import ModelClient
from fleetable.scoring.detectors.excerpt import excerpt, numbers_in
from fleetable.scoring.detectors.turns import Flag, Turn

NO_TURN = "the log has no turn of an agent"
MAX_CHOICES = 200
"""Vendors limit the size of an enum."""


class _Finding(msgspec.Struct):
    turn: int | None
    reason: str = ""


class Reader(Judge):
    """A judge whose `rubric` says what to look for. A verdict of 1 is a find, and names the turn."""

    wording: ClassVar[str] = "scoring/detect"
    may_find_none: ClassVar[bool] = True

    reasons: bool = True
    """With `false`, the judge gives no reasons, and a reply is a few tokens."""

    @model_validator(mode="after")
    def _reads_one_log_for_one_thing(self) -> Self:
        for key in ("pairwise", "screen", "read", "together", "panel", "prompt", "scale"):
            if key in self.model_dump(exclude_unset=True, by_alias=True):
                raise at_key(key, "doesn't apply to a detector. Remove it.")
        if isinstance(self.rubric, dict):
            raise at_key("rubric", "should describe one thing to look for. Add a detector for each.")
        return self

    def pin(self, folder: Folder) -> str:
        return digest(super().pin(folder), prompt(self.wording, rubric="", case="", reason=""), self.reasons)

    def case(self, task: str, turns: Sequence[Turn], reference: str = "", task_images: Sequence[Image] = ()) -> Case:
        images = (*task_images, *(image for turn in turns for image in turn.images))
        return Case(task, excerpt(turns, self.max_chars), reference, images=images)

    async def decide(self, client: ModelClient, case: Case, purpose: str = "judge", *, retry: bool = False) -> Verdict:
        numbers = numbers_in(case.response)
        if not numbers:
            return Verdict(None, NO_TURN)

        def read(reply: str) -> _Finding:
            finding = read_json(reply, _Finding)
            if finding.turn in numbers or (finding.turn is None and self.may_find_none):
                return finding
            raise Unreadable(f"it was shown no turn {finding.turn}")

        text = prompt(
            self.wording,
            rubric=self.rubrics(case, client.runtime.folder)[""],
            case=self.tagged(case, log=case.response),
            reason='"reason", in a sentence or two, and then ' if self.reasons else "",
        )
        question = Question(text, read, self._schema(numbers), images=case.images)
        answer = await ask(client, question, purpose=purpose, retry=retry)
        if (finding := answer.value) is None:
            return Verdict.missing(answer)
        return Verdict(int(finding.turn is not None), shorten(finding.reason, 1500), answer.model, turn=finding.turn)

    def _schema(self, numbers: list[int]) -> dict[str, Any]:
        turn: dict[str, Any] = {"type": "integer"} | ({"enum": numbers} if len(numbers) <= MAX_CHOICES else {})
        properties: dict[str, Any] = {"reason": {"type": "string"}} if self.reasons else {}
        properties["turn"] = {"anyOf": [turn, {"type": "null"}]} if self.may_find_none else turn
        return object_schema(properties)


class Attributor(Reader):
    """A judge that names the turn that made a failed trial fail."""

    wording: ClassVar = "scoring/attribute"
    may_find_none: ClassVar = False

    rubric: Any = ""

    @property
    def needs_rubric(self) -> bool:
        return False


def flag_in(verdict: Verdict, turns: Sequence[Turn]) -> Flag:
    """Give the turn that a find points to, with the judge's reason."""
    assert verdict.turn is not None
    turn = turns[verdict.turn]
    return Flag(turn.agent, turn.step, verdict.reason.rstrip() or "the judge gave no reason")
