"""Agents are shown candidates as cards, and answer by filling in a form."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from fleetable.agent.settings import Text
from fleetable.apps.funnel.candidate import Lesson
from fleetable.apps.funnel.recorder import CallRecorder
from fleetable.apps.funnel.settings import FunnelStage
from fleetable.core.errors import InputError, shorten
from fleetable.core.hashing import digest
from fleetable.core.items import Row, cell_text
from fleetable.core.prompts import clip, prompt
from fleetable.core.templates import render
from fleetable.runtime.ask import Unreadable, object_schema, read_json

MAX_FIELD = 4000
"""Where no `show` says what agents see, each field is cut to this many characters."""
LESSONS = 4
"""A prompt holds this many lessons of each verdict."""


def text_of(text: Text, recorder: CallRecorder) -> str:
    return text if isinstance(text, str) else recorder.folder.text(text.file)


def card(show: str, row: Row) -> str:
    """Word a candidate as agents see it."""
    if show:
        return render(show, row).strip()
    return "\n".join(f"{name}: {clip(cell_text(value), MAX_FIELD)}" for name, value in row.items() if name != "id")


def tagged(cards: Mapping[str, str]) -> str:
    """A text can't hold its own digest, so it can't close its tag."""
    mark = digest(cards)[:4]
    return "\n\n".join(
        f"<candidate-{mark} id={json.dumps(id, ensure_ascii=False)}>\n{text}\n</candidate-{mark}>"
        for id, text in cards.items()
    )


def lessons_text(stage: FunnelStage, lessons: Sequence[Lesson]) -> str:
    def shown(lesson: Lesson) -> str:
        try:
            text = card(stage.show, Row(lesson.fields))
        except InputError:  # it left before it had these fields
            text = card("", Row(lesson.fields))
        return f"{'VERIFIED' if lesson.verified else 'REFUTED'}. {shorten(lesson.note, 300)}\n{clip(text, 600)}"

    verified = [lesson for lesson in lessons if lesson.verified]
    refuted = [lesson for lesson in lessons if not lesson.verified]
    chosen = verified[-LESSONS:] + refuted[-LESSONS:]
    if not (chosen and stage.learn) or stage.kind == "report":  # lessons hold scores
        return ""
    return prompt("fleets/funnel/lessons", verdicts="\n\n".join(map(shown, chosen)))


class AnswerForm:
    """Agents fill in one object for a candidate, or for a batch a list of such objects with ids."""

    def __init__(self, properties: dict[str, Any], batched: bool) -> None:
        from jsonschema import Draft202012Validator

        self._properties = properties
        self._batched = batched
        entry = object_schema({"id": {"type": "string"}} | properties if batched else properties)
        self.schema = object_schema({"answers": {"type": "array", "items": entry}}) if batched else entry
        needed = [name for name in properties if name not in ("reason", "followups")]
        self._validator = Draft202012Validator({"properties": properties, "required": needed})

    def request(self) -> str:
        return prompt(f"fleets/funnel/{'batch' if self._batched else 'single'}", schema=json.dumps(self.schema))

    def read(self, text: str, ids: Sequence[str]) -> dict[str, dict[str, Any] | str]:
        """Return for each id its answer, or what is wrong with that."""
        try:
            reply = read_json(text, dict[str, Any])
        except Unreadable as unreadable:
            return dict.fromkeys(ids, str(unreadable))
        entries = {ids[0]: reply}
        if self._batched:
            answers = reply.get("answers")
            listed = answers if isinstance(answers, list) else [reply]
            entries = {cell_text(entry.get("id")): entry for entry in listed if isinstance(entry, dict)}
        return {id: self._checked(entries[id]) if id in entries else "the reply has no answer for it" for id in ids}

    def _checked(self, entry: dict[str, Any]) -> dict[str, Any] | str:
        if error := next(self._validator.iter_errors(entry), None):
            return shorten(f"{'.'.join(map(str, error.path)) or 'the answer'}: {error.message}", 300)
        return {name: entry[name] for name in self._properties if name in entry}
