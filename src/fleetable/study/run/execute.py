"""One trial, from its first step to its scores."""

import time

import msgspec

from fleetable.agent.trial import WENT_ON, TrialState, workspaces_of
from fleetable.core.errors import FleetableError
from fleetable.core.outcomes import LOST, Ended, stop_if_lasting
from fleetable.core.prompts import prompt_version
from fleetable.core.user_code import describe_with_place
from fleetable.fleets.episode import recorded_opening, run_episode
from fleetable.fleets.followups import simulated_user_counts
from fleetable.journal.provenance import put_provenance
from fleetable.journal.records import ScoreRecord, TrialRecord, put_score, put_trial, read_scores, read_trial
from fleetable.journal.steps import Diverged, TrialLog
from fleetable.runtime.epochs import in_epoch
from fleetable.runtime.jobs import new_job, open_job
from fleetable.runtime.runtime import Runtime
from fleetable.runtime.tally import SHARED_CALLS
from fleetable.sandbox.files import remove
from fleetable.scoring.context import ScoringContext
from fleetable.scoring.judge import TIE, Judged
from fleetable.scoring.scorer import Scorer
from fleetable.scoring.trial import Trial
from fleetable.study.analysis.sharing import is_as_baseline
from fleetable.study.run.plan import Job
from fleetable.study.run.real_work import is_real_work
from fleetable.study.run.sharing import Followed, sharing_counts, start_sharing
from fleetable.study.run.stop_on import watched
from fleetable.study.run.tasks import fleet_of
from fleetable.study.spec.arms import CONTROL, Arm
from fleetable.study.spec.data.examples import shots
from fleetable.study.spec.data.prompts import opening
from fleetable.study.spec.design import Design
from fleetable.study.spec.identity.reads import ReadRecorder, score_reader, trial_reader

_DIVERGED = "The trial can't go on from its journal"
"""This starts the error of a trial that diverged. Journals hold no other mark of it, so this text must not change."""


class Ending(msgspec.Struct):
    outcome: str
    error: str
    output: str
    seconds: float = 0
    scores: dict[str, float | None] = {}
    earlier_scores: dict[str, float | None] = {}
    """What the scorers of the same names had given this trial, if it was scored before."""
    shared_calls: int = 0
    is_as_baseline: bool = False
    """Whether it shared steps, and is not known to have gone another way than the baseline's trial."""


def has_diverged(record: TrialRecord) -> bool:
    """Whether a trial was lost because its code asked for other steps than the recorded ones."""
    return record.outcome == "harness_error" and record.error.startswith(_DIVERGED)


def clear_workspaces(design: Design, trial: str) -> None:
    remove(workspaces_of(design.folder.state, trial))


async def play(state: TrialState, job: Job) -> Ending:
    """Run the fleet. This raises what must not be recorded as a result: a stop, bad input, or a replay that differs."""
    settings = job.arm.settings
    state.arm = job.arm.name
    state.epoch = job.epoch
    messages = [*shots(settings.dataset, job.item), *opening(settings.dataset, job.item.row)]
    fleet = watched(fleet_of(settings, state), settings.stop_on, state)
    try:
        with in_epoch(job.epoch):
            output = await run_episode(fleet, state, messages, settings.environment, settings.followups)
        if not isinstance(output, str):
            raise TypeError(f"the fleet returned a {type(output).__name__}, not text")
        outcome, error = "completed", ""
    except Ended as end:
        stop_if_lasting(end)
        outcome, error, output = end.outcome, end.detail, state.answer_so_far
    except FleetableError:
        raise
    except (Exception, SystemExit) as failure:
        outcome, error, output = "harness_error", describe_with_place(failure), ""
    if isinstance(state.log.interruption, Ended):  # whatever the fleet made of its loss
        outcome, error = state.log.interruption.outcome, state.log.interruption.detail
    elif state.log.interruption:
        raise state.log.interruption
    return Ending(outcome, error, output.encode(errors="replace").decode(), round(state.seconds, 4))


async def execute(
    runtime: Runtime, design: Design, job: Job, live: dict[str, TrialState], *, has_steps: bool
) -> Ending:
    """Run a trial, or take it up from its recorded steps, and score it. It is listed in `live` meanwhile."""
    log, record = new_job(runtime, job.trial), None
    if has_steps or job.outcome:
        with runtime.store.connect() as connection:
            record = read_trial(connection, job.trial)
        log = _reopen_log(runtime, design, job, has_ended=record is not None)
    if not log.recorded and not record:
        put_provenance(runtime.writer, job.trial, job.arm.id, design.provenance(job.arm))
    followed = start_sharing(runtime.store, log, job) if design.shares_steps else None
    reads = ReadRecorder(runtime.writer, job.item)
    reads.begin(trial_reader(job.arm, design.row_key(job.arm, job.item)), job.arm.columns)
    state = TrialState(runtime.reading_from(job.arm.folder), log, job.arm.settings, reads.watched_item())
    ended = False
    live[job.trial] = state
    try:
        held_back = None
        if record:
            ending = Ending(record.outcome, record.error, record.output)
        else:
            ending, new_record = await _run(state, design, job, followed)
            # A scorer may read what the tools keep in memory. If a stop comes first, the trial must resume to be flagged.
            if state.has_host_effects:
                held_back = new_record
            else:
                put_trial(runtime.writer, new_record)
        if log.sharing:
            log.sharing.order.close()
        state.runtime = runtime  # The scorers' files are today's, whichever commit the arm is from.
        if ending.outcome not in LOST:
            if record:
                ending.earlier_scores = _earlier_scores(runtime, design, job)
            ending.scores = await _score(state, design, job, ending, reads)
        if held_back:
            put_trial(runtime.writer, held_back)
        if state.has_workspace:  # the snapshots are about to go
            await runtime.writer.commit()
        ended = ending.outcome not in LOST  # `--retry` takes a lost trial up where it stood
        return ending
    finally:
        del live[job.trial]
        await state.close(keep=not ended)


