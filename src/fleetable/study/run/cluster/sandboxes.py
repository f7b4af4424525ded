"""Sandboxes on other nodes. The driver's copy of a workspace is the true one, so a node that dies takes nothing along."""

import asyncio
import uuid
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from fleetable.core.errors import FleetableError
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.outcomes import Ended
from fleetable.core.threads import call
from fleetable.sandbox.backend import Backend
from fleetable.sandbox.errors import SandboxError
from fleetable.sandbox.files import remove
from fleetable.sandbox.kinds import backend_class
from fleetable.sandbox.mirror import Change, Mirror
from fleetable.sandbox.process import Command, ProcessResult
from fleetable.sandbox.settings import SandboxSettings
from fleetable.study.run.cluster.node import Node, Nodes

Changes = dict[str, list[Change]]
"""The changes in each folder, by its path inside the sandbox. The root's path is empty."""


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
    """The driver's end of a sandbox on a node. A command's changes arrive with its result, so one that was cut short can run again."""

    cluster: ClassVar[Nodes]
    shell = ("/bin/sh", "-c", 'exec "$(command -v bash || echo sh)" -c "$1"', "sh")
    _node: Node | None = None
    _key = _parent = ""
    _is_stale = True

    @property
    def place(self) -> tuple[Node | None, str]:
        """The node that holds this sandbox, and the sandbox's key there."""
        return self._node, self._key

    def command(self, argv: Sequence[str]) -> Command:
        raise SandboxError("this fleet starts its own processes, which can't run on another node")

    async def populate(self) -> None:
        if self.image or self.settings.uses_image:
            await self._request("populate")

    async def start(self) -> None:
        self._is_stale = True

    async def inherit(self, other: Backend) -> None:
        if isinstance(other, NodeBackend):
            self._node, self._parent = other.place

    async def run(self, argv: Sequence[str], seconds: float, stdin: bytes = b"") -> ProcessResult:
        return await self._request("run", list(argv), seconds, stdin)

    async def close(self, *, keep: bool) -> None:
        if self._node and self._key:
            await self.cluster.ask(self._node, "sandbox", SandboxRequest(self._key, "close", (keep,)))
            if not keep:
                self._key = ""

    async def _request(self, action: str, *arguments: Any) -> Any:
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
            raise SandboxError(str(error)) from None

    async def _send(self, node: Node, action: str, arguments: tuple[Any, ...]) -> SandboxReply | None:
        if not self._key:
            self._key, self._is_stale = uuid.uuid4().hex, True
            self._mirrors: dict[str, Mirror] = {}
        for inner, folder in {"": self.root, **self.writable}.items():
            self._mirrors.setdefault(inner, Mirror(folder))
        if self._is_stale:
            await self._send_mounts(node)
            self._is_stale = False
        changes = {inner: await call(mirror.changes) for inner, mirror in self._mirrors.items()}
        request = SandboxRequest(self._key, action, arguments, changes, self.settings, self.image, self._parent)
        return await self.cluster.ask(node, "sandbox", request)

    async def _send_mounts(self, node: Node) -> None:
        """Bring the node's copies of mounted state, such as a swarm's git objects, up to date."""
        for path in self.settings.mounts.values():
            if Path(path).is_relative_to(self.folder.state):
                mirror, lock = node.mounts.setdefault(path, (Mirror(Path(path)), asyncio.Lock()))
                async with lock:
                    changes = await call(mirror.changes)
                    await self.cluster.ask(node, "sandbox", SandboxRequest(path, "mount", (changes,)))


class HostedSandboxes:
    """The sandboxes that one node runs for the driver."""

    def __init__(self, folder: Folder, home: Path) -> None:
        self._folder, self._home = folder, home
        self._backends: dict[str, Backend] = {}
        self._mirrors: defaultdict[str, dict[str, Mirror]] = defaultdict(dict)
        self._mounts: dict[str, Mirror] = {}
        self._started: set[str] = set()

    async def serve(self, request: SandboxRequest) -> SandboxReply:
        try:
            if request.action == "mount":
                mirror = self._mounts.setdefault(request.key, Mirror(self._home / digest(request.key)))
                return SandboxReply(await call(mirror.apply, *request.arguments))
            if request.action == "close":
                return SandboxReply(await self._close(request.key, *request.arguments))
            return await self._act(request)
        except (OSError, Ended, FleetableError) as error:
            return SandboxReply(problem=getattr(error, "detail", str(error)))

    async def close(self) -> None:
        for key in list(self._backends):
            await self._close(key, False)

    async def _act(self, request: SandboxRequest) -> SandboxReply:
        backend, mirrors = self._backends.get(request.key) or await self._make(request), self._mirrors[request.key]
        for inner, changes in request.changes.items():
            folder = self._home / request.key / digest(inner) if inner else backend.root
            if inner:
                backend.writable[inner] = folder
            await call(mirrors.setdefault(inner, Mirror(folder)).apply, changes)
        if request.action == "run" and (request.key not in self._started or any(request.changes.values())):
            await backend.start()
            self._started.add(request.key)
        result = await getattr(backend, request.action)(*request.arguments)
        return SandboxReply(result, {inner: await call(mirror.changes) for inner, mirror in mirrors.items()})

    async def _make(self, request: SandboxRequest) -> Backend:
        assert request.settings
        mounts = {
            inner: str(self._mounts[path].root) if path in self._mounts else path
            for inner, path in request.settings.mounts.items()
        }
        settings = request.settings.model_copy(update={"mounts": mounts})
        backend = backend_class(settings, self._folder)(
            settings, self._folder, self._home / request.key / "files", request.image
        )
        if parent := self._backends.get(request.parent):
            await backend.inherit(parent)
        self._backends[request.key] = backend
        return backend

    async def _close(self, key: str, keep: bool) -> None:
        self._started.discard(key)
        if backend := self._backends.get(key):
            await backend.close(keep=keep)
        if not keep:
            self._backends.pop(key, None)
            self._mirrors.pop(key, None)
            await call(remove, self._home / key)
