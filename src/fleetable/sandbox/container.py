"""Docker and Podman, through their command lines. A workspace keeps one container for all its commands."""

import asyncio
import os
from collections.abc import Sequence

import msgspec

from fleetable.core.hashing import digest
from fleetable.core.outcomes import Ended
from fleetable.sandbox import process
from fleetable.sandbox.backend import ANY_SHELL, WORKDIR, Backend
from fleetable.sandbox.errors import SandboxError
from fleetable.sandbox.process import Command, ProcessResult

DEFAULT_IMAGE = "python:3.12-slim"
ENGINE_SECONDS = 120

# Enough for a package manager, and for root to use files that belong to the host's user.
_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "SETUID", "SETGID", "KILL")


class Docker(Backend):
    """Runs the commands in a Docker container, which lasts until the trial ends."""

    program = "docker"
    shell = ANY_SHELL
    _holder: asyncio.subprocess.Process | None = None
    _resolved = ""
    _committed = ""

    @property
    def name(self) -> str:
        return f"fleetable-{digest(str(self.root))}"

    async def populate(self) -> None:
        """The workspace is mounted over the image's working folder, so it starts as a copy of that."""
        await self._engine("rm", "--force", self.name, check=False)
        await self._engine("create", "--name", self.name, "--entrypoint", "/bin/sh", await self._image())
        if self.workdir != WORKDIR:
            await self._engine("cp", f"{self.name}:{self.workdir}/.", str(self.root / "work"), check=False)
        await self._engine("rm", "--force", self.name)

    async def inherit(self, other: Backend) -> None:
        if isinstance(other, Docker) and await other.exists():
            self._committed = self.image = f"localhost/{self.name}"
            await self._engine("commit", other.name, self.image, seconds=self.settings.setup_seconds)

    async def start(self) -> None:
        if self._holder:
            return
        image = await self._image()
        if await self.exists():
            await self._engine("kill", self.name, check=False)
        else:
            await self._engine(
                "create", *self._options(), "--entrypoint", "/bin/sh", image, "-c", "trap exit USR1; read _"
            )
        await self._engine("start", self.name)
        # This process reads from us, so it ends the container when we die.
        attach = self.command(["/bin/sh", "-c", "echo up; read _; kill -USR1 1"]).argv
        pipe, merged = asyncio.subprocess.PIPE, asyncio.subprocess.STDOUT
        self._holder = await asyncio.create_subprocess_exec(
            *attach, stdin=pipe, stdout=pipe, stderr=merged, start_new_session=True
        )
        assert self._holder.stdout
        said = b""
        while (line := await self._holder.stdout.readline()) != b"up\n":
            if not line:
                raise SandboxError(f"{self.program} can't start {image}: {said.decode(errors='replace').strip()}")
            said += line

    def command(self, argv: Sequence[str]) -> Command:
        return Command([self.program, "exec", "--interactive", self.name, *argv])

    async def run(self, argv: Sequence[str], seconds: float, stdin: bytes = b"") -> ProcessResult:
        try:
            finished = await super().run(argv, seconds, stdin)
        except Ended:  # an earlier command may have stopped the container, and that must not void the trial
            await self._stop()
            await self.start()
            finished = await super().run(argv, seconds, stdin)
        if finished.killed:  # ending the client leaves the command running
            await self._stop()
            await self.start()
        return finished

    async def close(self, *, keep: bool) -> None:
        if self._holder and self.program == "docker" and os.geteuid() != 0:  # what root wrote must stay removable
            owner = f"{os.geteuid()}:{os.getegid()}"
            folders = (self.workdir, "/tmp", *self.writable)
            await self._engine("exec", "--user", "0", self.name, "chown", "-R", owner, *folders, check=False)
        await self._stop()
        if not keep:
            await self._engine("rm", "--force", self.name, check=False)
        if self._committed:
            await self._engine("rmi", self._committed, check=False)

    async def _stop(self) -> None:
        if holder := self._holder:
            self._holder = None
            await self._engine("kill", self.name, check=False)
            await holder.communicate(b"")

    def _options(self) -> list[str]:
        limits = self.settings
        line = [f"--name={self.name}", "--label=fleetable", "--interactive", f"--workdir={self.workdir}"]
        line += ["--cap-drop=ALL", *(f"--cap-add={name}" for name in _CAPABILITIES)]
        line += [
            "--security-opt=no-new-privileges",
            f"--memory={limits.memory_mb}m",
            f"--pids-limit={limits.processes}",
        ]
        line += [f"--ulimit=fsize={limits.file_mb << 20}", "--ulimit=nofile=8192", "--ulimit=nproc=16384"]
        if not limits.network:
            line.append("--network=none")
        for inner, source in {self.workdir: self.root / "work", "/tmp": self.root / "tmp", **self.writable}.items():
            source.chmod(0o777)  # the image may run as any user
            line += ["--volume", f"{source}:{inner}"]
        line += [f"--volume={source}:{inner}:ro" for inner, source in self.mounts().items()]
        return line + [f"--env={name}={value}" for name, value in {**self._no_proxy(), **self.environment()}.items()]

    def _no_proxy(self) -> dict[str, str]:
        """Empty proxy variables, because both engines copy the host's in, and those often hold a password."""
        names = [f"{scheme}_proxy" for scheme in ("http", "https", "ftp", "all")]
        return dict.fromkeys([*names, *map(str.upper, names)], "")

    async def _image(self) -> str:
        """The name of the image, which is pulled or built the first time. This also learns its working folder."""
        if self._resolved:
            return self._resolved
        image = self.image or DEFAULT_IMAGE
        fetch = ["pull", image]
        if image.startswith((".", "/")):
            source = self.folder.path(image)
            image = f"localhost/fleetable:{self.folder.digest(image)}"
            fetch = ["build", "--tag", image, str(source)]
        if (await self._engine("image", "inspect", image, check=False)).status:
            await self._engine(*fetch, seconds=self.settings.setup_seconds)
        config = await self._engine("image", "inspect", "--format", "{{json .Config}}", image)
        workdir = msgspec.json.decode(config.output.splitlines()[-1]).get("WorkingDir") or "/"
        self.workdir = WORKDIR if workdir in ("/", "/tmp") else workdir
        self._resolved = image
        return image

    async def exists(self) -> bool:
        return not (await self._engine("container", "inspect", self.name, check=False)).status

    async def _engine(self, *arguments: str, check: bool = True, seconds: float = ENGINE_SECONDS) -> ProcessResult:
        finished = await process.run(Command([self.program, *arguments]), seconds)
        if check and finished.status:
            raise SandboxError(
                f"`{self.program} {arguments[0]}` failed: {finished.killed or finished.text.strip()[-1000:]}",
            )
        return finished


class Podman(Docker):
    """Runs the commands in a Podman container, which lasts until the trial ends."""

    program = "podman"
