"""What `run --retry` takes up, and from where."""

from collections.abc import Collection

import msgspec
from sqlalchemy import Connection, select

from fleetable.agent.episodes import is_unrestorable
from fleetable.agent.trial import DISTURBANCES, WENT_ON
from fleetable.core.outcomes import LOST
from fleetable.journal.records import TrialRecord
from fleetable.journal.schema import scores, trials
from fleetable.study.run.execute import has_diverged
from fleetable.study.run.plan import trials_of
from fleetable.study.run.real_work import is_real_work
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import Design


def must_start_afresh(design: Design, record: TrialRecord, connection: Connection) -> bool:
    """Whether a trial's recorded steps are of no use, since its code or a fault has made them go another way."""
    if has_diverged(record) or is_unrestorable(connection, record.id):
        return True
    return not is_real_work(design.settings) and any(map(record.has_flag, (WENT_ON, *DISTURBANCES)))


def disturbed_trials(design: Design, arm: Arm, connection: Connection) -> set[str]:
    """Find the trials that were scored though their agents could notice a fault."""
    if is_real_work(design.settings):
        return set()
    flags = {f"flag:{name}" for name in DISTURBANCES}
    query = select(trials.c.id, trials.c.counts).where(trials.c.arm == arm.id, trials.c.outcome.not_in(LOST))
    found = {trial for trial, counts in connection.execute(query) if not flags.isdisjoint(msgspec.json.decode(counts))}
    return {job.trial for job in trials_of(design, arm, design.items) if job.trial in found} if found else set()


def forget_games_against(design: Design, arm: Arm, reopened: Collection[str], connection: Connection) -> None:
    """Delete the pairwise scores that other arms got against these trials, which may now give other answers."""
    for scorer in design.settings.scorers:
        if not scorer.needs_rival:
            continue
        for job in trials_of(design, arm, design.items):
            if job.trial in reopened:
                others = [design.trial_id(other, job.item, job.epoch) for other in design.arms.values()]
                key = design.scorer_key(scorer, job.item, arm)
                connection.execute(scores.delete().where(scores.c.scorer == key, scores.c.trial.in_(others)))
