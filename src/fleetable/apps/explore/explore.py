"""Agents look for a better arm, round by round. The best is confirmed once on the holdout."""

import logging
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from fleetable.apps.driver.driver import Driver
from fleetable.apps.explore.digest import as_markdown
from fleetable.apps.explore.proposals import Attempt, Briefing, as_lines, attempt
from fleetable.apps.explore.results import Explored, State, Tried
from fleetable.core.errors import BudgetSpent, InputError, Stopped
from fleetable.core.files import write_whole
from fleetable.core.hashing import digest
from fleetable.core.prompts import prompt_version, using_prompts
from fleetable.core.tasks import gather
from fleetable.journal.budget import Budget, Cost
from fleetable.journal.ledger import charged
from fleetable.journal.marks import put_marks, read_marks
from fleetable.journal.store import Store
from fleetable.models.settings import ModelSettings
from fleetable.report.comparison import compare, summarise
from fleetable.runtime.prices import check_prices
from fleetable.runtime.runtime import open_runtime
from fleetable.study.analysis.gate import blocking, check_allowed
from fleetable.study.analysis.records import ArmComparison, Comparison, Threat
from fleetable.study.run.plan import plan_arm
from fleetable.study.run.progress import Watcher
from fleetable.study.spec import lock
from fleetable.study.spec.arms import CONTROL

log = logging.getLogger(__name__)

FORMAT = 1
SHOWN = 6
"""Each reader's prompt holds this many trials."""
HEADROOM = 1.5
"""The confirmation may cost this much more than the dearest arm so far suggests."""
OUTAGE = 0.1
"""If the server never answered for more than this share of an arm's trials, its result says too little of the arm."""
FEWEST_TO_RACE = 50
"""On fewer items a race would seldom drop an arm, and would only widen the intervals."""


@dataclass(frozen=True)
class Search:
    arms: int = 6
    agents: int = 2
    model: ModelSettings | None = None
    tokens: int | None = None
    usd: float | None = None
    watch: Watcher | None = None
    allow: Collection[str] = ()
    """The codes of the threats that may not stand in the way of confirming an arm."""


