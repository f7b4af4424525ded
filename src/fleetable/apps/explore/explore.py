"""Agents look for a better arm, round by round. The best is confirmed once on the holdout."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from fleetable.apps.driver.driver import Driver
from fleetable.apps.explore.digest import as_markdown
from fleetable.apps.explore.proposals import Attempt, Briefing, as_lines, attempt
from fleetable.core.errors import BudgetSpent, InputError, Stopped
from fleetable.core.files import write_whole
from fleetable.core.hashing import digest
from fleetable.core.tasks import gather
from fleetable.journal.budget import Budget, Cost, charged
from fleetable.journal.marks import put_marks, read_marks
from fleetable.journal.store import Store
from fleetable.models.settings import ModelSettings
from fleetable.report.comparison import compare
from fleetable.runtime.prices import check_prices
from fleetable.runtime.runtime import open_runtime
from fleetable.study.run import runner
from fleetable.study.run.plan import plan_arm
from fleetable.study.spec import lock
from fleetable.study.spec.arms import CONTROL

log = logging.getLogger(__name__)

FORMAT = 1
SHOWN = 6
"""Trials in each reader's prompt."""
HEADROOM = 1.5
"""The confirmation may cost this much more than the dearest arm so far suggests."""
OUTAGE = 0.1
"""If the server never answered for more than this share of an arm's trials, its result says too little of the arm."""


@dataclass(frozen=True)
class Search:
    arms: int = 6
    agents: int = 2
    model: ModelSettings | None = None
    tokens: int | None = None
    usd: float | None = None
    watch: Callable[[runner.Progress], None] | None = None


async def explore(path: Path, search: Search) -> dict[str, Any]:
    driver = Driver(path)
    model = _check(driver, search)
    store = Store(driver.design().folder.state)
    try:
        if not (only := store.try_lock("explore")):
            raise Stopped("Another process is exploring this study. Wait for it to end.")
        try:
            with only:
                found = await _Exploration(driver, store, search, model).run()
        except Stopped as stop:
            own = isinstance(stop, BudgetSpent) and (search.tokens, search.usd) != (None, None)
            raise Stopped(f"{stop}{' The cap may be that of --tokens or --usd.' * own}") from None
    finally:
        store.close()
    write_whole(page := driver.root / "report" / "explore.md", as_markdown(found))
    return found | {"digest": str(page)}


def _check(driver: Driver, search: Search) -> ModelSettings:
    design = driver.design()
    settings, model = design.settings, search.model or design.settings.model
    needs = {
        "a key in `vary`, such as `system`": settings.vary,
        "`dataset.holdout`, such as 0.3, to confirm the result on": settings.dataset.holdout,
        "a model for the agents: give --model": model,
    }
    if absent := [need for need, met in needs.items() if not met]:
        raise InputError(f"to explore, the study needs {'; and '.join(absent)}.", design.file.path)
    assert model
    check_prices(Budget.of(settings.limits).scope(search), [model])
    # The study's own limit on replies is set for its items, not for writing a prompt.
    return search.model or model.model_copy(update={"max_tokens": max(model.max_tokens or 4096, 1024)})


