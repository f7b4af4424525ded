"""These functions run a funnel from its folder: a pilot, a round, and reruns of that round."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from fleetable.apps.funnel import history
from fleetable.apps.funnel.accounts import StageAccount
from fleetable.apps.funnel.campaign import Campaign, CampaignContext
from fleetable.apps.funnel.candidate import Candidate, Lesson, VerifierVerdict
from fleetable.apps.funnel.history import Round
from fleetable.apps.funnel.preflight import check_plan
from fleetable.apps.funnel.recorder import KeyedRecorder
from fleetable.apps.funnel.results import pilot
from fleetable.apps.funnel.settings import FILE, FunnelFile
from fleetable.apps.funnel.shortlist import CampaignResult
from fleetable.apps.funnel.verification import sheet
from fleetable.core.errors import InputError, Stopped
from fleetable.core.files import writing_whole
from fleetable.core.hashing import digest
from fleetable.core.remote import CURRENT_CLUSTER
from fleetable.core.threads import call
from fleetable.core.yamlfile import read_yaml
from fleetable.journal.budget import Budget
from fleetable.journal.marks import put_marks, read_marks
from fleetable.journal.provenance import prompts_of_journal
from fleetable.runtime.runtime import Runtime, open_runtime
from fleetable.study.spec.arms import validate

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
NEXT_ROUND = 0

Watch = Callable[[list[StageAccount]], None]


@dataclass(frozen=True)
class FunnelOptions:
    retry: bool = False
    round: int | None = None
    """This round is run. The default is the latest, and `NEXT_ROUND` means the one after it."""
    reruns: int = 0
    watch: Watch | None = None
    encoding: str | None = None
    """The sheet of verdicts is read in this encoding."""
    ray: str | None = None


async def run_pilot(path: Path, size: int, options: FunnelOptions = FunnelOptions()) -> pilot.PilotResult:
    """Run a random sample, and forecast the whole campaign. Nothing goes out to people, and no round is recorded."""
    async with _opened(path, options) as funnel:
        context = replace(_context_of(funnel.choose_round()), sample=size)
        return pilot.forecast(funnel.plan, await funnel.campaign(context))


async def run(path: Path, options: FunnelOptions = FunnelOptions()) -> None:
    """Take in the sheet's new verdicts, run what is missing of the round, and send out its shortlist."""
    async with _opened(path, options) as funnel:
        await call(sheet.collect, path, encoding=options.encoding)
        round = funnel.choose_round()
        await funnel.save(round)  # before any call, so that a resumed round has the same lessons
        await funnel.run_round(round)
        await call(sheet.send, path, by_people=not funnel.plan.verify.is_scripted, encoding=options.encoding)
        for number in range(1, options.reruns + 1):
            await funnel.rerun(round, number)


def _context_of(round: Round) -> CampaignContext:
    return CampaignContext(round.lessons, set(round.sent))


@asynccontextmanager
async def _opened(path: Path, options: FunnelOptions) -> AsyncIterator["_FunnelRun"]:
    folder = history.funnel_folder(path)
    file = read_yaml(folder.root / FILE)
    with prompts_of_journal(folder.state):
        plan = validate(FunnelFile, file.data, file)
        check_plan(plan, folder, plan)
    async with open_runtime(folder, Budget.of(plan.limits)) as runtime:
        lock = runtime.store.try_lock("funnel")
        if lock is None:
            raise Stopped("Another process is running this funnel. When it has ended, the same command goes on.")
        runtime.cleanup.callback(lock.release)
        if options.ray:
            from fleetable.study.run.cluster.bundle import StudyBundle
            from fleetable.study.run.cluster.pool import open_cluster

            bundle = StudyBundle(folder, lambda: folder.digests(plan.files()), plan.limits.concurrency)
            CURRENT_CLUSTER.set(await runtime.cleanup.enter_async_context(open_cluster(options.ray, runtime, bundle)))
        yield _FunnelRun(plan, runtime, options)


