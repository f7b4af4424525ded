"""The step: an effect that happens once, however often the code around it runs."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from fleetable.core.errors import BudgetSpent, FleetableError, Stopped
from fleetable.core.hashing import Digested, digest, digest_bytes
from fleetable.core.interrupt import InFlight
from fleetable.core.known_secrets import scrub, scrub_json
from fleetable.core.messages import Message
from fleetable.core.outcomes import LOST, Ended, stop_if_lasting
from fleetable.journal import schema
from fleetable.journal.cancellation import CURRENT, Cancelled
from fleetable.journal.images import put_images
from fleetable.journal.order import Order
from fleetable.journal.rows import insert_new, upsert
from fleetable.journal.sharing import Sharing
from fleetable.journal.step_record import State
from fleetable.journal.step_record import Step as Step
from fleetable.journal.writer import Commit, Writer

T = TypeVar("T")

ANY_REQUEST = "*"
"""A fork stores this as the request of a step whose result stands, whatever the changed trial would ask."""

_MAY_RUN_AGAIN = "stopped"
"""A begun step holds this if a lasting fault ended it, and no crash. It then runs again, as a lost one does."""


class Diverged(Exception):
    """The code asked for something other than what the journal holds under this key."""

    remedy = "Code in a fleet must do the same on every run."

    def __init__(self, step: Step, problem: str) -> None:
        super().__init__(f"step {step.seq} ({step.kind}) of agent {step.agent} {problem}")
        self.step = step


Interruption = FleetableError | Diverged | Ended


@dataclass(slots=True)
class TrialLog:
    """One trial's part of the journal. With no writer it replays: no effect runs."""

    trial: str
    writer: Writer | None
    recorded: dict[tuple[str, int], Step] = field(default_factory=dict)
    """The steps of an earlier run that this one has not reached yet."""
    interruption: Interruption | None = None
    """Every further step raises it, so that no `except` in a user's fleet can turn it into a result."""
    ends_at_loss: bool = False
    """Whether a loss interrupts the trial, as in a study. No step then rests on it, and a retry goes on from there."""
    loss: Ended | None = None
    """The first failure that was not an agent's doing."""
    sharing: Sharing | None = None
    """Set in a study with shared steps."""
    pending: Commit | None = None
    """The commit of the latest step that did not wait for it."""

    async def committed(self) -> None:
        """Wait until all steps that have given their results are on disk."""
        try:
            if self.pending:
                await self.pending.wait()
        except Stopped as stop:
            self.interrupt(stop)
            raise

    def interrupt(self, error: Interruption) -> None:
        self.interruption = self.interruption or error
        if self.interruption and (scope := CURRENT.get()):
            scope.end_waits(self.interruption)

    def lose(self, loss: Ended) -> None:
        """Note a failure that is not an agent's doing. This raises if the trial must not go on after it."""
        stop_if_lasting(loss)
        self.loss = self.loss or loss
        if self.ends_at_loss:
            self.interrupt(loss)
            raise loss