class _Exploration:
    def __init__(self, driver: Driver, store: Store, search: Search, model: ModelSettings) -> None:
        self._driver, self._store, self._search, self._model = driver, store, search, model
        design = driver.design()
        self._held_out = len(driver.design(holdout=True).items) * design.settings.epochs
        self._kind = f"explore:{FORMAT}:{lock.verify(design, create=True).version}:{design.arms[CONTROL].id}"
        with store.connect() as connection:
            self._marks, spent = read_marks(connection, self._kind), charged(connection)
        # One budget over all its runs, without what the study spent between them. Only a crash leaves a `start`.
        start = self._marks.get("start") or self._mark("start", spent.minus(Cost(*self._marks.get("spent", ()))))
        self._start = Cost(*start)
        self._budget = Budget.of(design.settings.limits).scope(search, since=self._start)
        self._attempts = msgspec.convert(self._marks.get("attempts", []), list[Attempt])

    async def run(self) -> dict[str, Any]:
        try:
            found = await self._explore()
        finally:
            spent = self._mark("spent", self._driver.spent().minus(self._start))
            self._mark("start", None)
        return found | {"spent": spent._asdict()}

    async def _explore(self) -> dict[str, Any]:
        await self._run_arm(CONTROL, self._budget)
        if loss := self._loss(CONTROL):
            raise Stopped(f"No trial of the control has a score. {loss}\nFix that, and the same command goes on.")
        ended = "all arms were tried"
        try:
            await self._look()
        except BudgetSpent:
            ended = "the budget was spent"
        comparison = self._driver.compare()
        best = self._best(comparison)
        holdout = await self._confirm(best) if best else None
        return {
            **{key: comparison[key] for key in ("question", "metric", "better", "items", "arms_tried")},
            "explorer": self._model.name,
            "control": comparison["arms"][CONTROL]["summary"],
            "tried": [_entry(one, comparison["arms"].get(one.arm)) for one in self._attempts],
            "ended": ended,
            "best": best,
            "holdout": holdout,
            "confirmed": bool(holdout) and holdout["verdict"] == "better",
        }

    async def _look(self) -> None:
        while True:
            arms = self._driver.compare()["arms"]
            pending = {name for name, arm in arms.items() if arm["pending"] or _is_outage(arm["outcomes"])}
            for one in self._attempts:
                if one.arm and one.arm in pending and not one.error:
                    await self._test(one, one.arm)
            if not (left := sorted({*range(1, self._search.arms + 1)} - {one.number for one in self._attempts})):
                return
            await self._propose(left[: self._search.agents])

    async def _propose(self, numbers: list[int]) -> None:
        async def one(number: int, briefing: Briefing) -> None:
            made = await attempt(runtime, self._driver, self._model, self._trial(number), number, briefing)
            self._attempts = sorted([*self._attempts, made], key=lambda made: made.number)
            self._mark("attempts", self._attempts)

        comparison = self._driver.compare()
        briefings = {number: self._briefing(comparison, number) for number in numbers}
        async with open_runtime(self._driver.design().folder, self._search_budget()) as runtime:
            await gather([one(number, briefing) for number, briefing in briefings.items()])

    def _trial(self, number: int) -> str:
        return f"explore-{digest(self._kind, self._model.key, number)}"

    def _briefing(self, comparison: dict[str, Any], number: int) -> Briefing:
        """Each agent starts from other failures of the best arm so far, so that they don't all have the same idea."""
        study, arm = self._driver.read_study(), self._best(comparison) or CONTROL
        facts = {key: study[key] for key in ("question", "metric", "better", "vary", "control")}
        facts["result"] = comparison["arms"][CONTROL]["summary"]
        tried = [
            {"arm": name, "hypothesis": entry["note"], "result": entry["summary"]}
            | {"changes": {key: new for key, (_, new) in entry["changes"].items()}}
            for name, entry in comparison["arms"].items()
            if name != CONTROL
        ]
        agents, mean = self._search.agents, comparison["arms"][arm]["mean"]
        worst = self._driver.list_trials(arm, SHOWN * agents)["trials"]
        sign, metric = 1 if study["better"] == "higher" else -1, study["metric"]
        scored = [(trial, value) for trial in worst if (value := trial["scores"][metric]) is not None]
        failed = [trial for trial, value in scored if sign * (value - mean) < 0] or worst
        text = f"{as_lines([facts])}\n\nTried so far:\n{as_lines(tried) or 'Nothing.'}"
        return Briefing(text, arm, as_lines(failed[number % agents :: agents] or failed), study["vary"])

    async def _test(self, one: Attempt, arm: str) -> None:
        log.info("Running %s: %s", arm, one.hypothesis)
        try:
            await self._run_arm(arm, self._search_budget())
        except InputError as error:
            one.error = str(error)
        except Stopped as stop:
            if isinstance(stop, BudgetSpent) or self._outage(arm) or not self._loss(arm):
                raise
        one.error = one.error or self._loss(arm)
        self._mark("attempts", self._attempts)

    def _loss(self, arm: str) -> str | None:
        """Why, if trials ran and none has a score. That ends the arm, not the search."""
        first = next(iter(self._driver.list_trials(arm, 1)["trials"]), None)
        unscored = first and next(iter(first["scores"].values())) is None  # those with a score come first
        return f"{first['outcome']}: {first['reason']}" if first and unscored else None

    async def _run_arm(self, arm: str, budget: Budget, *, holdout: bool = False) -> None:
        await self._driver.run(arm, budget, holdout=holdout, watch=self._search.watch)
        if hit := self._outage(arm, holdout=holdout):
            remedy = "Once it is back" + ", or that arm's file is deleted" * (hit != CONTROL)
            raise Stopped(f"The server kept failing on trials of {hit}. {remedy}, the same command goes on.")

    def _outage(self, arm: str, *, holdout: bool = False) -> str | None:
        """Which of this arm and the control it hit. No score is read, so this is no look at the holdout."""
        design = self._driver.design(arm, holdout=holdout)
        with self._store.connect() as connection:
            plans = [plan_arm(design, one, connection) for one in design.select([arm])]
        return next((plan.arm.name for plan in plans if _is_outage(plan.outcomes)), None)

    def _best(self, comparison: dict[str, Any]) -> str | None:
        """By the gain summed over items, so that an arm gets nothing for the items that it lost."""
        sign, gains = 1 if comparison["better"] == "higher" else -1, {}
        for one in self._attempts:
            if (arm := comparison["arms"].get(one.arm)) and not arm["pending"]:
                gains[one.arm] = sign * (arm["vs_control"]["diff"] or 0) * arm["vs_control"]["pairs"]
        return max((name for name, gain in gains.items() if gain > 0), key=gains.__getitem__, default=None)

    async def _confirm(self, best: str) -> dict[str, Any]:
        design = self._driver.design(best, holdout=True)
        if (key := f"holdout:{design.arm(best).id}") not in self._marks:
            log.info("Confirming %s on the holdout.", best)
            await self._run_arm(best, self._budget, holdout=True)
            found = compare(design)
            arm = found["arms"][best]
            self._mark(key, arm["vs_control"] | {"summary": arm["summary"], "looks": found["holdout"]["looks"]})
        return self._marks[key]

    def _confirmation_cost(self) -> Cost:
        """Of the control and one arm on the holdout. The search leaves this much unspent."""
        ran = [arm for arm in self._driver.compare()["arms"].values() if arm["trials"]]
        trials = 2 * self._held_out * HEADROOM
        return Cost(
            round(trials * max((arm["tokens"].total or 0) / arm["trials"] for arm in ran)),
            trials * max((arm["usd"] or 0) / arm["trials"] for arm in ran),
        )

    def _search_budget(self) -> Budget:
        return self._budget.minus(self._confirmation_cost())

    def _mark(self, key: str, value: Any) -> Any:
        self._store.write(lambda connection: put_marks(connection, self._kind, {key: value}))
        self._marks[key] = value
        return value


def _is_outage(outcomes: dict[str, int]) -> bool:
    return outcomes.get("retries_exhausted", 0) > OUTAGE * sum(outcomes.values())


def _entry(one: Attempt, arm: dict[str, Any] | None) -> dict[str, Any]:
    states = {"refused": not one.arm, "deleted": not arm, "failed": one.error, "cut short": arm and arm["pending"]}
    state = next((name for name, holds in states.items() if holds), "ran")
    results = {key: arm and arm[key] for key in ("summary", "mean", "vs_control", "outcomes", "usd")}
    return msgspec.to_builtins(one) | {"state": state} | results
