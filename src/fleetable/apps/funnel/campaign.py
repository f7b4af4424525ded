"""A campaign is one pass of a funnel, from the source to the verifier.

Candidates stream through it, and only `rank` and `group` stages hold them all.
"""

from collections.abc import AsyncIterator, Callable, Collection, Sequence
from dataclasses import dataclass

from fleetable.apps.funnel.accounts import CampaignAccounts, StageAccount
from fleetable.apps.funnel.candidate import Candidate, CandidateEvent, Lesson, VerifierVerdict, as_number
from fleetable.apps.funnel.intake import Intake
from fleetable.apps.funnel.recorder import CallRecorder
from fleetable.apps.funnel.settings import SOURCE, VERIFY, FunnelPlan, FunnelStage
from fleetable.apps.funnel.shortlist import CampaignResult, ShortlistEntry
from fleetable.apps.funnel.stages import selection
from fleetable.apps.funnel.stages.runner import StageRunner
from fleetable.apps.funnel.stages.tournament import Tournament
from fleetable.core.hashing import digest
from fleetable.core.items import Row

Flow = AsyncIterator[list[Candidate]]


@dataclass(frozen=True)
class CampaignContext:
    """The context sets one pass of a plan apart from another."""

    lessons: Sequence[Lesson] = ()
    sent: Collection[str] = ()
    """These candidates went to the verifier in earlier rounds."""
    rerun: int = 0
    sample: int | None = None


