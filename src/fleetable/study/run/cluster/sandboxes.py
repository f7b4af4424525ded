"""Sandboxes on other nodes. The driver's copy of a workspace is the true one, so a node that dies takes nothing along."""

import asyncio
import uuid
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from fleetable.core.errors import FleetableError
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.outcomes import Ended
from fleetable.core.threads import call
from fleetable.sandbox.backend import Backend, backend_class
from fleetable.sandbox.files import remove
from fleetable.sandbox.mirror import Change, Mirror
from fleetable.sandbox.process import Command, ProcessResult
from fleetable.sandbox.settings import SandboxSettings

if TYPE_CHECKING:
    from fleetable.study.run.cluster.pool import Cluster, Node

Changes = dict[str, list[Change]]
"""By the folder's path inside the sandbox, or "" for its root."""


class SandboxRequest(NamedTuple):
    key: str
    action: str
    """A method of `Backend`, or `mount`, which updates the folder `key` for all sandboxes of the node."""
    arguments: tuple[Any, ...] = ()
    changes: Changes = {}
    settings: SandboxSettings | None = None
    image: str = ""
    parent: str = ""


class SandboxReply(NamedTuple):
    result: Any = None
    changes: Changes = {}
    problem: str = ""


class NodeBackend(Backend):
    """The driver's side. A command's changes arrive with its result, so one that was cut short can run again."""

    cluster: ClassVar["Cluster"]
    shell = ("/bin/sh", "-c", 'exec "$(command -v bash || echo sh)" -c "$1"', "sh")
    _node: "Node | None" = None
    _key = _parent = ""
    _is_stale = True

    def command(self, argv: Sequence[str]) -> Command:
        raise Ended("sandbox_error", "this fleet starts its own processes, which can't run on another node")

    async def populate(self) -> None:
        if self.image or self.settings.kind in ("docker", "podman"):
            await self._order("populate")

    async def start(self) -> None:
        self._is_stale = True

    async def inherit(self, other: Backend) -> None:
        if isinstance(other, NodeBackend):
            self._node, self._parent = other._node, other._key

    async def run(self, argv: Sequence[str], seconds: float, stdin: bytes = b"") -> ProcessResult:
        return await self._order("run", list(argv), seconds, stdin)

    async def close(self, *, keep: bool) -> None:
        if self._node and self._key:
            await self.cluster.ask(self._node, "sandbox", SandboxRequest(self._key, "close", (keep,)))
            self._key *= keep

    async def _order(self, action: str, *arguments: Any) -> Any:
        try:
            for _ in self.cluster.tries():
                if not (self._node and self._node.alive):
                    self._node, self._key, self._parent = await self.cluster.idlest(), "", ""
                if reply := await self._send(self._node, action, arguments):
                    for inner, changes in reply.changes.items():
                        await call(self._mirrors[inner].apply, changes)
                    if reply.problem:
                        raise OSError(reply.problem)
                    return reply.result
        except OSError as error:
            raise Ended("sandbox_error", str(error)) from None

    async def _send(self, node: "Node", action: str, arguments: tuple[Any, ...]) -> SandboxReply | None:
        if not self._key:
            self._key, self._is_stale = uuid.uuid4().hex, True
            self._mirrors: dict[str, Mirror] = {}
        for inner, folder in {"": self.root, **self.writable}.items():
            self._mirrors.setdefault(inner, Mirror(folder))
        for path in self.settings.mounts.values() if self._is_stale else ():
            if Path(path).is_relative_to(self.folder.state):  # such as a swarm's git objects
                mirror, turn = node.mounts.setdefault(path, (Mirror(Path(path)), asyncio.Lock()))
                async with turn:
                    await self.cluster.ask(
                        node, "sandbox", SandboxRequest(path, "mount", (await call(mirror.changes),))
                    )
        self._is_stale = False
        changes = {inner: await call(mirror.changes) for inner, mirror in self._mirrors.items()}
        order = SandboxRequest(self._key, action, arguments, changes, self.settings, self.image, self._parent)
        return await self.cluster.ask(node, "sandbox", order)


class HostedSandboxes:
    """A node's side."""

    def __init__(self, folder: Folder, home: Path) -> None:
        self._folder, self._home = folder, home
        self._backends: dict[str, Backend] = {}
        self._mirrors: defaultdict[str, dict[str, Mirror]] = defaultdict(dict)
        self._mounts: dict[str, Mirror] = {}
        self._started: set[str] = set()

    async def serve(self, order: SandboxRequest) -> SandboxReply:
        try:
            if order.action == "mount":
                mirror = self._mounts.setdefault(order.key, Mirror(self._home / digest(order.key)))
                return SandboxReply(await call(mirror.apply, *order.arguments))
            if order.action == "close":
                return SandboxReply(await self._close(order.key, *order.arguments))
            return await self._act(order)
        except (OSError, Ended, FleetableError) as error:
            return SandboxReply(problem=getattr(error, "detail", str(error)))

    async def close(self) -> None:
        for key in list(self._backends):
            await self._close(key, False)

    async def _act(self, order: SandboxRequest) -> SandboxReply:
        backend, mirrors = self._backends.get(order.key) or await self._make(order), self._mirrors[order.key]
        for inner, changes in order.changes.items():
            folder = self._home / order.key / digest(inner) if inner else backend.root
            backend.writable |= {inner: folder} if inner else {}
            await call(mirrors.setdefault(inner, Mirror(folder)).apply, changes)
        if order.action == "run" and (order.key not in self._started or any(order.changes.values())):
            await backend.start()
            self._started.add(order.key)
        result = await getattr(backend, order.action)(*order.arguments)
        return SandboxReply(result, {inner: await call(mirror.changes) for inner, mirror in mirrors.items()})

    async def _make(self, order: SandboxRequest) -> Backend:
        assert order.settings
        mounts = {
            inner: str(self._mounts[path].root) if path in self._mounts else path
            for inner, path in order.settings.mounts.items()
        }
        settings = order.settings.model_copy(update={"mounts": mounts})
        backend = backend_class(settings, self._folder)(
            settings, self._folder, self._home / order.key / "files", order.image
        )
        if parent := self._backends.get(order.parent):
            await backend.inherit(parent)
        self._backends[order.key] = backend
        return backend

    async def _close(self, key: str, keep: bool) -> None:
        self._started.discard(key)
        if backend := self._backends.get(key):
            await backend.close(keep=keep)
        if not keep:
            self._backends.pop(key, None)
            self._mirrors.pop(key, None)
            await call(remove, self._home / key)