def _reopen_log(runtime: Runtime, design: Design, job: Job, *, has_ended: bool) -> TrialLog:
    """A stop can come between a lost step and the record of what it cost. That step then runs again."""
    log = open_job(runtime, job.trial, retry=False)
    if not any(step.state == "lost" for step in log.recorded.values()):
        return log
    if has_ended:
        may_run_again = job.retry and not is_real_work(design.settings)
    else:
        may_run_again = not (is_real_work(design.settings) or _may_have_gone_on(log))
    return open_job(runtime, job.trial, retry=True) if may_run_again else log


def _earlier_scores(runtime: Runtime, design: Design, job: Job) -> dict[str, float | None]:
    with runtime.store.connect() as connection:
        stored = read_scores(connection, job.trial)
    latest = {score.name: score.value for score in stored.values()}
    keys = design.scorer_keys(job.arm, job.item)
    return latest | {label: stored[key].value for label, key in keys.items() if key in stored}


async def _score(
    state: TrialState, design: Design, job: Job, ending: Ending, reads: ReadRecorder
) -> dict[str, float | None]:
    task = opening(design.arms[CONTROL].settings.dataset, job.item.row)
    if job.arm.settings.may_open_itself:
        with state.runtime.store.connect() as connection:
            task = recorded_opening(connection, job.trial, task)
    context = ScoringContext(state, task, has_followups=bool(job.arm.settings.followups), retry=job.retry)
    trial = Trial(context, ending.output, ending.outcome)
    values = {}
    for scorer in job.scorers:
        for number, rival in enumerate(design.rivals(scorer, job.arm) or [None]):
            key = design.scorer_key(scorer, job.item, rival)
            reads.begin(score_reader(key, job.item), design.scored_columns)
            score = await _against(rival, scorer, trial, design, job) if rival else await scorer.apply(trial)
            if score is None:
                continue  # The run's last pass comes back to it.
            put_score(state.runtime.writer, job.trial, key, score._replace(revision=scorer.revision))
            if number == 0:
                values[scorer.label] = score.value
    return values


async def _against(rival: Arm, judge: Scorer, trial: Trial, design: Design, job: Job) -> ScoreRecord | None:
    """Judge a trial against the rival's on the same item and epoch. Give None if that one has yet to end."""
    assert isinstance(judge, Judged)
    if rival.id == job.arm.id:
        return ScoreRecord(judge.label, TIE, "the trial ties with itself")
    runtime = trial.context.state.runtime
    with runtime.store.connect() as connection:
        record = read_trial(connection, design.trial_id(rival, job.item, job.epoch))
    if record is None:
        return None
    if record.outcome in LOST:
        return ScoreRecord(judge.label, None, f"the trial of {rival.name} was lost")
    state = TrialState(runtime, TrialLog(record.id, None), rival.settings, job.item)
    context = ScoringContext(state, trial.context.opening, has_followups=bool(rival.settings.followups))
    return await judge.apply(trial, Trial(context, record.output, record.outcome))


async def _run(state: TrialState, design: Design, job: Job, followed: Followed | None) -> tuple[Ending, TrialRecord]:
    started, log = time.monotonic(), state.log
    is_experiment = not is_real_work(design.settings)
    log.ends_at_loss = is_experiment and not _may_have_gone_on(log)
    try:
        ending = await play(state, job)
    except Diverged as divergence:
        error = f"{_DIVERGED}: {divergence}. {divergence.remedy}"
        ending = Ending("harness_error", error, "")
    if is_experiment and log.loss and not log.ends_at_loss:
        state.tally.counts.setdefault(f"flag:{WENT_ON}", 1)
        ending.outcome, ending.error = log.loss.outcome, log.loss.detail
    log.ends_at_loss = False  # A judge that is lost costs only its own score.
    if followed:
        counts = sharing_counts(state.runtime.store, followed, job.trial, ending.outcome, ending.output)
        state.tally.counts.update(counts)
        ending.shared_calls, ending.is_as_baseline = state.tally.counts[SHARED_CALLS], is_as_baseline(counts)
    return ending, _record_of(state, design, job, ending, time.monotonic() - started)


def _may_have_gone_on(log: TrialLog) -> bool:
    """Whether fleetable 0.1.0 may have recorded steps that rest on a loss. A retry then has to start afresh."""
    return prompt_version() == 1 and any(step.state == "lost" for step in log.recorded.values())


def _record_of(state: TrialState, design: Design, job: Job, ending: Ending, wall_seconds: float) -> TrialRecord:
    tally, usage = state.tally, state.tally.spend.usage
    counts = {**tally.counts, **state.accounts, **{f"tokens:{role}": tokens for role, tokens in tally.by_role.items()}}
    counts |= simulated_user_counts(tally)
    counts["wall_ms"] = round(wall_seconds * 1000)
    return TrialRecord(
        id=job.trial,
        arm=job.arm.id,
        item_key=design.item_key(job.arm, job.item),
        item=job.item.id,
        epoch=job.epoch,
        outcome=ending.outcome,
        error=ending.error,
        calls=tally.spend.calls,
        input_tokens=usage.input if usage else None,
        cached_tokens=usage.cached if usage else None,
        cache_write_tokens=usage.cache_write if usage else None,
        output_tokens=usage.output if usage else None,
        reasoning_tokens=usage.reasoning if usage else None,
        usd=tally.spend.usd,
        seconds=ending.seconds,
        finished=time.time(),
        counts=msgspec.json.encode(counts),
        output=ending.output,
    )