class Campaign:
    def __init__(
        self,
        plan: FunnelPlan,
        recorder: CallRecorder,
        context: CampaignContext = CampaignContext(),
        archive: Callable[[Candidate], None] = lambda _: None,
    ) -> None:
        self._plan = plan
        self._recorder = recorder
        self._context = context
        self.accounts = CampaignAccounts(plan, archive)
        self._intake = Intake(plan, recorder, self.accounts)
        stages = plan.stages
        first = next((n for n, stage in enumerate(stages) if stage.prompt or stage.kind == "rank"), len(stages))
        self._drops_sent_at = next((n for n, stage in enumerate(stages) if n == first or stage.top), len(stages) - 1)
        """Candidates of earlier rounds leave at this stage. Scripts before it see the same batches, and so are reused."""
        self._reports_from = max((n + 1 for n, stage in enumerate(stages) if stage.kind != "report"), default=0)
        agents = next((n for n, stage in enumerate(stages) if stage.prompt), len(stages))
        self._runners = {
            stage.name: self._new_runner(stage, self.accounts.by_name[stage.name], n < agents)
            for n, stage in enumerate(stages)
            if not stage.is_pairwise
        }

    def _new_runner(self, stage: FunnelStage, account: StageAccount, factual: bool = False) -> StageRunner:
        view = self._blind if stage.kind == "report" else Candidate.view
        lessons = self._context.lessons
        factual = factual and stage.kind not in ("rank", "report")
        return StageRunner(
            stage, self._recorder, self.accounts, account, view, lessons, self._context.rerun, factual=factual
        )

    def _blind(self, candidate: Candidate) -> Row:
        return candidate.blind(self._plan.verify.show)

    async def run(self) -> CampaignResult:
        flow = self._intake.chunks(self._context.sample)
        for index in range(len(self._plan.stages)):
            flow = self._stage(index, flow)
        shortlist = [candidate async for chunk in flow for candidate in self._without_planted(chunk)]
        for candidate in shortlist:
            self.accounts.close(candidate)
        audited = [] if self._context.sample or self._context.rerun else await self._audited()
        entries = await self._verified([*(("", candidate) for candidate in shortlist), *audited])
        if self.accounts.known and not self._context.sample:
            self.accounts.planted[SOURCE] += len(self.accounts.known)
        verify = self._plan.verify
        usd = 0 if verify.usd is None and verify.is_scripted else verify.usd
        accounts = list(self.accounts.by_name.values())
        planted = {stage: count for stage, count in self.accounts.planted.items() if count}
        return CampaignResult(accounts, self.accounts.audit, entries, planted, usd, self._intake.population)

    async def _stage(self, index: int, flow: Flow) -> Flow:
        stage = self._plan.stages[index]
        accounts = self.accounts
        account = accounts.by_name[stage.name]
        runner = self._runners.get(stage.name)
        worker = runner or self._tournament(stage, account)
        held: list[Candidate] = []
        async for window in _windows(self._entering(index, flow), runner.window if runner else None):
            kept = await worker.process(window)
            if stage.kind in ("rank", "group"):
                held += kept
            else:
                yield accounts.onward(account, kept)
        await worker.breaker.check(at_end=True)
        if stage.kind == "rank":
            yield accounts.onward(account, selection.rank(stage, held, self._context.lessons, accounts, account))
        elif stage.kind == "group":
            yield accounts.onward(account, selection.group(stage, held, accounts, account))
        while runner and runner.proposals:
            yield await self._followed_up(index, runner)

    def _tournament(self, stage: FunnelStage, account: StageAccount) -> Tournament:
        context = self._context
        return Tournament(
            stage, self._recorder, self.accounts, account, context.lessons, context.rerun, self._plan.seed
        )

    async def _entering(self, index: int, flow: Flow) -> Flow:
        async for chunk in flow:
            yield self._enter(index, chunk)

    def _enter(self, index: int, chunk: list[Candidate]) -> list[Candidate]:
        account = self.accounts.by_name[self._plan.stages[index].name]
        sent = self._context.sent
        self.accounts.enter(account, chunk)
        if index == self._drops_sent_at and sent:
            for candidate in (candidate for candidate in chunk if candidate.id in sent):
                self.accounts.leave(account, candidate, "sent_earlier", "it went to the verifier in an earlier round")
            chunk = [candidate for candidate in chunk if candidate.id not in sent]
        return self._without_planted(chunk) if index == self._reports_from else chunk

    def _without_planted(self, chunk: list[Candidate]) -> list[Candidate]:
        """Planted candidates have shown what they were planted for, and need neither a dossier nor a verdict."""
        for candidate in (candidate for candidate in chunk if candidate.role == "planted"):
            self.accounts.close(candidate)
        return [candidate for candidate in chunk if candidate.role != "planted"]

    async def _followed_up(self, index: int, runner: StageRunner) -> list[Candidate]:
        """Admit follow-ups, the most wanted first. They pass each earlier map and filter, within its remaining budget."""
        stage, account = runner.stage, runner.account
        source = self.accounts.by_name[SOURCE]
        proposals = runner.proposals
        runner.proposals = []
        chunk: list[Candidate] = []
        proposals.sort(key=lambda proposal: -(as_number(proposal[1].get("priority")) or 0))
        for parent, proposal in proposals:
            if parent.role == "planted":
                continue
            fields = Row({name: value for name, value in proposal.items() if name != "priority"})
            candidate, first = self._intake.admit(
                fields, CandidateEvent(stage.name, "proposed", f"by work on {parent.id}")
            )
            source.entered += 1
            if first:
                self.accounts.leave(source, candidate, "duplicate", f"the same as {first}")
            elif stage.followups and account.notes.get("followups", 0) >= stage.followups.limit:
                self.accounts.leave(
                    source, candidate, "unfunded", f"`{stage.name}` had reached its limit of follow-ups"
                )
            else:
                account.note("followups")
                chunk += self.accounts.onward(source, [candidate])
        for n, earlier in enumerate(self._plan.stages[: index + 1]):
            chunk = self._enter(n, chunk)
            if earlier.kind in ("map", "filter"):
                chunk = await self._runners[earlier.name].process(chunk)
            self.accounts.onward(self.accounts.by_name[earlier.name], chunk)
        return chunk

    async def _audited(self) -> list[tuple[str, Candidate]]:
        """Rejects get dossiers too, or the verifier could tell them from the shortlist."""
        drawn = self.accounts.drawn()
        for _, candidate in drawn:
            candidate.role = "audit"
        for stage in self._plan.stages[self._reports_from :] if drawn else ():
            untried = [candidate for rejected_by, candidate in drawn if rejected_by != stage.name]
            await self._new_runner(stage, self.accounts.audit).process(untried)
        return drawn

    async def _verified(self, chosen: list[tuple[str, Candidate]]) -> list[ShortlistEntry]:
        verify = self._plan.verify
        verdicts = {}
        if verify.is_scripted:
            keys = verify.model_dump(by_alias=True, exclude_defaults=True, exclude={"usd", "show", "audit"})
            stage = FunnelStage.model_validate(keys | {"name": VERIFY, "kind": "filter"})
            runner = StageRunner(
                stage, self._recorder, self.accounts, StageAccount(VERIFY, "filter", stage.worker), self._blind
            )
            shuffled = sorted((candidate for _, candidate in chosen), key=lambda candidate: digest(candidate.id))
            for candidate, answer in (await runner.answers(shuffled)).items():
                usd = as_number(answer.fields.get("usd"))
                if usd is not None and usd < 0:
                    usd = None
                verdicts[candidate] = VerifierVerdict(
                    None if answer.error else answer.keep, usd, answer.error or answer.reason, stage.worker
                )
            await runner.breaker.check(at_end=True)
        entries = []
        for rejected_by, candidate in chosen:
            shown = self._blind(candidate)
            dossier = str(shown.pop("dossier", ""))
            fields = candidate.view()
            fields.pop("dossier", None)
            entries.append(
                ShortlistEntry(
                    candidate.id, shown, fields, candidate.trail, dossier, rejected_by, verdicts.get(candidate)
                )
            )
        return entries


async def _windows(flow: Flow, size: int | None) -> Flow:
    """Cut the same windows however the candidates arrive, so that batches, and with them keys, stay the same."""
    waiting: list[Candidate] = []
    async for chunk in flow:
        waiting += chunk
        if size:
            whole = len(waiting) - len(waiting) % size
            for start in range(0, whole, size):
                yield waiting[start : start + size]
            del waiting[:whole]
    if waiting:
        yield waiting
