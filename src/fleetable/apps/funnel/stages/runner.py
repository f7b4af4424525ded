"""A stage's runner cuts candidates into batches, funds them, checks the answers, and sends faulty work back."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fleetable.apps.funnel.accounts import MAX_REASON, CampaignAccounts, StageAccount
from fleetable.apps.funnel.candidate import CallFailed, Candidate, CandidateEvent, Lesson, StageAnswer, as_number
from fleetable.apps.funnel.recorder import CallRecorder
from fleetable.apps.funnel.settings import PRODUCT, VERIFY, FunnelStage
from fleetable.apps.funnel.stages.agents import StageAgents
from fleetable.apps.funnel.stages.budget import UNFUNDED, StageBudget
from fleetable.apps.funnel.stages.circuit_breaker import WAVE, CircuitBreaker
from fleetable.apps.funnel.stages.scripts import ScriptRunner
from fleetable.core.errors import shorten
from fleetable.core.items import Row, cell_text
from fleetable.journal.budget import Cost


@dataclass
class _Batch:
    candidates: list[Candidate]
    attempt: int = 0
    returned: dict[str, str] = field(default_factory=dict)
    """This says why each candidate's last answer was sent back."""


class StageRunner:
    def __init__(
        self,
        stage: FunnelStage,
        recorder: CallRecorder,
        accounts: CampaignAccounts,
        account: StageAccount,
        view: Callable[[Candidate], Row],
        lessons: Sequence[Lesson] = (),
        salt: int = 0,
        *,
        factual: bool = False,
    ) -> None:
        """What a `factual` stage finds is shown to the verifier."""
        self.stage = stage
        self.account = account
        self._recorder = recorder
        self._accounts = accounts
        self._view = view
        self._factual = factual
        self._budget = StageBudget(stage.budget)
        self._agents = None
        if stage.prompt:
            self._agents = StageAgents(
                stage, recorder, account, self._budget, lessons, salt, hide_ids=accounts.plants_rows
            )
        self._script = (
            ScriptRunner(stage, VERIFY if stage.name == VERIFY else stage.kind, recorder) if stage.is_scripted else None
        )
        self._check = stage.check and ScriptRunner(stage.check, "check", recorder)
        worker = self._agents or self._script
        size = worker.size if worker else 1
        self._size = size if isinstance(size, int) else None
        self.window = self._size and self._size * min(WAVE, 8 * (worker.at_once if worker else 64))
        """The stage takes this many candidates at a time. None means all of them."""
        self.proposals: list[tuple[Candidate, dict[str, object]]] = []
        self.breaker = CircuitBreaker(stage, recorder)

    async def process(self, candidates: list[Candidate]) -> list[Candidate]:
        """Return the candidates that the stage keeps, in the order given."""
        answers = await self.answers(candidates)
        kept = []
        for candidate in candidates:
            answer = answers.get(candidate)
            if answer is None:
                self._accounts.leave(self.account, candidate, "unfunded", UNFUNDED)
                continue
            if answer.error:
                self._accounts.leave(self.account, candidate, "set_aside", answer.error, answer)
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
                self._accounts.leave(self.account, candidate, "dropped", answer.reason or self._refusal(), answer)
        return kept

    def _refusal(self) -> str:
        return f"{self.stage.code or f'the {self.stage.worker}'} said no, and gave no reason"

    async def answers(self, candidates: list[Candidate]) -> dict[Candidate, StageAnswer]:
        """Get each candidate's answer. A candidate that the budget could not cover has none."""
        found: dict[Candidate, StageAnswer] = {}
        if self._agents:
            found = {c: StageAnswer(error=fault) for c in candidates if (fault := self._agents.fault(self._view(c)))}
        ready = [c for c in candidates if c not in found]
        failure = await self._run_batches(ready, found)
        if failure and self._script and not self._size:
            # A script that takes all at once may compare them, so its answers on the halves won't do.
            sound = [candidate for candidate in ready if not found[candidate].error]
            has_culprit = len(sound) < len(ready)
            found |= await self.answers(sound) if has_culprit else dict.fromkeys(sound, StageAnswer(error=str(failure)))
        return found

    async def _run_batches(self, ready: list[Candidate], found: dict[Candidate, StageAnswer]) -> CallFailed | None:
        """Put the answers in `found`, and return the first failure of a call, if there was one."""
        size = self._size or len(ready) or 1
        failure = None
        queue = deque(_Batch(ready[start : start + size]) for start in range(0, len(ready), size))
        while queue:
            wave, _ = self._budget.wave(queue, self._worst, self.breaker.wave)
            outcomes = await self._recorder.gather(self._attempt(batch) for batch in wave)
            failure = failure or next((outcome for outcome in outcomes if isinstance(outcome, CallFailed)), None)
            again = [more for pair in zip(wave, outcomes, strict=True) for more in self._settle(*pair, found)]
            queue.extendleft(reversed(again))
            await self.breaker.check()
        return failure

    def _worst(self, batch: _Batch) -> Cost:
        return self._agents.worst([self._view(c) for c in batch.candidates], batch.returned) if self._agents else Cost()

    async def _attempt(self, batch: _Batch) -> list[tuple[StageAnswer, str]] | CallFailed:
        """Return each candidate's answer, and what is wrong with it."""
        rows = [self._view(candidate) for candidate in batch.candidates]
        try:
            answers = await self._work(rows, batch)
            problems = [answer.error or self._convert_product(answer) for answer in answers]
            for inspect in (self._checked, self._reviewed):
                sound = [n for n, problem in enumerate(problems) if not problem]
                objections = await inspect([rows[n] for n in sound], [answers[n] for n in sound], batch.attempt)
                for n, objection in zip(sound, objections, strict=False):
                    problems[n] = objection
        except CallFailed as failure:
            return failure
        return list(zip(answers, problems, strict=True))

    async def _work(self, rows: list[Row], batch: _Batch) -> list[StageAnswer]:
        if self._agents:
            return await self._agents.answer(rows, batch.returned, batch.attempt)
        if self._script:
            return await self._script.answer(rows)
        return [StageAnswer(fields={PRODUCT[self.stage.kind]: row.get(self.stage.by)}) for row in rows]

    def _convert_product(self, answer: StageAnswer) -> str:
        """Convert the field that this kind of stage must set, and say what is wrong with it, if anything."""
        name = PRODUCT.get(self.stage.kind)
        if not (answer.keep and name):
            return ""
        value = answer.fields.get(name)
        answer.fields[name] = as_number(value) if name == "score" else cell_text(value).strip() or None
        if answer.fields[name] is not None:
            return ""
        wanted = "a number" if name == "score" else "text"
        return f"`{self.stage.by or name}` should be {wanted}, not {shorten(repr(value), 60)}"

    async def _checked(self, rows: list[Row], answers: list[StageAnswer], attempt: int) -> list[str]:
        if not (self._check and rows):
            return []
        merged = [
            Row({**row, **answer.fields, "keep": answer.keep, "reason": answer.reason})
            for row, answer in zip(rows, answers, strict=True)
        ]
        size = self._check.size if isinstance(self._check.size, int) else len(merged)
        results: list[StageAnswer] = []
        for part in (merged[start : start + size] for start in range(0, len(merged), size)):
            try:
                results += await self._check.answer(part)
            except CallFailed as failure:
                if failure.lost:
                    raise
                results += [StageAnswer(error=str(failure))] * len(part)
        return [_check_failure(result) for result in results]

    async def _reviewed(self, rows: list[Row], answers: list[StageAnswer], attempt: int) -> list[str]:
        return await self._agents.review(rows, answers, attempt) if self._agents else []

    def _settle(
        self, batch: _Batch, outcome: list[tuple[StageAnswer, str]] | CallFailed, found: dict[Candidate, StageAnswer]
    ) -> list[_Batch]:
        """Record what is final, and give what must run again."""
        if isinstance(outcome, CallFailed):
            if outcome.divisible and (half := len(batch.candidates) // 2):
                return [
                    _Batch(part, batch.attempt, batch.returned)
                    for part in (batch.candidates[:half], batch.candidates[half:])
                ]
            self.breaker.failed(outcome)
            self.account.note("lost_calls" if outcome.lost else "failed_calls")
            found |= dict.fromkeys(batch.candidates, StageAnswer(error=str(outcome), lost=outcome.lost))
            return []
        again = _Batch([], batch.attempt + 1)
        for candidate, (answer, problem) in zip(batch.candidates, outcome, strict=True):
            if problem and self._agents and batch.attempt < self.stage.send_back:
                candidate.trail.append(CandidateEvent(self.account.name, "sent_back", shorten(problem, MAX_REASON)))
                self.account.note("sent_back")
                again.candidates.append(candidate)
                again.returned[candidate.id] = problem + ("" if answer.error else f"\n  {self._agents.quoted(answer)}")
            else:
                found[candidate] = StageAnswer(error=problem) if problem else answer
        if not all(problem for _, problem in outcome):
            self.breaker.worked()
        elif self._agents and not again.candidates:
            self.breaker.failed(CallFailed(outcome[0][1]))
        return [again] if again.candidates else []


def _check_failure(result: StageAnswer) -> str:
    if result.keep and not result.error:
        return ""
    return f"the check failed: {result.error or result.reason or 'it said no'}"
