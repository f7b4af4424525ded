"""Running a funnel from its folder."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from fleetable.apps.funnel import history, pilot, sheet
from fleetable.apps.funnel.campaign import Campaign, CampaignContext, CampaignResult
from fleetable.apps.funnel.candidate import Candidate, Lesson, VerifierVerdict
from fleetable.apps.funnel.checks import check_plan
from fleetable.apps.funnel.figures import Figures
from fleetable.apps.funnel.history import Round
from fleetable.apps.funnel.keyed_recorder import KeyedRecorder
from fleetable.apps.funnel.settings import FILE, FunnelFile
from fleetable.apps.funnel.stages.accounts import StageAccount
from fleetable.core.errors import InputError, Stopped
from fleetable.core.files import writing_whole
from fleetable.core.hashing import digest
from fleetable.core.remote import ELSEWHERE
from fleetable.core.threads import call
from fleetable.core.yamlfile import read_yaml
from fleetable.journal.budget import Budget
from fleetable.journal.marks import put_marks, read_marks
from fleetable.journal.provenance import prompts_of_journal
from fleetable.runtime.runtime import Runtime, open_runtime
from fleetable.study.spec.arms import validate

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25

Watch = Callable[[list[StageAccount]], None]


@dataclass(frozen=True)
class FunnelOptions:
    retry: bool = False
    round: int | None = None
    """The round to run. The default is the latest, and 0 is the one after it."""
    reruns: int = 0
    watch: Watch | None = None
    encoding: str | None = None
    """Of the sheet."""
    ray: str | None = None


async def run_pilot(path: Path, size: int, options: FunnelOptions = FunnelOptions()) -> Figures:
    """Nothing goes out to people, and no round is recorded."""
    async with _opened(path, options) as runner:
        setting = replace(_setting(runner.choose_round()), sample=size)
        return pilot.forecast(runner.plan, await runner.campaign(setting))


async def run(path: Path, options: FunnelOptions = FunnelOptions()) -> None:
    """Take in the sheet's new verdicts, run what is missing of the round, and send out its shortlist."""
    async with _opened(path, options) as runner:
        await call(sheet.collect, path, encoding=options.encoding)
        round = runner.choose_round()
        await runner.save(round)  # before any call, so that a resumed round has the same lessons
        await runner.run_round(round)
        await call(sheet.send, path, by_people=not runner.plan.verify.is_scripted, encoding=options.encoding)
        for number in range(1, options.reruns + 1):
            await runner.rerun(round, number)


def _setting(round: Round) -> CampaignContext:
    return CampaignContext(round.lessons, set(round.sent))


@asynccontextmanager
async def _opened(path: Path, options: FunnelOptions) -> AsyncIterator["_Runner"]:
    folder = history.funnel_folder(path)
    file = read_yaml(folder.root / FILE)
    with prompts_of_journal(folder.state):
        plan = validate(FunnelFile, file.data, file)
        check_plan(plan, folder, plan)
    async with open_runtime(folder, Budget.of(plan.limits)) as runtime:
        if (lock := runtime.store.try_lock("funnel")) is None:
            raise Stopped("Another process is running this funnel. When it has ended, the same command goes on.")
        runtime.cleanup.callback(lock.release)
        if options.ray:
            from fleetable.study.run.cluster.bundle import StudyBundle
            from fleetable.study.run.cluster.pool import open_cluster

            cargo = StudyBundle(folder, lambda: folder.digests(plan.files()), plan.limits.concurrency)
            ELSEWHERE.set(await runtime.cleanup.enter_async_context(open_cluster(options.ray, runtime, cargo)))
        yield _Runner(plan, runtime, options)


class _Runner:
    def __init__(self, plan: FunnelFile, runtime: Runtime, options: FunnelOptions) -> None:
        self._runtime, self._options = runtime, options
        inherits = {"tools": plan.tools}
        stages = [
            stage.model_copy(update=inherits) if stage.prompt and stage.tools is None else stage
            for stage in plan.stages
        ]
        self.plan = plan.model_copy(update={"stages": stages})
        tools = [tool for stage in stages for tool in stage.tools or ()]
        self._desk = KeyedRecorder(runtime, plan.model_copy(update={"tools": tools}), retry=options.retry)

    def choose_round(self) -> Round:
        with self._runtime.store.connect() as connection:
            rounds, given = history.read_rounds(connection), history.read_verdicts(connection)
            calls = read_marks(connection, history.CALLS)
        last, asked = rounds[-1] if rounds else Round(1, time.time()), self._options.round
        if asked and asked not in (last.number, last.number + bool(last.result)):
            raise InputError(
                f"The funnel is in round {last.number}. Only that round can run, or once it has, the next."
            )
        starts_next = last.result and asked in (0, last.number + 1)  # an unfinished round is taken up instead
        round = _after(rounds, given) if starts_next else last
        self._desk.paid = {key for number, keys in calls.items() if int(number) < round.number for key in keys}
        return round

    async def run_round(self, round: Round) -> None:
        trails = history.trails_file(self._runtime.folder, round.number)
        for draft in trails.parent.glob(f".{trails.name}.*"):  # of a run that was killed
            draft.unlink()
        with writing_whole(trails) as file:

            def archive(candidate: Candidate) -> None:
                file.write(msgspec.json.encode((candidate.id, candidate.trail)) + b"\n")

            result = await self.campaign(_setting(round), archive)
        keys = sorted(self._desk.used)
        if (version := digest(keys, result.entries)) != round.version:
            round.version, round.finished, round.reruns = version, time.time(), []
        round.question, round.result = self.plan.question, result
        await self._runtime.writer.call(lambda to: put_marks(to, history.CALLS, {str(round.number): keys}))
        await self.save(round)

    async def rerun(self, round: Round, number: int) -> None:
        sent, trails = {entry.id for entry in round.result.entries} if round.result else set(), {}

        def archive(candidate: Candidate) -> None:
            if candidate.id in sent and candidate.trail[-1].what == "dropped":
                trails[candidate.id] = candidate.trail

        result = await self.campaign(replace(_setting(round), rerun=number), archive)
        round.reruns[number - 1 : number] = [msgspec.structs.replace(result, rejected=trails)]
        await self.save(round)

    async def save(self, round: Round) -> None:
        await self._runtime.writer.call(lambda connection: history.put_round(connection, round))

    async def campaign(
        self, setting: CampaignContext, archive: Callable[[Candidate], None] = lambda _: None
    ) -> CampaignResult:
        campaign = Campaign(self.plan, self._desk, setting, archive)

        async def report(watch: Watch) -> None:
            while True:
                watch(list(campaign.books.accounts.values()))
                await asyncio.sleep(TICK_SECONDS)

        watching = self._options.watch and asyncio.create_task(report(self._options.watch))
        try:
            return await campaign.run()
        finally:
            if watching:
                watching.cancel()


def _after(rounds: list[Round], given: dict[str, VerifierVerdict]) -> Round:
    entries = [entry for round in rounds if round.result for entry in round.result.entries]
    verdicts = [(entry, given.get(entry.id, entry.verdict)) for entry in entries]
    lessons = [Lesson(e.fields, v.verified, v.note) for e, v in verdicts if v and v.verified is not None]
    if waiting := sum(verdict is None for _, verdict in verdicts):
        log.warning("%d candidates still have no verdict, so this round can't learn from them.", waiting)
    return Round(len(rounds) + 1, time.time(), lessons, sorted({*given, *(entry.id for entry in entries)}))
