"""The driver's side of a cluster: where each trial runs, and what happens when a worker dies."""

import asyncio
import logging
import os
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from functools import cache, reduce
from typing import Any

from fleetable.agent.trial import TrialState, workspaces_of
from fleetable.core.errors import FleetableError, InputError, Stopped, describe
from fleetable.core.interrupt import InFlight, is_interrupted
from fleetable.core.plugin import Plugin
from fleetable.core.remote import CURRENT_CLUSTER
from fleetable.core.setting_names import current_flags
from fleetable.core.threads import call
from fleetable.journal import leases
from fleetable.journal.budget import Cost
from fleetable.runtime.runtime import Runtime
from fleetable.sandbox.mirror import Mirror
from fleetable.study.run.cluster.bundle import StudyBundle, pack
from fleetable.study.run.cluster.connection import LOCAL, connected
from fleetable.study.run.cluster.node import Node
from fleetable.study.run.cluster.sandboxes import NodeBackend
from fleetable.study.run.cluster.worker import Start, Worker
from fleetable.study.run.execute import Ending, execute
from fleetable.study.run.plan import Job
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import Design

log = logging.getLogger(__name__)
PULSE_SECONDS = 0.1
SILENT_SECONDS = 60
"""A worker that gives no pulse for this long is given up."""
WAIT_SECONDS = 300
"""The driver waits this long for a first worker."""
STRAGGLER_SECONDS = 15
TRIES = 4


class Cluster:
    """A pool of Ray actors, each of which is replaced when it dies."""

    def __init__(self, ray: Any, runtime: Runtime, start: Start, places: int) -> None:
        self._ray, self._runtime, self._start = ray, runtime, start
        self._nodes: list[Node] = []
        self._changed = asyncio.Event()
        self._travels = cache(_travels)
        self.places = places
        self.backend = type("Remote", (NodeBackend,), {"cluster": self})
        self._actors = ray.remote(Worker).options(num_cpus=1, max_concurrency=100_000, scheduling_strategy="SPREAD")

    @property
    def spent(self) -> Cost:
        return reduce(Cost.plus, (node.spent for node in self._nodes), self._runtime.ledger.spent)

    async def execute(
        self, runtime: Runtime, design: Design, job: Job, live: dict[str, TrialState], *, has_steps: bool
    ) -> Ending:
        """Run a job as `execute` does. A trial with files of its own stays here, and only its commands go to the nodes."""
        if job.outcome or not self._travels(job.arm):
            CURRENT_CLUSTER.set(None if _needs_a_socket(job.arm) else self)
            return await execute(runtime, design, job, live, has_steps=has_steps)
        for attempt in self.tries():
            arguments = (job.arm.name, job.item, job.epoch, job.trial, job.source, has_steps or attempt > 0)
            node = await self.idlest()
            async with InFlight():
                reply = await self.ask(node, "execute", *arguments)
            if isinstance(reply, FleetableError):
                raise reply
            if reply:
                ending, files = reply
                if files:
                    await call(Mirror(workspaces_of(design.folder.state, job.trial)).apply, files)
                return ending
        raise AssertionError

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        for _ in self.tries():
            reply = await self.ask(await self.idlest(), "call", function, *arguments)
            if isinstance(reply, Exception):
                raise reply
            if reply:
                return reply[0]

    def tries(self) -> Iterator[int]:
        yield from range(TRIES)
        raise Stopped(f"One piece of work lost {TRIES} workers in a row. See Ray's logs. The same command goes on.")

    async def idlest(self) -> Node:
        while not (alive := [node for node in self._nodes if node.alive]):
            self._runtime.ledger.check()
            self._changed.clear()
            try:
                await asyncio.wait_for(self._changed.wait(), WAIT_SECONDS)
            except TimeoutError:
                raise Stopped(
                    "The cluster has no free CPU for a worker. Free one, and the same command goes on."
                ) from None
        chosen = min(alive, key=lambda node: (node.busy, node.asked))
        chosen.asked += 1
        return chosen

    async def ask(self, node: Node, method: str, *arguments: Any) -> Any:
        """Call a worker. Gives None if it has died. By then its lease has ended, so its work is safe to give to another."""
        node.busy += 1
        try:
            return await getattr(node.actor, method).remote(*arguments)
        except self._ray.exceptions.RayTaskError as error:
            raise Stopped(f"A worker failed: {describe(error.cause)}") from None
        except self._ray.exceptions.RayError:
            await self._give_up(node)
            return None
        finally:
            node.busy -= 1

    async def keep_one(self) -> None:
        """Fill one place in the pool, and fill it again whenever its worker dies."""
        try:
            while node := await self._start_worker():
                self._nodes.append(node)
                self._changed.set()
                await self._watch(node)
        except FleetableError as error:
            self._runtime.ledger.stop(error)
            self._changed.set()

    async def settle(self) -> None:
        """Wait for one worker, and a little for the rest, or the first would get all the work."""
        await self.idlest()
        with suppress(TimeoutError):
            async with asyncio.timeout(STRAGGLER_SECONDS):
                while len(self._nodes) < self.places:
                    self._changed.clear()
                    await self._changed.wait()

    async def close(self) -> None:
        nodes = [node for node in self._nodes if node.alive]
        with suppress(TimeoutError, FleetableError):
            await asyncio.wait_for(asyncio.gather(*(self.ask(node, "close") for node in nodes)), 10)
            await self._runtime.writer.call(lambda connection: leases.end(connection, [node.lease for node in nodes]))

    async def _start_worker(self) -> Node | None:
        """A worker can die while it starts, as on a node whose death Ray has yet to notice."""
        holder, cause = self._runtime.ledger.id, ""
        for _ in range(TRIES):
            node = Node(f"worker-{uuid.uuid4().hex}", self._actors.remote())
            await self._runtime.writer.call(lambda connection, node=node: leases.take(connection, [node.lease], holder))
            try:
                if refusal := await node.actor.start.remote(self._start._replace(lease={node.lease: holder})):
                    raise refusal
                return node
            except self._ray.exceptions.RayError as error:
                cause = str(error).strip().rpartition("\n")[2]
                await self._give_up(node)
        problem = f"A worker can't start: {cause}\nEach node needs fleetable, and the study's imports."
        if not any(node.alive for node in self._nodes):
            raise Stopped(problem)
        log.warning("%s The others go on.", problem)
        return None

    async def _watch(self, node: Node) -> None:
        """Each pulse passes on a stop, and what any endpoint has said of its rate limit."""
        runtime = self._runtime
        while node.alive:
            pauses = {endpoint: limiter.own_pause for endpoint, limiter in runtime.limiters.items()}
            for other in (other for other in self._nodes if other.alive):
                pauses |= {
                    endpoint: pause for endpoint, pause in other.pauses.items() if pause > pauses.get(endpoint, 0)
                }
            stop = "Interrupted." if is_interrupted() else str(runtime.ledger.stopped or "")
            try:
                pulse = self.ask(node, "pulse", pauses, stop)
                node.spent, node.pauses = await asyncio.wait_for(pulse, SILENT_SECONDS) or (node.spent, {})
            except TimeoutError:
                await self._give_up(node)
            for endpoint, limiter in runtime.limiters.items():
                limiter.pause_for(node.pauses.get(endpoint, 0))
            await asyncio.sleep(PULSE_SECONDS)

    async def _give_up(self, node: Node) -> None:
        """A killed node's actor can still act for a moment, so its lease ends before its work moves."""
        if node.alive:
            node.alive = False
            if node in self._nodes:
                log.warning("A worker was lost. Its work goes on elsewhere, from its last recorded steps.")
            try:
                await self._runtime.writer.call(lambda connection: leases.end(connection, [node.lease]))
                self._ray.kill(node.actor)
            finally:
                node.fenced.set()
        await node.fenced.wait()


