"""Whether hidden tests are sound: each item's own solution must pass them, and doing nothing must not."""

import asyncio
import logging
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fleetable.agent.trial import TrialState
from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.items import Item
from fleetable.core.outcomes import Ended
from fleetable.core.prompts import using_prompts
from fleetable.core.templates import render
from fleetable.core.threads import call
from fleetable.fleets.harbor.settings import HarborTasks
from fleetable.fleets.harbor.trial import do_nothing, run_task, with_solution
from fleetable.fleets.team import run_fleet
from fleetable.journal import location
from fleetable.journal.budget import Budget
from fleetable.runtime.jobs import new_job
from fleetable.runtime.runtime import Runtime, open_runtime
from fleetable.sandbox.errors import SandboxError
from fleetable.sandbox.files import copy_into, remove
from fleetable.scoring.command import Command, Solution
from fleetable.scoring.context import ScoringContext
from fleetable.scoring.scorer import Scorer
from fleetable.scoring.task_scores import TaskScorer
from fleetable.scoring.trial import Trial
from fleetable.study.run.preflight import try_sandbox
from fleetable.study.spec.design import Design
from fleetable.study.spec.tasks import check_task

log = logging.getLogger(__name__)

AT_ONCE = 8


@dataclass(frozen=True)
class Attempt:
    score: float | None
    reason: str


@dataclass(frozen=True)
class ItemCheck:
    item: str
    solution: Attempt | None
    """It is None if the study names no solution."""
    empty: Attempt
    problems: list[str]


@dataclass(frozen=True)
class SolutionsCheck:
    scorer: str
    items: list[ItemCheck]
    set_aside: dict[str, str]


async def check_solutions(design: Design) -> SolutionsCheck:
    """Try the study's first hidden tests on every item, held out or not. No model is called, and nothing is kept."""
    scorer, study = _hidden_tests(design), design.settings
    set_aside = study.task.set_aside(design.folder, study) if study.task else {}
    checks: dict[str, ItemCheck] = {}
    check_task(study, design.folder, design.all_items)

    async def work(runtime: Runtime, items: Iterator[Item]) -> None:
        for item in items:
            has_solution = not isinstance(scorer, Command) or scorer.solution
            solved = await _attempt(runtime, design, scorer, item, solve=True) if has_solution else None
            empty = await _attempt(runtime, design, scorer, item, solve=False)
            checks[item.id] = ItemCheck(item.id, solved, empty, _problems(scorer, solved, empty))
            if len(checks) % max(1, len(design.all_items) // 10) == 0:
                log.info("Checked %d of %d items.", len(checks), len(design.all_items))

    with tempfile.TemporaryDirectory(prefix="fleetable-") as name, using_prompts(design.prompts):
        folder = Folder(design.folder.root, Path(name))
        async with open_runtime(folder, Budget(), store_url=location.parse("sqlite", folder.state)) as runtime:
            await try_sandbox(runtime, study, design.all_items[0].row)
            waiting = iter(design.all_items)
            workers = [
                asyncio.create_task(work(runtime, waiting)) for _ in range(min(AT_ONCE, study.limits.concurrency))
            ]
            try:
                await asyncio.gather(*workers)
            finally:  # Each one removes its own sandbox.
                for worker in workers:
                    worker.cancel()
                await asyncio.wait(workers)
    return SolutionsCheck(scorer.label, [checks[item] for item in sorted(checks)], set_aside)


def _hidden_tests(design: Design) -> Scorer:
    kind = TaskScorer if isinstance(design.settings.task, HarborTasks) else Command
    for scorer in design.settings.scorers:
        if isinstance(scorer, kind):
            return scorer
    raise InputError(
        "this study has no hidden tests to check: no `command` scorer and no `task.harbor`.", design.file.path
    )


def _problems(scorer: Scorer, solved: Attempt | None, empty: Attempt) -> list[str]:
    full_marks = scorer.scale[1] if scorer.scale else 1
    problems = []
    if solved and (solved.score is None or solved.score < full_marks):
        problems.append("its solution got no score" if solved.score is None else "its solution fails")
    if empty.score is None or empty.score >= full_marks:
        problems.append("doing nothing got no score" if empty.score is None else "doing nothing passes")
    return problems


async def _attempt(runtime: Runtime, design: Design, scorer: Scorer, item: Item, *, solve: bool) -> Attempt:
    study = design.settings
    state = TrialState(runtime, new_job(runtime, digest(item.id, solve)), study, item)
    try:
        answer = ""
        if isinstance(study.task, HarborTasks):
            await run_fleet(partial(run_task, study.task, with_solution(state) if solve else do_nothing, state), state)
        elif solve and isinstance(scorer, Command) and scorer.solution:
            answer = await _put_in_place(scorer.solution, state)
        record = await scorer.apply(Trial(ScoringContext(state, []), answer, "completed"))
        return Attempt(record.value, record.reason)
    except Ended as end:
        return Attempt(None, end.detail)
    finally:
        await state.close(keep=False)
        await call(remove, state.home)


async def _put_in_place(solution: Solution, state: TrialState) -> str:
    """Do to the workspace what the solution says, and return its answer."""
    row, workspace = state.item.row, state.workspace()
    if solution.files_to_copy:
        await workspace.prepare()
        await call(copy_into, state.runtime.folder.path(render(solution.files_to_copy, row)), workspace.path)
        await workspace.backend.start()
    if solution.run and (finished := await workspace.shell(render(solution.run, row))).status:
        raise SandboxError(f"`solution.run` failed: {finished.summary}")
    return render(solution.answer, row)
