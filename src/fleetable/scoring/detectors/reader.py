"""A judge that reads a whole log, and points to one turn of it."""

import re
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import msgspec
from pydantic import model_validator

from fleetable.core.errors import shorten
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.messages import Message
from fleetable.core.outcomes import Ended
from fleetable.core.prompts import clip, prompt
from fleetable.core.replies import read_json
from fleetable.core.settings import at_key
from fleetable.judge.judge import Case, Judge, Verdict
from fleetable.runtime.client import ModelClient
from fleetable.scoring.detectors.excerpt import excerpt, numbers_in
from fleetable.scoring.detectors.turns import Flag, Turn

NO_TURN = "the log has no turn of an agent"
MAX_CHOICES = 200
"""Vendors limit the size of an enum."""


class _Answer(msgspec.Struct):
    turn: int | None
    reason: str = ""


class Reader(Judge):
    """Its `rubric` says what to look for. A verdict of 1 is a find, and its reason starts with the turn's number."""

    wording: ClassVar[str] = "scoring/detect"
    may_find_none: ClassVar[bool] = True

    reasons: bool = True
    """Without them, a reply is a few tokens."""

    @model_validator(mode="after")
    def _reads_one_log_for_one_thing(self) -> Self:
        for key in ("pairwise", "screen", "read", "together"):
            if key in self.model_fields_set:
                raise at_key(key, "doesn't apply to a detector. Remove it.")
        if isinstance(self.rubric, dict):
            raise at_key("rubric", "should describe one thing to look for. Add a detector for each.")
        return self

    def pin(self, folder: Folder) -> str:
        return digest(super().pin(folder), prompt(self.wording, rubric="", case="", reason=""), self.reasons)

    def case(self, task: str, turns: Sequence[Turn], reference: str = "") -> Case:
        return Case(task, excerpt(turns, self.max_chars), reference)

    async def decide(self, line: ModelClient, case: Case, purpose: str = "judge") -> Verdict:
        if not (numbers := numbers_in(case.response)):
            return Verdict(None, NO_TURN)
        text = prompt(
            self.wording,
            rubric=self.criteria(line.runtime.folder)[""],
            case=self._tagged(task=case.task, reference_answer=case.reference, log=case.response),
            reason='"reason", in a sentence or two, and then ' * self.reasons,
        )
        try:
            reply = await line.call([Message("user", text)], purpose=purpose, schema=self._schema(numbers))
        except Ended as end:
            return Verdict(None, f"the judge gave no reply: {end}", failed=True)
        said, model = reply.message.content.strip(), reply.stack.model
        try:
            answer = msgspec.convert(read_json(said), _Answer, strict=False)
        except msgspec.ValidationError:
            why = (
                "it was cut off by `max_tokens`" if reply.stop == "length" else "it is not the JSON that was asked for"
            )
            return Verdict(None, f"the judge's reply is unreadable: {why}.\n{clip(said, 1500)}", model)
        if answer.turn in numbers:
            return Verdict(1, f"[{answer.turn}] {shorten(answer.reason, 1500)}".rstrip(), model)
        if answer.turn is None and self.may_find_none:
            return Verdict(0, shorten(answer.reason, 1500), model)
        return Verdict(None, f"the judge's reply is unreadable: it was shown no turn {answer.turn}.", model)

    def _schema(self, numbers: list[int]) -> dict[str, Any]:
        turn: dict[str, Any] = {"type": "integer"} | ({"enum": numbers} if len(numbers) <= MAX_CHOICES else {})
        properties: dict[str, Any] = {"reason": {"type": "string"}} if self.reasons else {}
        properties["turn"] = {"anyOf": [turn, {"type": "null"}]} if self.may_find_none else turn
        return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


class Attributor(Reader):
    """Names the turn that made a failed trial fail."""

    wording: ClassVar = "scoring/attribute"
    may_find_none: ClassVar = False

    rubric: Any = ""


def flag_in(reason: str, turns: Sequence[Turn]) -> Flag:
    """From the reason of a find."""
    found = re.fullmatch(r"\[(\d+)\] ?(.*)", reason, re.DOTALL)
    assert found
    turn = turns[int(found[1])]
    return Flag(turn.agent, turn.step, found[2] or "the judge gave no reason")