class Steps:
    """One agent's steps, in order."""

    def __init__(self, log: TrialLog, agent: str, seq: int = 0, inputs: list[Message] | None = None) -> None:
        self.log = log
        self.agent = agent
        self._seq = seq
        self._inputs = inputs or []

    @property
    def last(self) -> int:
        """The number of the latest step."""
        return self._seq

    def say(self, message: Message) -> None:
        """Record, with the next step, a message that no step produced."""
        self._inputs.append(message)
        if message.images and self.log.writer:
            put_images(self.log.writer, message.images)

    @property
    def next_recorded(self) -> Step | None:
        """The step that an earlier run recorded under the next key, if there is one."""
        return self.log.recorded.get((self.agent, self._seq + 1))

    @property
    def next_request(self) -> str | None:
        """The digest of what the next recorded step asked, if there is one."""
        earlier = self.next_recorded
        return earlier.request if earlier else None

    def fork(self) -> "Steps":
        """Take the next key now, for one step that will run beside others."""
        fork = Steps(self.log, self.agent, self._seq, self._inputs)
        self._seq += 1
        self._inputs = []
        return fork

    def aside(self) -> "Steps":
        """Start a separate sequence, for the steps that lead up to this one's next."""
        return Steps(self.log, f"{self.agent}#{self._seq + 1}")

    def branch(self) -> "Steps":
        """Start a separate sequence, for work that runs beside this one's."""
        aside = self.aside()
        self._seq += 1
        return aside

    def run(
        self,
        kind: str,
        request: object,
        effect: Callable[[], Awaitable[T]],
        result_type: type[T],
        *,
        if_interrupted: T | None = None,
        may_be_rejected: bool = False,
        wait_for_commit: bool = True,
    ) -> Coroutine[Any, Any, T]:
        """Give the recorded result, or run the effect and commit its result first.

        The key is taken now, not when awaited, so concurrent steps get the same keys on every run.
        With `if_interrupted`, an effect that a crash cut short is not run again: that is its result.
        With `may_be_rejected`, the caller has another way to ask, so a server's refusal is no loss yet.
        Without `wait_for_commit`, the result can share a commit with the start of the next step. The caller must then
        wait for `log.committed()`, or a later commit, before anything outside the process depends on the result.
        """
        self._seq += 1
        inputs, listed = {}, ""
        if self._inputs:
            bodies = [(digest_bytes(body), body) for body in map(msgspec.json.encode, self._inputs)]
            inputs = dict(bodies)
            listed = " ".join([key for key, _ in bodies])
            self._inputs = []
        asked = str(request) if isinstance(request, Digested) else digest(request)
        step = Step(self.log.trial, self.agent, self._seq, kind, asked, listed, "begun", time.time(), 0, b"")
        if sharing := self.log.sharing:
            rest = (result_type, if_interrupted, may_be_rejected, wait_for_commit)
            return self._in_order(
                sharing.order, step, effect, lambda step, effect: self._run(step, inputs, effect, *rest)
            )
        return self._run(step, inputs, effect, result_type, if_interrupted, may_be_rejected, wait_for_commit)

    def keep(self, kind: str, request: object, value: T) -> Coroutine[Any, Any, T]:
        """Record a value that is already at hand. A later run gets the recorded one."""

        async def effect() -> T:
            return value

        return self.run(kind, request, effect, type(value))

    async def wait_for_turn(self) -> None:
        """Within the effect of a step that has waited for others, wait until it is next to end in the shared order."""
        if sharing := self.log.sharing:
            await sharing.order.end((self.agent, self._seq))

    async def _in_order(
        self,
        order: Order,
        step: Step,
        effect: Callable[[], Awaitable[T]],
        run: Callable[[Step, Callable[[], Awaitable[T]]], Awaitable[T]],
    ) -> T:
        """Run a step at its place among the baseline's. Nothing comes between its effect and its record."""
        key = (step.agent, step.seq)
        order.check(step)

        async def effect_with_notice() -> T:
            try:
                return await effect()
            finally:
                order.note_end(key)

        try:
            await order.begin(key)
            if key not in self.log.recorded:
                await _await_cancellation(order, key)
            return await run(step._replace(started=time.time()), effect_with_notice)
        except asyncio.CancelledError:
            order.give_up()
            raise
        finally:
            if self.log.interruption:
                order.give_up()
            await order.end(key)
            order.leave(key)

    async def _run(
        self,
        step: Step,
        inputs: dict[str, bytes],
        effect: Callable[[], Awaitable[T]],
        result_type: type[T],
        fallback: T | None,
        may_be_rejected: bool,
        wait_for_commit: bool,
    ) -> T:
        try:
            earlier = self._earlier(step)
            if earlier and earlier.state == "done":
                return msgspec.json.decode(earlier.result, type=result_type)
            if (writer := self.log.writer) is None:
                raise Diverged(step, "is not in the journal")
            for key, body in inputs.items():
                writer.put(insert_new(schema.messages), (key, body))
            if earlier and fallback is not None and msgspec.json.decode(earlier.result) != _MAY_RUN_AGAIN:
                await _record(writer, earlier, "done", fallback)
                return fallback
            if fallback is None:
                result = await _perform(writer, step, effect, result_type)
            else:
                result = await _perform_at_most_once(writer, step, effect, result_type)
            if wait_for_commit:
                await writer.commit()
            else:
                self.log.pending = writer.next_commit()
            return result
        except (Stopped, Diverged) as interruption:
            self.log.interrupt(interruption)
            raise
        except Ended as end:
            # A crash of the study's own code is no fault from outside, and a fleet may well allow for it.
            is_foreseen = end.outcome == "harness_error" or (may_be_rejected and end.outcome == "rejected")
            if end.outcome in LOST and not is_foreseen:
                self.log.lose(end)
            raise

    def _earlier(self, step: Step) -> Step | None:
        if self.log.interruption:
            raise self.log.interruption
        earlier = self.log.recorded.pop((step.agent, step.seq), None)
        if earlier and (earlier.kind != step.kind or earlier.request not in (step.request, ANY_REQUEST)):
            raise Diverged(step, "has a request that differs from the recorded one")
        if earlier and earlier.state in ("ended", "lost"):
            raise Ended(*msgspec.json.decode(earlier.result))
        if earlier and earlier.state == "cancelled":
            raise Cancelled
        return earlier


