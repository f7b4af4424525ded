"""State that lives in a process and changes with each tool call, and how it is brought back from the journal.

Each call is recorded within its tool's step. A trial that goes on from its journal starts a fresh instance, and
restores the last snapshot, or else runs the recorded calls again in their order and checks each result. Where
neither could work, the episode says so in a step of its own, and is then never taken up again.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from msgspec import Raw, Struct
from sqlalchemy import Connection

from fleetable.core.errors import FleetableError, describe
from fleetable.core.hashing import digest
from fleetable.core.messages import Message, ToolSpec, decode_object
from fleetable.core.outcomes import LOST, Ended
from fleetable.core.prompts import prompt
from fleetable.journal.browse import read_steps_like, read_steps_of
from fleetable.journal.cancellation import CURRENT
from fleetable.journal.steps import Diverged, Step, Steps, TrialLog

STEPS = "@environment"
"""This starts the name under which an episode's own steps are recorded."""
START = "environment:start"
STATE = "environment:state"
UNRESTORABLE = "environment:unrestorable"
"""This step follows an episode's start if its state can no longer be restored. It holds the reason."""
_CUT_SHORT = ""
"""The result of a call that timed out. Nobody knows how much of it happened."""


class Start(Struct, omit_defaults=True):
    """What an instance gave when it started."""

    opening: str = ""
    tools: list[ToolSpec] = []
    """The tools that it describes by JSON schemas."""
    snapshot: str = ""


class EnvironmentCall(Struct, frozen=True, omit_defaults=True):
    """One call to an instance, as the step of its tool stores it."""

    episode: str
    order: int
    tool: str
    arguments: str
    result: str
    """The digest of the result's text, or of the error's."""
    ended: bool = False
    """The episode had ended after this call."""
    snapshot: str = ""


class Instance:
    """A running environment, or an MCP server that is scoped to a trial."""

    @property
    def has_ended(self) -> bool:
        return False

    @property
    def can_be_restored(self) -> bool:
        """Whether it takes snapshots, or lets its calls run again."""
        return True

    async def start(self) -> Start:
        raise NotImplementedError

    async def call(self, tool: str, arguments: dict[str, Any]) -> str | Message:
        raise NotImplementedError

    async def snapshot(self) -> str:
        """Return the state as JSON text, or no text if the instance takes no snapshots."""
        return ""

    async def restore(self, snapshot: str) -> None:
        raise NotImplementedError

    async def state(self) -> Raw:
        raise NotImplementedError

    async def close(self) -> None:
        raise NotImplementedError


class NotRestored(Diverged):
    """A fresh instance could not be brought to the recorded state."""

    remedy = "`run --retry` starts the trial again. An environment with its own `snapshot` can go on instead."

    def __init__(self, step: Step, problem: str) -> None:
        super().__init__(step, f"left its environment in a state that can't be restored: {problem}")


