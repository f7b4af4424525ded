"""One process on a node. It runs whole trials, and the sandboxes of trials that run on the driver."""

import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from fleetable.agent.trial import workspaces_of
from fleetable.core.errors import FleetableError, InputError, Stopped
from fleetable.core.folder import Folder
from fleetable.core.items import Item
from fleetable.core.outcomes import Ended
from fleetable.core.prompts import using_prompts
from fleetable.core.setting_names import Flag, named_by_flags
from fleetable.core.threads import call
from fleetable.journal import location
from fleetable.journal.budget import UNLIMITED, Budget, Cost
from fleetable.runtime.runtime import Runtime, open_runtime
from fleetable.sandbox.files import remove
from fleetable.sandbox.mirror import Change, Mirror
from fleetable.study.run.cluster.bundle import unpack
from fleetable.study.run.cluster.node import Pauses
from fleetable.study.run.cluster.sandboxes import HostedSandboxes, SandboxReply, SandboxRequest
from fleetable.study.run.execute import Ending, execute
from fleetable.study.run.plan import Job
from fleetable.study.spec.design import Design


class Start(NamedTuple):
    """What a worker is told when it starts."""

    root: Path
    packed: bytes | None
    """The folder's files, unless the worker is on the driver's machine."""
    home: str
    study: str = ""
    """The name of the study's file, if there are trials to run."""
    store: str = ""
    arms: list[str] = []
    holdout: bool = False
    prompts: int | None = None
    budget: Budget = UNLIMITED
    lease: dict[str, str] = {}
    flags: Mapping[str, Flag] = {}
    """The flags by which the driver's command names settings in its messages."""


class Worker:
    """Our own errors are returned, not raised: Ray would wrap them in a class of its own."""

    _runtime: Runtime | None = None

    async def start(self, start: Start) -> FleetableError | None:
        self._stack = AsyncExitStack()
        self._is_remote = start.packed is not None
        scratch = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="fleetable-")))
        root = start.root
        if start.packed is None:
            os.environ["HOME"] = start.home
        else:
            root = scratch / "study"
            unpack(start.packed, root)
        self._stack.enter_context(named_by_flags(start.flags))
        self._folder = Folder(root)
        self._hosted = HostedSandboxes(self._folder, scratch / "sandboxes")
        self._stack.push_async_callback(self._hosted.close)
        try:
            if start.study:
                await self._join(start, root / start.study)
        except FleetableError as error:
            return error
        return None

    async def _join(self, start: Start, study: Path) -> None:
        os.environ[location.VARIABLE] = start.store
        self._design = Design.load(study, start.arms, holdout=start.holdout, prompts=start.prompts)
        opening = open_runtime(self._design.folder, start.budget)
        self._runtime = await self._stack.enter_async_context(opening)
        self._runtime.writer.leases = start.lease

    async def call(self, function: Callable[..., Any], *arguments: Any) -> tuple[Any] | FleetableError | Ended:
        try:
            return (await call(function, self._folder, *arguments),)
        except (FleetableError, Ended) as error:
            return error

    async def execute(
        self, arm: str, item: Item, epoch: int, trial: str, source: str | None, has_steps: bool
    ) -> tuple[Ending, list[Change]] | FleetableError:
        """Run a trial. Its workspaces come back with its ending, so that the driver can score them again."""
        design, runtime = self._design, self._runtime
        assert runtime
        try:
            job = Job(design.arm(arm), item, epoch, trial, design.settings.scorers, source=source)
            if design.trial_id(job.arm, item, epoch) != trial:
                return InputError(f"A node reads the arm {arm} differently. Give all nodes one version of fleetable.")
            with using_prompts(design.prompts):
                ending = await execute(runtime, design, job, {}, has_steps=has_steps)
            await runtime.writer.commit()
        except FleetableError as error:
            return error
        if not self._is_remote or not (home := workspaces_of(design.folder.state, trial)).exists():
            return ending, []
        files = await call(Mirror(home).changes)
        await call(remove, home)
        return ending, files

    async def sandbox(self, request: SandboxRequest) -> SandboxReply:
        return await self._hosted.serve(request)

    async def pulse(self, pauses: Pauses, stop: str) -> tuple[Cost, Pauses]:
        if not (runtime := self._runtime):
            return Cost(), {}
        if stop:
            runtime.ledger.stop(Stopped(stop))
        for endpoint, limiter in runtime.limiters.items():
            limiter.pause_for(pauses.get(endpoint, 0))
        return runtime.ledger.spent, {endpoint: limiter.own_pause for endpoint, limiter in runtime.limiters.items()}

    async def close(self) -> None:
        with suppress(FleetableError):
            await self._stack.aclose()
