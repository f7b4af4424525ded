"""One sample of an Inspect task as a trial: its set-up, solver, scorers and clean-up, in Inspect's order."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from copy import deepcopy
from typing import Any, Literal, Unpack

import anyio
from inspect_ai._eval.context import init_task_context
from inspect_ai._eval.task.generate import task_generate
from inspect_ai._eval.task.images import capture_task_input_media, materialize_sample_input
from inspect_ai._eval.task.run import resolve_plan
from inspect_ai._eval.task.util import sample_messages
from inspect_ai._util.exception import TerminateSampleError
from inspect_ai._util.notgiven import NOT_GIVEN
from inspect_ai.dataset import Sample
from inspect_ai.log import Transcript
from inspect_ai.log._samples import ActiveSample, active_sample
from inspect_ai.log._transcript import init_transcript
from inspect_ai.model import GenerateConfigArgs, ModelName, ModelOutput
from inspect_ai.model._assistant_internal import init_sample_assistant_internal
from inspect_ai.model._model import init_sample_model_data
from inspect_ai.scorer import Target
from inspect_ai.scorer._score import init_scoring_context
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.solver._fork import set_task_generate
from inspect_ai.solver._task_state import sample_state, set_sample_state
from inspect_ai.util import LimitExceededError, turn_limit
from inspect_ai.util._anyio import inner_exception
from inspect_ai.util._limit import reset_sample_limit_data
from inspect_ai.util._store import init_subtask_store

from fleetable.agent.trial import TrialState
from fleetable.core.messages import Message
from fleetable.core.outcomes import LOST, Ended
from fleetable.core.user_code import describe_with_place
from fleetable.fleets.benchmark import SAMPLE_COLUMN
from fleetable.fleets.fleet import Fleet
from fleetable.fleets.inspect_tasks.calls import SampleCalls
from fleetable.fleets.inspect_tasks.hosting import UNLIMITED, Call, Roles, host, hosted_model
from fleetable.fleets.inspect_tasks.sandbox import open_sandbox
from fleetable.fleets.inspect_tasks.scores import as_task_score
from fleetable.fleets.inspect_tasks.settings import DEFAULT_ROLE, InspectTask
from fleetable.fleets.team import Team
from fleetable.journal.branch import Branch, current
from fleetable.scoring.task_scores import STEP_KIND, TaskScore

_OUTCOME_OF_LIMIT = {"message": "turn_limit", "turn": "turn_limit", "token": "token_limit", "time": "time_limit"}


async def run_sample(settings: InspectTask, fleet: Fleet, trial: TrialState, team: Team) -> str:
    """Run the trial's sample, record the task's scores, and return the answer."""
    parent = current()
    branch = Branch(parent.steps.branch(), parent.clock)

    async def run() -> str:
        with branch.entered():
            return await _SampleRun(settings, fleet, trial, team).run()

    try:
        # Inspect keeps a sample's state in context variables, which must end with the sample.
        return await asyncio.create_task(run())
    finally:
        parent.clock = branch.clock


class _SampleRun:
    def __init__(self, settings: InspectTask, fleet: Fleet, trial: TrialState, team: Team) -> None:
        self._settings, self._fleet, self._trial, self._team = settings, fleet, trial, team
        self._loaded = settings.load(team.folder)
        self._task = task = self._loaded.task
        self._config = task.config.merge(UNLIMITED)
        time_limits = [trial.settings.limits.trial_seconds, task.time_limit, task.working_limit]
        stand_in = None if fleet.is_one_agent else self._ask_fleet
        self._calls = SampleCalls(trial, settings, min(filter(None, time_limits), default=None), stand_in)
        self._ending: Ended | None = None
        """The limit that ended the agent's work. What it did until then is scored."""
        self._failure: Exception | None = None
        """What voids the trial. It is kept here, since many solvers and scorers catch every exception."""
        self._scope = anyio.CancelScope()

    async def run(self) -> str:
        self._team.item.get(SAMPLE_COLUMN)  # The journal learns that this trial depends on the whole sample.
        host(self._answer, self._trial.log.trial)
        sample = deepcopy(self._loaded.samples[self._team.item_id])
        sample = await materialize_sample_input(sample, capture_task_input_media([sample]))
        state = self._begin(sample)
        async with AsyncExitStack() as stack:
            active = await stack.enter_async_context(self._as_active_sample(sample, state))
            sandbox = open_sandbox(self._loaded, sample, self._trial, self._settings.sandbox, self._interrupt)
            await stack.enter_async_context(sandbox)
            if cleanup := self._task.cleanup:
                stack.push_async_callback(lambda: cleanup(sample_state() or state))
            state = await self._solve(state, active)
            self._team.draft(state.output.completion)
            await current().steps.run(STEP_KIND, None, lambda: self._score(state, sample), dict[str, TaskScore])
        if ending := self._ending or self._calls.ending:
            raise ending
        return state.output.completion

    def _begin(self, sample: Sample) -> TaskState:
        task, model = self._task, self._trial.settings.model
        assigned = [role for role in self._settings.models if role != DEFAULT_ROLE and "/" not in role]
        roles = Roles({"": self._loaded.model, **(task.model_roles or {})})
        roles.update({role: hosted_model(role) for role in assigned})
        init_task_context(self._loaded.model, roles, self._config, task.approval, task.review)
        state = TaskState(
            model=ModelName(model.name if model else self._loaded.model),
            sample_id=sample.id or 0,
            epoch=self._team.epoch + 1,
            input=sample.input,
            messages=sample_messages(sample),
            target=Target(sample.target),
            choices=sample.choices,
            message_limit=task.message_limit,
            token_limit=task.token_limit,
            token_limit_type=task.token_limit_type or "all",
            metadata=sample.metadata or {},
        )
        reset_sample_limit_data()
        init_sample_model_data()
        init_sample_assistant_internal()
        set_task_generate(self._generate)
        set_sample_state(state)
        init_subtask_store(state.store)
        if task.scorer:
            init_scoring_context(task.scorer, Target(sample.target))
        return state

    def _as_active_sample(self, sample: Sample, state: TaskState) -> Any:
        transcript = Transcript()
        init_transcript(transcript)
        return active_sample(
            task=self._task.name,
            log_location="",
            model=str(state.model),
            sample=sample,
            epoch=state.epoch,
            message_limit=state.message_limit,
            token_limit=state.token_limit,
            cost_limit=None,
            time_limit=None,
            working_limit=None,
            fails_on_error=False,
            transcript=transcript,
            eval_id=self._trial.log.trial,
            sample_uuid=state.uuid,
        )

    async def _solve(self, state: TaskState, active: ActiveSample) -> TaskState:
        plan = resolve_plan(self._task, _answer_with(self._ask_for_input) if self._settings.solver == "none" else None)
        try:
            with self._limits(state):
                async with anyio.create_task_group() as background:
                    active.start(background)
                    self._scope = background.cancel_scope
                    set_sample_state(await plan(state, self._generate))
                    background.cancel_scope.cancel()
        except Exception as group:
            self._note(inner_exception(group))
        if active.limit_exceeded_error:
            self._note(active.limit_exceeded_error)
        if self._failure:
            raise self._failure
        state = sample_state() or state
        state.completed = True
        return state

    @contextmanager
    def _limits(self, state: TaskState) -> Iterator[None]:
        """Limits on time are not among them. `SampleCalls` holds those by the recorded time, which has no queues in it."""
        with ExitStack() as stack:
            for name in ("_token_limit", "_message_limit"):  # A solver can change these through the state.
                stack.enter_context(getattr(state, name))
            stack.enter_context(turn_limit(self._task.turn_limit))
            yield

    def _note(self, error: Exception) -> None:
        """Keep the first reason for an early end."""
        if isinstance(error, LimitExceededError):
            error = Ended(_OUTCOME_OF_LIMIT.get(error.type, "stopped"), error.message)
        elif isinstance(error, TerminateSampleError):
            error = Ended("stopped", error.reason)
        if isinstance(error, Ended) and error.outcome not in LOST:
            self._ending = self._ending or error
        else:
            self._failure = self._failure or error

    def _interrupt(self, error: Exception) -> None:
        self._note(error)
        self._scope.cancel()

    async def _answer(self, call: Call) -> ModelOutput:
        try:
            return await self._calls.answer(call)
        except Exception as error:
            self._interrupt(error)
            await anyio.lowlevel.checkpoint()  # This raises the cancellation, which no `except Exception` catches.
            raise

    async def _generate(
        self,
        state: TaskState,
        tool_calls: Literal["loop", "single", "none"] = "loop",
        **options: Unpack[GenerateConfigArgs],
    ) -> TaskState:
        return await task_generate(self._loaded.model, state, tool_calls, NOT_GIVEN, self._config.merge(options))

    async def _ask_for_input(self, state: TaskState) -> str:
        return await self._ask_fleet(self._calls.translator.messages(state.messages))

    async def _ask_fleet(self, messages: list[Message]) -> str:
        self._team.opening = messages
        try:
            return await self._fleet.run(self._team)
        except Ended as end:
            if end.outcome in LOST:
                raise
            self._note(end)
            return self._team.answer_so_far

    async def _score(self, state: TaskState, sample: Sample) -> dict[str, TaskScore]:
        state.scores = state.scores or {}
        scores = {name: as_task_score(score) for name, score in state.scores.items()}
        for name, scorer in zip(self._loaded.scorer_names, self._task.scorer or [], strict=True):
            tally = self._calls.start_scorer(name)
            with anyio.CancelScope() as self._scope:
                try:
                    if score := await scorer(state, Target(sample.target)):
                        state.scores[name] = score
                    scores[name] = as_task_score(score)
                except Exception as error:
                    scores[name] = TaskScore(None, f"the scorer failed: {describe_with_place(error)}")
            if self._failure:
                raise self._failure
            if tally.spend.calls:
                scores[name].tokens, scores[name].usd = tally.tokens, tally.spend.usd
        return scores


@solver(name="fleet")
def _answer_with(ask: Callable[[TaskState], Awaitable[str]]) -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        state.output = ModelOutput.from_content("fleet", await ask(state))
        state.messages.append(state.output.message)
        return state

    return solve