async def explore(path: Path, search: Search) -> Explored:
    """Search for a better arm. The same call goes on after a stop."""
    check_allowed(search.allow)
    driver = Driver(path)
    model = _check(driver, search)
    design = driver.design()
    with closing(Store(design.folder.state)) as store, using_prompts(design.prompts):
        held = store.try_lock("explore")
        if not held:
            raise Stopped("Another process is exploring this study. Wait for it to end.")
        try:
            with held:
                found = await _Exploration(driver, store, search, model).run()
        except BudgetSpent as stop:
            if search.tokens is None and search.usd is None:
                raise
            raise Stopped(f"{stop} The cap may be that of --tokens or --usd.") from None
    page = driver.root / "report" / "explore.md"
    write_whole(page, as_markdown(found))
    found.digest = str(page)
    return found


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
        self._driver = driver
        self._store = store
        self._search = search
        self._model = model
        design = driver.design()
        self._held_out = len(driver.design(holdout=True).items) * design.settings.epochs
        self._kind = f"explore:{FORMAT}:{lock.verify(design, create=True).version}:{design.arms[CONTROL].id}"
        if design.prompts > 1:  # an upgrade starts a new exploration, as any change to the study does
            self._kind += f":{design.prompts}"
        with store.connect() as connection:
            self._marks = read_marks(connection, self._kind)
            spent = charged(connection)
        # One budget covers all its runs, without what the study spent between them. Only a crash leaves a `start`.
        start = self._marks.get("start") or self._mark("start", spent.minus(Cost(*self._marks.get("spent", ()))))
        self._start = Cost(*start)
        self._budget = Budget.of(design.settings.limits).scope(search, since=self._start)
        self._attempts = msgspec.convert(self._marks.get("attempts", []), list[Attempt])
        # An exploration under the first prompts goes on as it began, since its agents read the verdicts.
        can_race = design.metric.scale is not None and not design.metric.needs_rival and design.prompts > 1
        self._races = can_race and len(design.items) >= FEWEST_TO_RACE

    async def run(self) -> Explored:
        try:
            found = await self._explore()
        finally:
            spent = self._mark("spent", self._driver.spent().minus(self._start))
            self._mark("start", None)
        found.spent = spent._asdict()
        return found

    async def _explore(self) -> Explored:
        await self._run_arm(CONTROL, self._budget)
        if loss := self._loss(CONTROL):
            raise Stopped(f"No trial of the control has a score. {loss}\nFix that, and the same command goes on.")
        ended = "all arms were tried"
        try:
            await self._search_rounds()
        except BudgetSpent:
            ended = "the budget was spent"
        comparison = self._compare()
        best = self._best(comparison)
        holdout = await self._confirm(best) if best else None
        return Explored(
            question=comparison.question,
            metric=comparison.metric,
            better=comparison.better,
            item_count=comparison.item_count,
            arms_tried=comparison.arms_tried,
            explorer=self._model.name,
            control=comparison.arms[CONTROL].summary,
            tried=[
                _tried(one, comparison.arms.get(one.arm or ""), self._standing(one, comparison))
                for one in self._attempts
            ],
            ended=ended,
            best=best,
            holdout=holdout,
            confirmed=holdout is not None and holdout["verdict"] == "better" and not self._blocking(holdout),
        )

    def _blocking(self, holdout: dict[str, Any]) -> list[Threat]:
        """The threats that keep a stored result on the holdout from confirming an arm."""
        return blocking((Threat(**threat) for threat in holdout.get("threats", ())), self._search.allow)

    def _compare(self) -> Comparison:
        return compare(self._driver.design())

    async def _search_rounds(self) -> None:
        while True:
            await (self._race() if self._races else self._test_each())
            left = sorted({*range(1, self._search.arms + 1)} - {one.number for one in self._attempts})
            if not left:
                return
            await self._propose(left[: self._search.agents])

    async def _test_each(self) -> None:
        comparison = self._compare()
        pending = {name for name, arm in comparison.arms.items() if arm.pending or _is_outage(arm.outcomes)}
        for one in self._attempts:
            if one.arm and one.arm in pending and not one.error and self._standing(one, comparison) != "dropped":
                await self._test(one, one.arm)

    async def _race(self) -> None:
        """Race all the arms so far. One that fails leaves the race, which starts again on the trials that it has."""
        while entrants := self._entrants():
            log.info("Racing %s.", ", ".join(entrants))
            stop = None
            try:
                await self._driver.race(list(entrants), self._search_budget(), watch=self._search.watch)
            except BudgetSpent:
                raise
            except (InputError, Stopped) as error:
                stop = error
            for arm, one in entrants.items():
                self._stop_at_an_outage(arm)
                one.error = self._loss(arm)
            if isinstance(stop, InputError):  # It names no arm, so the arms run one by one to find out whose it is.
                await self._test_each()
            self._mark("attempts", self._attempts)
            if self._entrants().keys() == entrants.keys():
                if stop:
                    raise stop
                return

    def _entrants(self) -> dict[str, Attempt]:
        arms = self._driver.design().arms
        return {one.arm: one for one in self._attempts if one.arm and one.arm in arms and not one.error}

    def _standing(self, one: Attempt, comparison: Comparison) -> State | None:
        """What became of an arm in the race, if that is settled."""
        race = comparison.race
        if not (self._races and race and one.arm in race.arms):
            return None
        if one.arm not in race.left:
            return "dropped"
        return "ran" if race.ended else None

    async def _propose(self, numbers: list[int]) -> None:
        async def one(number: int, briefing: Briefing) -> None:
            made = await attempt(runtime, self._driver, self._model, self._trial(number), number, briefing)
            self._attempts = sorted([*self._attempts, made], key=lambda made: made.number)
            self._mark("attempts", self._attempts)

        comparison = self._compare()
        briefings = {number: self._briefing(comparison, number) for number in numbers}
        async with open_runtime(self._driver.design().folder, self._search_budget()) as runtime:
            await gather([one(number, briefing) for number, briefing in briefings.items()])

    def _trial(self, number: int) -> str:
        return f"explore-{digest(self._kind, self._model.key, number)}"

    def _briefing(self, comparison: Comparison, number: int) -> Briefing:
        study = self._driver.read_study()
        facts = {key: study[key] for key in ("question", "metric", "better", "vary", "control")}
        facts["result"] = _result_for_a_model(CONTROL, comparison)
        tried = [
            {
                "arm": name,
                "hypothesis": arm.note,
                "result": _result_for_a_model(name, comparison),
                "changes": {key: new for key, (_, new) in arm.changes.items()},
            }
            for name, arm in comparison.arms.items()
            if name != CONTROL
        ]
        text = f"{as_lines([facts])}\n\nTried so far:\n{as_lines(tried) or 'Nothing.'}"
        best = self._best(comparison) or CONTROL
        return Briefing(text, best, as_lines(self._failures(comparison, best, number)), study["vary"])

    def _failures(self, comparison: Comparison, arm: str, number: int) -> list[dict[str, Any]]:
        """Each agent starts from other failures of the best arm so far, so that they don't all have the same idea."""
        agents = self._search.agents
        mean = comparison.arms[arm].mean or 0
        worst = self._driver.list_trials(arm, SHOWN * agents)["trials"]
        scored = [trial for trial in worst if trial["scores"][comparison.metric] is not None]
        below_mean = [trial for trial in scored if _sign(comparison) * (trial["scores"][comparison.metric] - mean) < 0]
        failed = below_mean or worst
        return failed[number % agents :: agents] or failed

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
        """The reason, if trials ran and none has a score. That ends the arm, not the search."""
        first = next(iter(self._driver.list_trials(arm, 1)["trials"]), None)
        unscored = first and next(iter(first["scores"].values())) is None  # those with a score come first
        return f"{first['outcome']}: {first['reason']}" if first and unscored else None

    async def _run_arm(self, arm: str, budget: Budget, *, holdout: bool = False) -> None:
        await self._driver.run(arm, budget, holdout=holdout, watch=self._search.watch)
        self._stop_at_an_outage(arm, holdout=holdout)

    def _stop_at_an_outage(self, arm: str, *, holdout: bool = False) -> None:
        if hit := self._outage(arm, holdout=holdout):
            remedy = "Once it is back" if hit == CONTROL else "Once it is back, or that arm's file is deleted"
            raise Stopped(f"The server kept failing on trials of {hit}. {remedy}, the same command goes on.")

    def _outage(self, arm: str, *, holdout: bool = False) -> str | None:
        """The arm that an outage hit, of this one and the control. No score is read, so this is no look at the holdout."""
        design = self._driver.design(arm, holdout=holdout)
        with self._store.connect() as connection:
            plans = [plan_arm(design, one, connection) for one in design.select([arm])]
        return next((plan.arm.name for plan in plans if _is_outage(plan.outcomes)), None)

    def _best(self, comparison: Comparison) -> str | None:
        """The arm with the highest gain summed over items, so that an arm gets nothing for the items that it lost."""
        gains: dict[str, float] = {}
        for one in self._attempts:
            arm, standing = comparison.arms.get(one.arm or ""), self._standing(one, comparison)
            if not (one.arm and arm and arm.vs_control) or standing == "dropped":
                continue
            # The budget may end a race, in which an arm has already shown its worth.
            if standing or not arm.pending or (self._races and arm.vs_control.verdict == "better"):
                gains[one.arm] = _sign(comparison) * (arm.vs_control.diff or 0) * arm.vs_control.pairs
        return max((name for name, gain in gains.items() if gain > 0), key=gains.__getitem__, default=None)

    async def _confirm(self, best: str) -> dict[str, Any]:
        design = self._driver.design(best, holdout=True)
        key = f"holdout:{design.arm(best).id}"
        stored = self._marks.get(key)
        if not stored or any(threat.code in ("missing", "unequal_loss") for threat in self._blocking(stored)):
            log.info("Confirming %s on the holdout.", best)
            await self._run_arm(best, self._budget, holdout=True)
            found = compare(design)
            arm = found.arms[best]
            assert arm.vs_control
            assert found.holdout
            self._mark(key, {**arm.vs_control, "summary": arm.summary, "looks": found.holdout.looks})
        return self._marks[key]

    def _confirmation_cost(self) -> Cost:
        """What the control and one arm may cost on the holdout. The search leaves this much unspent."""
        ran = [arm for arm in self._compare().arms.values() if arm.trials]
        trials = 2 * self._held_out * HEADROOM
        return Cost(
            round(trials * max((arm.tokens.total or 0) / arm.trials for arm in ran)),
            trials * max((arm.usd or 0) / arm.trials for arm in ran),
        )

    def _search_budget(self) -> Budget:
        return self._budget.minus(self._confirmation_cost())

    def _mark(self, key: str, value: Any) -> Any:
        self._store.write(lambda connection: put_marks(connection, self._kind, {key: value}))
        self._marks[key] = value
        return value


def _result_for_a_model(arm: str, comparison: Comparison) -> str:
    return summarise(arm, comparison, with_threats=prompt_version() >= 2)


def _is_outage(outcomes: dict[str, int]) -> bool:
    return outcomes.get("retries_exhausted", 0) > OUTAGE * sum(outcomes.values())


def _sign(comparison: Comparison) -> int:
    return 1 if comparison.better == "higher" else -1


def _tried(one: Attempt, arm: ArmComparison | None, standing: State | None) -> Tried:
    results = {key: arm[key] if arm else None for key in ("summary", "mean", "vs_control", "outcomes", "usd")}
    fields: dict[str, Any] = msgspec.to_builtins(one) | {"state": _state(one, arm, standing)} | results
    return Tried(**fields)


def _state(one: Attempt, arm: ArmComparison | None, standing: State | None) -> State:
    if not one.arm:
        return "refused"
    if not arm:
        return "deleted"
    if one.error:
        return "failed"
    return standing or ("cut short" if arm.pending else "ran")