@asynccontextmanager
async def open_cluster(address: str, runtime: Runtime, bundle: StudyBundle) -> AsyncIterator[Cluster]:
    url, design = runtime.store.url, bundle.design
    if design and address != LOCAL and url.drivername == "sqlite":
        raise InputError("The nodes of a cluster need a journal that all can reach. Add --store postgresql://…")
    packed = None if address == LOCAL else await call(pack, bundle)
    start = Start(bundle.folder.root, packed, os.path.expanduser("~"), flags=current_flags())
    if design:
        store = url.render_as_string(hide_password=False)
        start = start._replace(
            study=design.file.path.name,
            store=store,
            arms=list(design.arms),
            holdout=design.holdout,
            prompts=design.prompts,
            budget=design.budget,
        )
    with connected(address) as ray:
        places = max(1, min(int(ray.cluster_resources().get("CPU", 1)), bundle.concurrency))
        cluster = Cluster(ray, runtime, start, places)
        keepers = [asyncio.create_task(cluster.keep_one()) for _ in range(places)]
        try:
            await cluster.settle()
            yield cluster
        finally:
            for keeper in keepers:
                keeper.cancel()
            await asyncio.wait(keepers)
            await cluster.close()


def _needs_a_socket(arm: Arm) -> bool:
    """Whether the sandbox talks to the process that runs the trial, so that the two must be on one machine."""
    return any(isinstance(part, Plugin) and part.needs_local_sandbox for part in arm.settings.parts())


def _travels(arm: Arm) -> bool:
    """Whether another node could take the trial up from the journal alone."""
    settings = arm.settings.model_copy(update={"scorers": []})
    has_files = settings.workspace or settings.fleet.keeps_files or any(part.needs_sandbox for part in settings.parts())
    return settings.fleet.starts_afresh or not has_files
