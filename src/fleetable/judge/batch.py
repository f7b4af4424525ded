"""A judge at work outside a study. Its calls are journalled too, so a case is never paid for twice."""

from collections.abc import Sequence

from fleetable.core.errors import FleetableError, Stopped
from fleetable.core.tasks import gather
from fleetable.journal.records import read_steps
from fleetable.judge.judge import Case, Judge, Verdict
from fleetable.runtime.jobs import open_client
from fleetable.runtime.runtime import Runtime

AT_ONCE = 16
AT_ONCE_IN_A_BATCH = 10_000
_JOB = "judged-"


async def judge_all(runtime: Runtime, judge: Judge, cases: Sequence[Case]) -> list[Verdict]:
    """Give a verdict for each case. Raises `Stopped` if the server gave no reply to any."""
    with runtime.store.connect() as connection:
        keys = [judge.key_of(case, runtime, lambda key: bool(read_steps(connection, _JOB + key))) for case in cases]
    ids = [_JOB + key for key in keys]
    verdicts: dict[str, Verdict] = {}
    waiting = iter(dict(zip(ids, cases, strict=True)).items())

    async def work() -> None:
        for id, case in waiting:
            try:
                verdicts[id] = await judge.decide(open_client(runtime, id, judge.model, "judge"), case)
            except FleetableError as error:
                runtime.ledger.stop(error)
                raise

    at_once = AT_ONCE_IN_A_BATCH if any(model.batch for model in judge.models) else AT_ONCE
    await gather([work() for _ in range(min(at_once, len(cases)))])
    if verdicts and all(verdict.failed for verdict in verdicts.values()):
        raise Stopped(f"{next(iter(verdicts.values())).reason}\nFix that, and the same command goes on.")
    return [verdicts[id] for id in ids]
