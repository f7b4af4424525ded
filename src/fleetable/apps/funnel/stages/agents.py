"""The agents of a stage that works candidate by candidate, and their supervisor."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from fleetable.apps.funnel.candidate import Answer, Lesson
from fleetable.apps.funnel.settings import Stage
from fleetable.apps.funnel.stages.accounts import StageAccount, StageBudget
from fleetable.apps.funnel.stages.agent_caller import AgentCaller
from fleetable.apps.funnel.stages.forms import Form, card, lessons_text, tagged, text_of
from fleetable.apps.funnel.stages.recorder import CallRecorder
from fleetable.core.errors import InputError
from fleetable.core.items import Row, cell_text
from fleetable.core.prompts import clip, prompt
from fleetable.core.templates import is_template, render
from fleetable.journal.budget import Cost
from fleetable.runtime.ask import object_schema

CUT_OFF = "\n\n[Cut off by `max_tokens`.]"
_TEXT, _BOOLEAN = {"type": "string"}, {"type": "boolean"}


def _properties(stage: Stage) -> dict[str, Any]:
    """Reasons come first, so that a model writes them before it decides."""
    found: dict[str, Any] = {"reason": _TEXT} if stage.kind != "map" else {}
    found |= stage.fields | {"filter": {"keep": _BOOLEAN}, "group": {"group": _TEXT}}.get(stage.kind, {})
    if stage.followups:
        priority = {"type": "number", "description": "From 0 to 1: how much it deserves the remaining budget."}
        found["followups"] = {
            "type": "array",
            "description": "New candidates that this one suggests, if any.",
            "items": object_schema(stage.followups.fields | {"priority": priority}),
        }
    return found


def _answer(filled: dict[str, Any] | str, call: str) -> Answer:
    if isinstance(filled, str):
        return Answer(error=filled, call=call)
    keep, reason, followups = filled.pop("keep", True), filled.pop("reason", ""), filled.pop("followups", [])
    return Answer(keep, cell_text(reason), filled, followups, call=call)


class StageAgents:
    def __init__(
        self,
        stage: Stage,
        desk: CallRecorder,
        account: StageAccount,
        budget: StageBudget,
        lessons: Sequence[Lesson],
        salt: int,
    ) -> None:
        self._stage, self._task = stage, text_of(stage.prompt, desk)
        self._workers = AgentCaller(stage, desk, account, budget, salt)
        self.size: int | str = stage.batch or 1
        self.at_once = self._workers.at_once
        self._form = None if stage.kind == "report" else Form(_properties(stage), self.size != 1)
        self._lessons = lessons_text(stage, lessons)
        self._supervisor = stage.supervisor and AgentCaller(stage, desk, account, budget, salt, "-supervisor")
        self._standard = text_of(stage.supervisor.prompt, desk) if stage.supervisor else ""
        self._review = Form({"reason": _TEXT, "accept": _BOOLEAN}, self.size != 1)

    def fault(self, row: Row) -> str:
        """Why no prompt can be made of this candidate."""
        try:
            self._asked([row], {})
        except InputError as error:
            return str(error)
        return ""

    def worst(self, rows: Sequence[Row], returned: Mapping[str, str]) -> Cost:
        size = len(self._message(rows, returned).encode()) + len(self._form.request() if self._form else "")
        costs = [self._workers.worst(size)]
        if self._supervisor:
            more = self._workers.reply_bytes + len(self._standard.encode()) + 2 * len(self._review.request())
            costs.append(self._supervisor.worst(size + more))
        return Cost(sum(cost.tokens for cost in costs), sum(cost.usd or 0 for cost in costs))

    async def answer(self, rows: Sequence[Row], returned: Mapping[str, str], attempt: int) -> list[Answer]:
        ids = [row["id"] for row in rows]
        said = await self._workers.ask(self._message(rows, returned), self._form and self._form.schema, (ids, attempt))
        if not self._form:
            return [Answer(fields={"dossier": said.text.strip() + CUT_OFF * said.cut}, call=said.call)]
        return [_answer(one, said.call) for one in self._form.read(said.text, ids).values()]

    async def review(self, rows: Sequence[Row], answers: Sequence[Answer], attempt: int) -> list[str]:
        """The supervisor's objection to each answer, or nothing."""
        if not (self._supervisor and rows):
            return [""] * len(rows)
        ids = [row["id"] for row in rows]
        work = tagged({id: self.quoted(answer) for id, answer in zip(ids, answers, strict=True)})
        text = prompt("fleets/funnel/supervise", standard=self._standard, task=self._asked(rows, {}), work=work)
        said = await self._supervisor.ask(f"{text}\n\n{self._review.request()}", self._review.schema, (ids, attempt))
        return [
            f"the supervisor gave no verdict: {one}"
            if isinstance(one, str)
            else f"the supervisor objects: {one.get('reason', '')}" * (not one["accept"])
            for one in self._review.read(said.text, ids).values()
        ]

    def quoted(self, answer: Answer) -> str:
        if not self._form:
            return answer.fields["dossier"]
        decision = {"keep": answer.keep} if self._stage.kind == "filter" else {}
        return json.dumps({"reason": answer.reason} | answer.fields | decision, ensure_ascii=False)

    def _message(self, rows: Sequence[Row], returned: Mapping[str, str]) -> str:
        parts = (self._lessons, self._asked(rows, returned), self._form and self._form.request())
        return "\n\n".join(filter(None, parts))

    def _asked(self, rows: Sequence[Row], returned: Mapping[str, str]) -> str:
        if is_template(self._task):
            text = render(self._task, rows[0])
        else:
            cards = tagged({row["id"]: card(self._stage.show, row) for row in rows})
            text = prompt("fleets/funnel/work", task=self._task, candidates=cards)
        notes = "\n".join(f"- {row['id']}: {clip(returned[row['id']], 4000)}" for row in rows if row["id"] in returned)
        return f"{text}\n\n{prompt('fleets/funnel/returned', notes=notes)}" if notes else text