class _FunnelRun:
    def __init__(self, plan: FunnelFile, runtime: Runtime, options: FunnelOptions) -> None:
        self._runtime = runtime
        self._options = options
        inherits = {"tools": plan.tools}
        stages = [
            stage.model_copy(update=inherits) if stage.prompt and stage.tools is None else stage
            for stage in plan.stages
        ]
        self.plan = plan.model_copy(update={"stages": stages})
        tools = [tool for stage in stages for tool in stage.tools or ()]
        self._recorder = KeyedRecorder(runtime, plan.model_copy(update={"tools": tools}), retry=options.retry)

    def choose_round(self) -> Round:
        with self._runtime.store.connect() as connection:
            rounds = history.read_rounds(connection)
            given = history.read_verdicts(connection)
            calls = read_marks(connection, history.CALLS)
        last = rounds[-1] if rounds else Round(1, time.time())
        asked = self._options.round
        allowed = [last.number, last.number + 1] if last.result else [last.number]
        if asked and asked not in allowed:
            raise InputError(
                f"The funnel is in round {last.number}. Only that round can run, or once it has, the next."
            )
        starts_next = last.result and asked in (NEXT_ROUND, last.number + 1)  # an unfinished round is taken up instead
        round = _next_round(rounds, given) if starts_next else last
        self._recorder.paid = {key for number, keys in calls.items() if int(number) < round.number for key in keys}
        return round

    async def run_round(self, round: Round) -> None:
        trails = history.trails_file(self._runtime.folder, round.number)
        for draft in trails.parent.glob(f".{trails.name}.*"):  # of a run that was killed
            draft.unlink()
        with writing_whole(trails) as file:

            def archive(candidate: Candidate) -> None:
                file.write(msgspec.json.encode((candidate.id, candidate.trail)) + b"\n")

            result = await self.campaign(_context_of(round), archive)
        keys = sorted(self._recorder.used)
        version = digest(keys, result.entries)
        if version != round.version:
            round.version = version
            round.finished = time.time()
            round.reruns = []
        round.question = self.plan.question
        round.result = result
        await self._runtime.writer.call(lambda to: put_marks(to, history.CALLS, {str(round.number): keys}))
        await self.save(round)

    async def rerun(self, round: Round, number: int) -> None:
        sent = {entry.id for entry in round.result.entries} if round.result else set()
        trails = {}

        def archive(candidate: Candidate) -> None:
            if candidate.id in sent and candidate.trail[-1].what == "dropped":
                trails[candidate.id] = candidate.trail

        result = await self.campaign(replace(_context_of(round), rerun=number), archive)
        round.reruns[number - 1 : number] = [msgspec.structs.replace(result, rejected=trails)]
        await self.save(round)

    async def save(self, round: Round) -> None:
        await self._runtime.writer.call(lambda connection: history.put_round(connection, round))

    async def campaign(
        self, context: CampaignContext, archive: Callable[[Candidate], None] = lambda _: None
    ) -> CampaignResult:
        campaign = Campaign(self.plan, self._recorder, context, archive)

        async def report(watch: Watch) -> None:
            while True:
                watch(list(campaign.accounts.by_name.values()))
                await asyncio.sleep(TICK_SECONDS)

        watching = self._options.watch and asyncio.create_task(report(self._options.watch))
        try:
            return await campaign.run()
        finally:
            if watching:
                watching.cancel()


def _next_round(rounds: list[Round], given: dict[str, VerifierVerdict]) -> Round:
    entries = [entry for round in rounds if round.result for entry in round.result.entries]
    verdicts = [(entry, given.get(entry.id, entry.verdict)) for entry in entries]
    lessons = [
        Lesson(entry.fields, verdict.verified, verdict.note)
        for entry, verdict in verdicts
        if verdict and verdict.verified is not None
    ]
    if waiting := sum(verdict is None for _, verdict in verdicts):
        log.warning("%d candidates still have no verdict, so this round can't learn from them.", waiting)
    return Round(len(rounds) + 1, time.time(), lessons, sorted({*given, *(entry.id for entry in entries)}))
