"""One stage at work: batches, the budget, checks, and work sent back."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fleetable.apps.funnel.candidate import Answer, Candidate, CandidateEvent, Failed, Lesson
from fleetable.apps.funnel.settings import PRODUCT, VERIFY, Stage
from fleetable.apps.funnel.stages.accounts import MAX_REASON, UNFUNDED, CampaignAccounts, StageAccount, StageBudget
from fleetable.apps.funnel.stages.agents import StageAgents
from fleetable.apps.funnel.stages.circuit_breaker import WAVE, CircuitBreaker
from fleetable.apps.funnel.stages.recorder import CallRecorder
from fleetable.apps.funnel.stages.scripts import Scripted
from fleetable.core.errors import shorten
from fleetable.core.items import Row, cell_text
from fleetable.journal.budget import Cost


@dataclass
class _Job:
    candidates: list[Candidate]
    attempt: int = 0
    returned: dict[str, str] = field(default_factory=dict)
    """Why each one's last answer was sent back."""


def number(value: object) -> float | None:
    """A table's cells are text."""
    try:
        found = float(value)  # pyright: ignore[reportArgumentType]
    except (TypeError, ValueError, OverflowError):
        return None
    return found if math.isfinite(found) else None


class StageRunner:
    def __init__(
        self,
        stage: Stage,
        desk: CallRecorder,
        books: CampaignAccounts,
        account: StageAccount,
        view: Callable[[Candidate], Row],
        lessons: Sequence[Lesson] = (),
        salt: int = 0,
        *,
        factual: bool = False,
    ) -> None:
        """What a `factual` stage finds is shown to the verifier."""
        self.stage, self.account, self._budget = stage, account, StageBudget(stage.budget)
        self._desk, self._books, self._view, self._factual = desk, books, view, factual
        self._crew = StageAgents(stage, desk, account, self._budget, lessons, salt) if stage.prompt else None
        self._script = (
            Scripted(stage, VERIFY if stage.name == VERIFY else stage.kind, desk) if stage.is_scripted else None
        )
        self._check = stage.check and Scripted(stage.check, "check", desk)
        size = worker.size if (worker := self._crew or self._script) else 1
        self._size = size if isinstance(size, int) else None
        self.window = self._size and self._size * min(WAVE, 8 * (worker.at_once if worker else 64))
        """How many candidates it takes at a time. None is all of them."""
        self.proposals: list[tuple[Candidate, dict[str, object]]] = []
        self.vitals = CircuitBreaker(stage, desk)

    async def through(self, candidates: list[Candidate]) -> list[Candidate]:
        """Those that it keeps, in the order given."""
        answers, kept = await self.answers(candidates), []
        for candidate in candidates:
            answer = answers.get(candidate)
            if answer is None:
                self._books.leave(self.account, candidate, "unfunded", UNFUNDED)
                continue
            if answer.error:
                self._books.leave(self.account, candidate, "set_aside", answer.error, answer)
                continue
            (candidate.facts if self._factual else candidate.opinions).update(answer.fields)
            self.proposals += [(candidate, proposal) for proposal in answer.followups if self.stage.followups]
            if answer.keep:
                fields = {name: value for name, value in answer.fields.items() if name != "dossier"}
                what = "kept" if self.stage.kind == "filter" else "done"
                candidate.trail.append(
                    CandidateEvent(self.account.name, what, shorten(answer.reason, MAX_REASON), fields, answer.call)
                )
                kept.append(candidate)
            else:
                self._books.leave(self.account, candidate, "dropped", answer.reason or self._refusal(), answer)
        return kept

    def _refusal(self) -> str:
        return f"{self.stage.code or f'the {self.stage.worker}'} said no, and gave no reason"

    async def answers(self, candidates: list[Candidate]) -> dict[Candidate, Answer]:
        """One that the budget could not cover has none."""
        found: dict[Candidate, Answer] = {}
        if self._crew:
            found = {c: Answer(error=fault) for c in candidates if (fault := self._crew.fault(self._view(c)))}
        ready = [c for c in candidates if c not in found]
        failure = await self._work_off(ready, found)
        if failure and self._script and not self._size:
            # A script that takes all at once may compare them, so its answers on the halves won't do.
            sound = [candidate for candidate in ready if not found[candidate].error]
            has_culprit = len(sound) < len(ready)
            found |= await self.answers(sound) if has_culprit else dict.fromkeys(sound, Answer(error=str(failure)))
        return found

    async def _work_off(self, ready: list[Candidate], found: dict[Candidate, Answer]) -> Failed | None:
        """Gives the first failure of a call, if there was one."""
        size, failure = self._size or len(ready) or 1, None
        queue = deque(_Job(ready[start : start + size]) for start in range(0, len(ready), size))
        while queue:
            wave, _ = self._budget.wave(queue, self._worst, self.vitals.wave)
            outcomes = await self._desk.gather(self._attempt(job) for job in wave)
            failure = failure or next((outcome for outcome in outcomes if isinstance(outcome, Failed)), None)
            again = [more for pair in zip(wave, outcomes, strict=True) for more in self._settle(*pair, found)]
            queue.extendleft(reversed(again))
            await self.vitals.check()
        return failure

    def _worst(self, job: _Job) -> Cost:
        return self._crew.worst([self._view(c) for c in job.candidates], job.returned) if self._crew else Cost()

    async def _attempt(self, job: _Job) -> list[tuple[Answer, str]] | Failed:
        """Each candidate's answer, and what is wrong with it."""
        rows = [self._view(candidate) for candidate in job.candidates]
        try:
            answers = await self._work(rows, job)
            problems = [answer.error or self._misshapen(answer) for answer in answers]
            for inspect in (self._checked, self._reviewed):
                sound = [n for n, problem in enumerate(problems) if not problem]
                objections = await inspect([rows[n] for n in sound], [answers[n] for n in sound], job.attempt)
                for n, objection in zip(sound, objections, strict=False):
                    problems[n] = objection
        except Failed as failure:
            return failure
        return list(zip(answers, problems, strict=True))

    async def _work(self, rows: list[Row], job: _Job) -> list[Answer]:
        if self._crew:
            return await self._crew.answer(rows, job.returned, job.attempt)
        if self._script:
            return await self._script.answer(rows)
        return [Answer(fields={PRODUCT[self.stage.kind]: row.get(self.stage.by)}) for row in rows]

    def _misshapen(self, answer: Answer) -> str:
        if not (answer.keep and (name := PRODUCT.get(self.stage.kind))):
            return ""
        value = answer.fields.get(name)
        answer.fields[name] = made = number(value) if name == "score" else cell_text(value).strip() or None
        wanted = "a number" if name == "score" else "text"
        return f"`{self.stage.by or name}` should be {wanted}, not {shorten(repr(value), 60)}" * (made is None)

    async def _checked(self, rows: list[Row], answers: list[Answer], attempt: int) -> list[str]:
        if not (self._check and rows):
            return []
        merged = [
            Row({**row, **answer.fields, "keep": answer.keep, "reason": answer.reason})
            for row, answer in zip(rows, answers, strict=True)
        ]
        size = self._check.size if isinstance(self._check.size, int) else len(merged)
        results: list[Answer] = []
        for part in (merged[start : start + size] for start in range(0, len(merged), size)):
            try:
                results += await self._check.answer(part)
            except Failed as failure:
                if failure.lost:
                    raise
                results += [Answer(error=str(failure))] * len(part)
        return [
            f"the check failed: {one.error or one.reason or 'it said no'}" * bool(one.error or not one.keep)
            for one in results
        ]

    async def _reviewed(self, rows: list[Row], answers: list[Answer], attempt: int) -> list[str]:
        return await self._crew.review(rows, answers, attempt) if self._crew else []

    def _settle(
        self, job: _Job, outcome: list[tuple[Answer, str]] | Failed, found: dict[Candidate, Answer]
    ) -> list[_Job]:
        """Record what is final, and give what must run again."""
        if isinstance(outcome, Failed):
            if outcome.divisible and (half := len(job.candidates) // 2):
                return [
                    _Job(part, job.attempt, job.returned) for part in (job.candidates[:half], job.candidates[half:])
                ]
            self.vitals.failed(outcome)
            self.account.note("lost_calls" if outcome.lost else "failed_calls")
            found |= dict.fromkeys(job.candidates, Answer(error=str(outcome), lost=outcome.lost))
            return []
        again = _Job([], job.attempt + 1)
        for candidate, (answer, problem) in zip(job.candidates, outcome, strict=True):
            if problem and self._crew and job.attempt < self.stage.send_back:
                candidate.trail.append(CandidateEvent(self.account.name, "sent_back", shorten(problem, MAX_REASON)))
                self.account.note("sent_back")
                again.candidates.append(candidate)
                again.returned[candidate.id] = problem + ("" if answer.error else f"\n  {self._crew.quoted(answer)}")
            else:
                found[candidate] = Answer(error=problem) if problem else answer
        if not all(problem for _, problem in outcome):
            self.vitals.worked()
        elif self._crew and not again.candidates:
            self.vitals.failed(Failed(outcome[0][1]))
        return [again] * bool(again.candidates)