async def _await_cancellation(order: Order, key: tuple[str, int]) -> None:
    """A cancellation is no step, so it has no place in the order. A step that the baseline cancelled waits for it."""
    expected, scope = order.expected(key), CURRENT.get()
    if expected and expected.state == "cancelled" and scope:
        with order.watching() as given_up, suppress(Cancelled):
            await scope.pause(given_up)


async def _perform_at_most_once(
    writer: Writer, step: Step, effect: Callable[[], Awaitable[T]], result_type: type[T]
) -> T:
    async with InFlight():
        await _record(writer, step, "begun", None)
        try:
            return await _perform(writer, step, effect, result_type)
        except BudgetSpent:  # The effect didn't choose this moment, and may be half done.
            raise
        except Stopped:
            await _record(writer, step, "begun", _MAY_RUN_AGAIN)
            raise


async def _perform(writer: Writer, step: Step, effect: Callable[[], Awaitable[T]], result_type: type[T]) -> T:
    """Run an effect, and put its result with the next commit.

    The caller gets the result as the journal keeps it, with no secret, so that a later run goes the same way.
    """
    try:
        if (scope := CURRENT.get()) and scope.cancelled:
            raise Cancelled
        result = await effect()
    except Cancelled:  # It goes on record, so that a replay stops at the same step.
        await _record(writer, step, "cancelled", None)
        raise
    except Ended as end:
        stop_if_lasting(end)
        end.detail = scrub(end.detail)
        await _record(writer, step, "lost" if end.outcome in LOST else "ended", [end.outcome, end.detail])
        raise
    encoded = msgspec.json.encode(result)
    scrubbed = scrub_json(encoded)
    _put(writer, step, "done", scrubbed)
    return result if scrubbed is encoded else msgspec.json.decode(scrubbed, type=result_type)


async def _record(writer: Writer, step: Step, state: State, result: object) -> None:
    _put(writer, step, state, msgspec.json.encode(result))
    await writer.commit()


def _put(writer: Writer, step: Step, state: State, result: bytes) -> None:
    trial, agent, seq, kind, request, inputs, _, started, _, _ = step
    row = (trial, agent, seq, kind, request, inputs, state, started, time.time() - started, result)
    writer.put(upsert(schema.steps), row)