class Episode:
    """One instance's life in a trial. A replay, which runs no effect, never starts the instance."""

    def __init__(
        self, name: str, instance: Instance, log: TrialLog, recorded: Sequence[tuple[Step, EnvironmentCall]]
    ) -> None:
        self.name = name
        self.instance = instance
        self.recorded = recorded
        self.has_ended = any(call.ended for _, call in recorded)
        self._log = log
        self._steps = Steps(log, f"{STEPS}:{name}")
        self._lock = asyncio.Lock()
        self._loss: Ended | None = None
        self._order = len(recorded)
        self._opening: asyncio.Task[Start] | None = None
        self._is_running = False
        self._is_restorable = True
        self._latest = ("", _CUT_SHORT)
        """The tool and the result of the latest call."""

    async def open(self) -> Start:
        """Start the instance, or bring it back. This happens once, however many agents ask."""
        if self._opening is None:
            self._opening = asyncio.create_task(self._open())
        return await asyncio.shield(self._opening)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Keep other calls out until this one's step has committed, so that the recorded calls have no gaps.

        A call that is lost may have done half of its work, so every later one is lost too.
        """
        async with self._lock:
            try:
                yield
            except Ended as end:
                if end.outcome in LOST:
                    self._loss = self._loss or end
                raise

    async def call(self, tool: str, arguments: dict[str, Any]) -> str | Message:
        """Run a tool on the instance. `latest_call` must follow, whether this returns, raises or times out."""
        self._raise_if_lost()
        self._latest = (tool, _CUT_SHORT)
        if not self.instance.can_be_restored:  # This comes first, since a crash may leave no other trace of the call.
            await self._mark_unrestorable("`can_replay` is off, so its calls don't run again")
        try:
            result = prompt("agent/episode_ended") if self.has_ended else await self.instance.call(tool, arguments)
        except Ended as end:
            if end.outcome not in LOST:  # The tool's step will hold this outcome, and not the call.
                await self._mark_unrestorable(f"`{tool}` raised `Ended`, so its call is not on record")
            raise
        except Exception as error:
            self._latest = (tool, digest(describe(error)))
            raise
        self._latest = (tool, _digest_of(result))
        return result

    async def latest_call(self, arguments: str) -> EnvironmentCall:
        """Describe the latest call for its step. `arguments` is the JSON text that the model wrote."""
        tool, result = self._latest
        snapshot = await self.instance.snapshot()
        if result == _CUT_SHORT and not snapshot:
            await self._mark_unrestorable(f"`{tool}` timed out, so its effect is unknown")
        self.has_ended = self.has_ended or self.instance.has_ended
        self._order += 1
        return EnvironmentCall(self.name, self._order, tool, arguments, result, self.has_ended, snapshot)

    async def final_state(self) -> Raw:
        await self.open()
        self._raise_if_lost()
        return await self.instance.state()

    async def close(self) -> None:
        if self._opening:
            self._opening.cancel()
            await asyncio.gather(self._opening, return_exceptions=True)
        if self._is_running:
            self._is_running = False
            await self.instance.close()

    def _raise_if_lost(self) -> None:
        if self._loss:
            raise Ended(self._loss.outcome, self._loss.detail)

    async def _mark_unrestorable(self, reason: str) -> None:
        if not self._is_restorable:
            return
        self._is_restorable = False
        token = CURRENT.set(None)  # It is recorded even if the calling agent has just been cancelled.
        try:
            await self._steps.keep(UNRESTORABLE, None, reason)
        finally:
            CURRENT.reset(token)

    async def _open(self) -> Start:
        CURRENT.set(None)  # The instance is shared, so it outlives the cancelling of the agent that came first.
        recorded = self._log.recorded
        first_step = recorded.get((self._steps.agent, 1))
        mark = recorded.pop((self._steps.agent, 2), None)
        final_state = recorded.get((STEPS, 1))
        start = await self._steps.run(START, None, self._start, Start)
        is_over = final_state is not None and final_state.state == "done"
        if first_step and self._log.writer and not self._is_running and not is_over:
            try:
                if mark:
                    raise NotRestored(mark, msgspec.json.decode(mark.result))
                await self._restore(first_step, start)
            except (NotRestored, FleetableError) as error:
                self._log.interrupt(error)
                raise
            except Ended as end:
                self._log.lose(end)
                raise
        return start

    async def _start(self) -> Start:
        self._is_running = True
        return await self.instance.start()

    async def _restore(self, first_step: Step, recorded_start: Start) -> None:
        snapshot = self.recorded[-1][1].snapshot if self.recorded else recorded_start.snapshot
        start = await self._start()
        if snapshot:
            await self.instance.restore(snapshot)
            return
        if start != recorded_start:
            raise NotRestored(first_step, "a fresh instance has another opening message or other tools")
        for step, call in self.recorded:
            await self._run_again(step, call)
            if call.ended:  # Later calls never reached the instance.
                break

    async def _run_again(self, step: Step, call: EnvironmentCall) -> None:
        try:
            async with asyncio.timeout(max(60, 10 * step.seconds)):
                result = await self.instance.call(call.tool, decode_object(call.arguments))
        except (Ended, FleetableError):
            raise
        except Exception as error:
            result = describe(error)
        if _digest_of(result) != call.result or self.instance.has_ended != call.ended:
            raise NotRestored(step, f"`{call.tool}` gave another result when it ran again")


def _digest_of(result: str | Message) -> str:
    """Images are left out, since two screenshots of one state may differ."""
    return digest(result if isinstance(result, str) else result.content)


class _ToolStep(Struct):
    """What is needed here of a tool's result."""

    environment: EnvironmentCall | None = None


class Episodes:
    """All the episodes of one trial, by name."""

    def __init__(self, log: TrialLog) -> None:
        self._log = log
        self._tool_steps = [step for step in log.recorded.values() if step.kind == "tool" and step.state == "done"]
        self._recorded: dict[str, list[tuple[Step, EnvironmentCall]]] | None = None
        self._episodes: dict[str, Episode] = {}

    @property
    def has_any(self) -> bool:
        return bool(self._episodes)

    def get(self, name: str, make: Callable[[], Instance]) -> Episode:
        """Return the episode of this name. `make` gives its instance, which starts when the episode is opened."""
        if name not in self._episodes:
            self._episodes[name] = Episode(name, make(), self._log, self.recorded_calls().get(name, []))
        return self._episodes[name]

    def recorded_calls(self) -> dict[str, list[tuple[Step, EnvironmentCall]]]:
        """The calls of earlier runs, in the order in which each episode got them."""
        if self._recorded is None:
            self._recorded = _calls_by_episode(self._tool_steps)
            self._tool_steps = []
        return self._recorded

    async def close(self) -> None:
        for episode in self._episodes.values():
            await episode.close()


def read_state(connection: Connection, trial: str) -> Any:
    """Read a trial's recorded final state. It is None if there is none."""
    for step in read_steps_of(connection, trial, STEPS):
        if step.kind == STATE and step.state == "done":
            return msgspec.json.decode(step.result)
    return None


def is_unrestorable(connection: Connection, trial: str) -> bool:
    """Say whether a trial has an episode that is known not to be restorable."""
    return bool(read_steps_like(connection, trial, UNRESTORABLE))


def _calls_by_episode(steps: Iterable[Step]) -> dict[str, list[tuple[Step, EnvironmentCall]]]:
    found: dict[str, list[tuple[Step, EnvironmentCall]]] = {}
    for step in steps:
        if call := msgspec.json.decode(step.result, type=_ToolStep).environment:
            found.setdefault(call.episode, []).append((step, call))
    for calls in found.values():
        calls.sort(key=lambda entry: entry[1].order)
    return found
