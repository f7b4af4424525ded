"""One pass of a funnel, from the source to the verifier. Candidates stream, and only `rank` and `group` hold them all."""

from collections.abc import AsyncIterator, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from fleetable.apps.funnel.candidate import Candidate, CandidateEvent, Lesson, VerifierVerdict
from fleetable.apps.funnel.settings import SOURCE, VERIFY, FunnelPlan, Stage
from fleetable.apps.funnel.stages import selection
from fleetable.apps.funnel.stages.accounts import CampaignAccounts, StageAccount
from fleetable.apps.funnel.stages.intake import Intake
from fleetable.apps.funnel.stages.recorder import CallRecorder
from fleetable.apps.funnel.stages.runner import StageRunner, number
from fleetable.apps.funnel.stages.tournament import Tournament
from fleetable.core.hashing import digest
from fleetable.core.items import Row

Flow = AsyncIterator[list[Candidate]]


class ShortlistEntry(Struct, omit_defaults=True):
    """A candidate that goes to the verifier."""

    id: str
    shown: dict[str, Any]
    fields: dict[str, Any]
    trail: list[CandidateEvent]
    dossier: str = ""
    rejected_by: str = ""
    """Set on a reject that is verified as part of the audit."""
    verdict: VerifierVerdict | None = None


class CampaignResult(Struct):
    accounts: list[StageAccount]
    audit: StageAccount
    entries: list[ShortlistEntry]
    planted: dict[str, int]
    usd_each: float | None
    """Of a verification whose verdict names no cost."""
    population: int = 0
    rejected: dict[str, list[CandidateEvent]] = {}
    """Of a rerun: the trails of what the first run sent to the verifier."""


@dataclass(frozen=True)
class CampaignContext:
    """What sets one pass of a plan apart from another."""

    lessons: Sequence[Lesson] = ()
    sent: Collection[str] = ()
    """What went to the verifier in earlier rounds."""
    rerun: int = 0
    sample: int | None = None


