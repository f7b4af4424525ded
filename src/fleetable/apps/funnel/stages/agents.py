"""These agents work on a stage's candidates one by one or in batches, and a supervisor may review their answers."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from fleetable.apps.funnel.accounts import StageAccount
from fleetable.apps.funnel.candidate import Lesson, StageAnswer
from fleetable.apps.funnel.recorder import CallRecorder
from fleetable.apps.funnel.settings import FunnelStage
from fleetable.apps.funnel.stages.agent_caller import AgentCaller
from fleetable.apps.funnel.stages.budget import StageBudget
from fleetable.apps.funnel.stages.forms import AnswerForm, card, lessons_text, tagged, text_of
from fleetable.core.errors import InputError
from fleetable.core.hashing import digest
from fleetable.core.items import Row, cell_text
from fleetable.core.prompts import clip, prompt, prompt_version
from fleetable.core.templates import is_template, render
from fleetable.journal.budget import Cost
from fleetable.runtime.ask import object_schema

CUT_OFF = "\n\n[Cut off by `max_tokens`.]"
_TEXT = {"type": "string"}
_BOOLEAN = {"type": "boolean"}


def _properties(stage: FunnelStage) -> dict[str, Any]:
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


def _answer(filled: dict[str, Any] | str, call: str) -> StageAnswer:
    if isinstance(filled, str):
        return StageAnswer(error=filled, call=call)
    keep = filled.pop("keep", True)
    reason = filled.pop("reason", "")
    followups = filled.pop("followups", [])
    return StageAnswer(keep, cell_text(reason), filled, followups, call=call)


def _objection(review: dict[str, Any] | str) -> str:
    if isinstance(review, str):
        return f"the supervisor gave no verdict: {review}"
    return "" if review["accept"] else f"the supervisor objects: {review.get('reason', '')}"


class StageAgents:
    def __init__(
        self,
        stage: FunnelStage,
        recorder: CallRecorder,
        account: StageAccount,
        budget: StageBudget,
        lessons: Sequence[Lesson],
        salt: int,
        *,
        hide_ids: bool = False,
    ) -> None:
        self._hide_ids = hide_ids and prompt_version() >= 2
        self._stage = stage
        self._task = text_of(stage.prompt, recorder)
        self._workers = AgentCaller(stage, recorder, account, budget, salt)
        self.size: int | str = stage.batch or 1
        self.at_once = self._workers.at_once
        self._form = None if stage.kind == "report" else AnswerForm(_properties(stage), self.size != 1)
        self._lessons = lessons_text(stage, lessons)
        self._supervisor = stage.supervisor and AgentCaller(stage, recorder, account, budget, salt, "-supervisor")
        self._standard = text_of(stage.supervisor.prompt, recorder) if stage.supervisor else ""
        self._review = AnswerForm({"reason": _TEXT, "accept": _BOOLEAN}, self.size != 1)

    def fault(self, row: Row) -> str:
        """Say why no prompt can be made of this candidate, or return an empty string if one can."""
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

    async def answer(self, rows: Sequence[Row], returned: Mapping[str, str], attempt: int) -> list[StageAnswer]:
        ids = [self._shown_id(row) for row in rows]
        reply = await self._workers.ask(self._message(rows, returned), self._form and self._form.schema, (ids, attempt))
        if not self._form:
            dossier = reply.text.strip()
            if reply.cut:
                dossier += CUT_OFF
            return [StageAnswer(fields={"dossier": dossier}, call=reply.call)]
        return [_answer(one, reply.call) for one in self._form.read(reply.text, ids).values()]

    async def review(self, rows: Sequence[Row], answers: Sequence[StageAnswer], attempt: int) -> list[str]:
        """Return the supervisor's objection to each answer, which is empty if it has none."""
        if not (self._supervisor and rows):
            return [""] * len(rows)
        ids = [self._shown_id(row) for row in rows]
        work = tagged({id: self.quoted(answer) for id, answer in zip(ids, answers, strict=True)})
        text = prompt("fleets/funnel/supervise", standard=self._standard, task=self._asked(rows, {}), work=work)
        reply = await self._supervisor.ask(f"{text}\n\n{self._review.request()}", self._review.schema, (ids, attempt))
        return [_objection(review) for review in self._review.read(reply.text, ids).values()]

    def quoted(self, answer: StageAnswer) -> str:
        if not self._form:
            return answer.fields["dossier"]
        decision = {"keep": answer.keep} if self._stage.kind == "filter" else {}
        return json.dumps({"reason": answer.reason} | answer.fields | decision, ensure_ascii=False)

    def _shown_id(self, row: Row) -> str:
        """An id such as `known-1` would tell agents what to keep, and so inflate recall. So all ids look alike."""
        return digest("candidate", row["id"])[:12] if self._hide_ids else row["id"]

    def _message(self, rows: Sequence[Row], returned: Mapping[str, str]) -> str:
        parts = (self._lessons, self._asked(rows, returned), self._form and self._form.request())
        return "\n\n".join(filter(None, parts))

    def _asked(self, rows: Sequence[Row], returned: Mapping[str, str]) -> str:
        if is_template(self._task):
            text = render(self._task, rows[0])
        else:
            cards = tagged({self._shown_id(row): card(self._stage.show, row) for row in rows})
            text = prompt("fleets/funnel/work", task=self._task, candidates=cards)
        notes = "\n".join(
            f"- {self._shown_id(row)}: {clip(returned[row['id']], 4000)}" for row in rows if row["id"] in returned
        )
        return f"{text}\n\n{prompt('fleets/funnel/returned', notes=notes)}" if notes else text