class Campaign:
    def __init__(
        self,
        plan: FunnelPlan,
        desk: CallRecorder,
        setting: CampaignContext = CampaignContext(),
        archive: Callable[[Candidate], None] = lambda _: None,
    ) -> None:
        self._plan, self._desk, self._setting = plan, desk, setting
        self.books = CampaignAccounts(plan, archive)
        self._intake = Intake(plan, desk, self.books)
        stages = plan.stages
        first = next((n for n, stage in enumerate(stages) if stage.prompt or stage.kind == "rank"), len(stages))
        self._forgets_at = next((n for n, stage in enumerate(stages) if n == first or stage.top), len(stages) - 1)
        """Scripts before this see the same batches in every round, and so are reused."""
        self._reports_from = max((n + 1 for n, stage in enumerate(stages) if stage.kind != "report"), default=0)
        agents = next((n for n, stage in enumerate(stages) if stage.prompt), len(stages))
        self._stations = {
            stage.name: self._station(stage, self.books.accounts[stage.name], n < agents)
            for n, stage in enumerate(stages)
            if not stage.is_pairwise
        }

    def _station(self, stage: Stage, account: StageAccount, factual: bool = False) -> StageRunner:
        view = self._blind if stage.kind == "report" else Candidate.view
        lessons, factual = self._setting.lessons, factual and stage.kind not in ("rank", "report")
        return StageRunner(stage, self._desk, self.books, account, view, lessons, self._setting.rerun, factual=factual)

    def _blind(self, candidate: Candidate) -> Row:
        return candidate.blind(self._plan.verify.show)

    async def run(self) -> CampaignResult:
        flow = self._intake.chunks(self._setting.sample)
        for index in range(len(self._plan.stages)):
            flow = self._stage(index, flow)
        shortlist = [candidate async for chunk in flow for candidate in self._without_planted(chunk)]
        for candidate in shortlist:
            self.books.close(candidate)
        audited = [] if self._setting.sample or self._setting.rerun else await self._audited()
        entries = await self._verified([*(("", candidate) for candidate in shortlist), *audited])
        if self.books.known and not self._setting.sample:
            self.books.planted[SOURCE] += len(self.books.known)
        verify = self._plan.verify
        usd = 0 if verify.usd is None and verify.is_scripted else verify.usd
        accounts, planted = list(self.books.accounts.values()), dict(+self.books.planted)
        return CampaignResult(accounts, self.books.audit, entries, planted, usd, self._intake.population)

    async def _stage(self, index: int, flow: Flow) -> Flow:
        stage, books = self._plan.stages[index], self.books
        account, station = books.accounts[stage.name], self._stations.get(stage.name)
        worker, held = station or self._tournament(stage, account), list[Candidate]()
        async for window in _windows(self._entering(index, flow), station.window if station else None):
            kept = await worker.through(window)
            if stage.kind in ("rank", "group"):
                held += kept
            else:
                yield books.onward(account, kept)
        await worker.vitals.check(at_end=True)
        if stage.kind == "rank":
            yield books.onward(account, selection.rank(stage, held, self._setting.lessons, books, account))
        elif stage.kind == "group":
            yield books.onward(account, selection.group(stage, held, books, account))
        while station and station.proposals:
            yield await self._followed_up(index, station)

    def _tournament(self, stage: Stage, account: StageAccount) -> Tournament:
        setting = self._setting
        return Tournament(stage, self._desk, self.books, account, setting.lessons, setting.rerun, self._plan.seed)

    async def _entering(self, index: int, flow: Flow) -> Flow:
        async for chunk in flow:
            yield self._enter(index, chunk)

    def _enter(self, index: int, chunk: list[Candidate]) -> list[Candidate]:
        account, sent = self.books.accounts[self._plan.stages[index].name], self._setting.sent
        self.books.enter(account, chunk)
        if index == self._forgets_at and sent:
            for candidate in (candidate for candidate in chunk if candidate.id in sent):
                self.books.leave(account, candidate, "sent_earlier", "it went to the verifier in an earlier round")
            chunk = [candidate for candidate in chunk if candidate.id not in sent]
        return self._without_planted(chunk) if index == self._reports_from else chunk

    def _without_planted(self, chunk: list[Candidate]) -> list[Candidate]:
        """They have shown what they were planted for, and need neither a dossier nor a verdict."""
        for candidate in (candidate for candidate in chunk if candidate.role == "planted"):
            self.books.close(candidate)
        return [candidate for candidate in chunk if candidate.role != "planted"]

    async def _followed_up(self, index: int, station: StageRunner) -> list[Candidate]:
        """The most wanted first. They pass every earlier map and filter, within what is left of each one's budget."""
        stage, account, source = station.stage, station.account, self.books.accounts[SOURCE]
        proposals, station.proposals, chunk = station.proposals, [], []
        proposals.sort(key=lambda proposal: -(number(proposal[1].get("priority")) or 0))
        for parent, proposal in (proposal for proposal in proposals if proposal[0].role != "planted"):
            fields = Row({name: value for name, value in proposal.items() if name != "priority"})
            candidate, first = self._intake.admit(
                fields, CandidateEvent(stage.name, "proposed", f"by work on {parent.id}")
            )
            source.entered += 1
            if first:
                self.books.leave(source, candidate, "duplicate", f"the same as {first}")
            elif stage.followups and account.notes.get("followups", 0) >= stage.followups.limit:
                self.books.leave(source, candidate, "unfunded", f"`{stage.name}` had reached its limit of follow-ups")
            else:
                account.note("followups")
                chunk += self.books.onward(source, [candidate])
        for n, earlier in enumerate(self._plan.stages[: index + 1]):
            chunk = self._enter(n, chunk)
            if earlier.kind in ("map", "filter"):
                chunk = await self._stations[earlier.name].through(chunk)
            self.books.onward(self.books.accounts[earlier.name], chunk)
        return chunk

    async def _audited(self) -> list[tuple[str, Candidate]]:
        """Rejects get dossiers too, or the verifier could tell them from the shortlist."""
        drawn = self.books.drawn()
        for _, candidate in drawn:
            candidate.role = "audit"
        for stage in self._plan.stages[self._reports_from :] if drawn else ():
            untried = [candidate for rejected_by, candidate in drawn if rejected_by != stage.name]
            await self._station(stage, self.books.audit).through(untried)
        return drawn

    async def _verified(self, chosen: list[tuple[str, Candidate]]) -> list[ShortlistEntry]:
        verify, verdicts = self._plan.verify, {}
        if verify.is_scripted:
            keys = verify.model_dump(by_alias=True, exclude_defaults=True, exclude={"usd", "show", "audit"})
            stage = Stage.model_validate(keys | {"name": VERIFY, "kind": "filter"})
            station = StageRunner(
                stage, self._desk, self.books, StageAccount(VERIFY, "filter", stage.worker), self._blind
            )
            shuffled = sorted((candidate for _, candidate in chosen), key=lambda candidate: digest(candidate.id))
            for candidate, answer in (await station.answers(shuffled)).items():
                usd = cost if (cost := number(answer.fields.get("usd"))) is None or cost >= 0 else None
                verdicts[candidate] = VerifierVerdict(
                    None if answer.error else answer.keep, usd, answer.error or answer.reason, stage.worker
                )
            await station.vitals.check(at_end=True)
        entries = []
        for rejected_by, candidate in chosen:
            shown, fields = self._blind(candidate), candidate.view()
            dossier, _ = str(shown.pop("dossier", "")), fields.pop("dossier", None)
            entries.append(
                ShortlistEntry(
                    candidate.id, shown, fields, candidate.trail, dossier, rejected_by, verdicts.get(candidate)
                )
            )
        return entries


async def _windows(flow: Flow, size: int | None) -> Flow:
    """The same windows however the candidates arrive, so that batches, and with them keys, stay the same."""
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
