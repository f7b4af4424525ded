"""A Harbor task's containers. As in Harbor, the image's entry point runs, and processes outlive their command."""

import asyncio
import itertools
import os
import secrets
import shlex
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from fleetable.core.hashing import digest, digest_path
from fleetable.sandbox import process
from fleetable.sandbox.backend import ANY_SHELL, Backend
from fleetable.sandbox.container import Docker
from fleetable.sandbox.errors import SandboxError
from fleetable.sandbox.harbor.compose import COMPOSE_FILE, Build, Service, words
from fleetable.sandbox.harbor.config import MAIN, Healthcheck
from fleetable.sandbox.harbor.task import Containers
from fleetable.sandbox.process import Command, ProcessResult

_LEAST_PROCESSES = 4096
_IDLE_SECONDS = 7 * 24 * 3600
"""A container that nobody comes back for ends after this."""
_IDLE = ["sh", "-c", f"sleep {_IDLE_SECONDS}"]
_END_MARKED = 'for p in /proc/[0-9]*; do grep -qa "$1" "$p/environ" && kill -9 "${p#/proc/}"; done 2>/dev/null; true'
_NOTHING_ELSE_RUNS = (
    "for p in /proc/[0-9]*; do "
    f"grep -qs '^State:.[^Z]' $p/status && ! grep -qas 'sleep.{_IDLE_SECONDS}' $p/cmdline && exit 1; "
    "done; true"
)
"""It fails if any process lives whose command line lacks the idle command. This script's own line holds that too."""


class DockerTask(Docker):
    """Runs a Harbor task's containers in Docker. A trial chooses it, and sets `containers` and `user` in `sandbox.options`."""

    keeps_processes = True
    _is_up = False
    _inherited = ""

    @cached_property
    def containers(self) -> Containers:
        if not isinstance(containers := self.settings.options.get("containers"), Containers):
            raise SandboxError(f"the sandbox `{self.settings.kind}` is for `task.harbor`. Use `{self.program}`.")
        return containers

    def container(self, service: str = MAIN) -> str:
        return self.name if service == MAIN else f"{self.name}-{service}"

    # The life of the containers

    async def populate(self) -> None:
        await self._remove()

    async def inherit(self, other: Backend) -> None:
        await self._remove()
        if isinstance(other, DockerTask) and await other.exists():
            self._inherited = f"localhost/{self.name}"
            await self._engine("commit", other.name, self._inherited, seconds=self.settings.setup_seconds)

    async def can_go_on(self) -> bool:
        """Whether what an earlier run left is whole: the containers still run, or they stopped with nothing running."""
        return await self._is_running() or (self._stopped_idle.exists() and await self.exists())

    async def start(self) -> None:
        if self._is_up:
            return
        if not await self.exists():
            await self._create_all()
        elif not await self._is_running():
            await self._engine("start", self.name)
        self._stopped_idle.unlink(missing_ok=True)
        self._is_up = True
        self.workdir = (await self.execute("pwd", user="0")).text.strip()

    async def close(self, *, keep: bool) -> None:
        """A later run needs any service that the agent started, so a container that has one is left running."""
        was_up, self._is_up = self._is_up, False
        if not keep:
            await self._remove()
        elif was_up and not await self._has_services():
            await self._engine("kill", self.name, check=False)
            self._stopped_idle.touch()

    async def _has_services(self) -> bool:
        return len(self.containers.services) > 1 or (await self.execute(_NOTHING_ELSE_RUNS, user="0")).status != 0

    @property
    def _stopped_idle(self) -> Path:
        return self.root / "stopped-idle"

    async def _is_running(self) -> bool:
        state = await self._engine("container", "inspect", "--format", "{{.State.Running}}", self.name, check=False)
        return state.text.strip().endswith("true")

    async def _remove(self) -> None:
        services = self.containers.services
        names = list(map(self.container, services))
        for name in names:
            await self._engine("kill", name, check=False)  # Podman's `rm --force` would wait ten seconds.
            await self._engine("rm", "--force", "--volumes", name, check=False)
        for volume in {entry.partition(":")[0] for service in services.values() for entry in service.volumes}:
            await self._engine("volume", "rm", f"{self.name}-{volume}", check=False)
        if len(names) > 1:
            await self._engine("network", "rm", self.name, check=False)
        if self._inherited:
            await self._engine("rmi", self._inherited, check=False)

    async def _create_all(self) -> None:
        folder, config, services = self.containers
        if len(services) > 1:
            await self._engine("network", "create", *([] if self._has_internet else ["--internal"]), self.name)
        for name, service in services.items():
            await self._create(name, service)
            if any(other.waits_for_the_end_of(name) for other in services.values()):
                ended = await self._engine("wait", self.container(name), seconds=self.settings.setup_seconds)
                if ended.text.strip() != "0":
                    raise SandboxError(f"the service {name} ended with exit status {ended.text.strip()}")
            elif service.health:
                await self.wait_until_healthy(service.health, name)
        await self.must(
            "mkdir -p -m 1777 /tmp && mkdir -p /logs/agent /logs/verifier /logs/artifacts && chmod 777 /logs/*"
        )
        has_definition = (folder / "Dockerfile").exists() or (folder / COMPOSE_FILE).exists()
        if folder.name == "environment" and folder.is_dir() and not has_definition and not self._inherited:
            await self.upload(folder, (await self.must("pwd")).text.strip())
        if config.healthcheck:
            await self.wait_until_healthy(config.healthcheck)

    @property
    def _has_internet(self) -> bool:
        return self.settings.network and self.containers.config.network == "public"

    async def _create(self, name: str, service: Service) -> None:
        config, settings = self.containers.config, self.settings
        line = [f"--name={self.container(name)}", "--label=fleetable", "--ulimit=nofile=8192", "--ulimit=nproc=16384"]
        line.append(f"--pids-limit={max(settings.processes, _LEAST_PROCESSES)}")
        if len(self.containers.services) > 1:
            line += [
                f"--network={self.name}",
                *(f"--network-alias={alias}" for alias in {name, service.hostname or name}),
            ]
        elif not self._has_internet:
            line.append("--network=none")
        variables, workdir, command = self._no_proxy() | service.variables, service.working_dir, words(service.command)
        if name == MAIN:
            variables |= self.environment() | config.env
            workdir, command = config.workdir or workdir, command or _IDLE
            line += self._limits_and_mounts()
        entrypoint = words(service.entrypoint)
        options = {"hostname": service.hostname, "user": service.user, "entrypoint": "".join(entrypoint[:1])}
        line += [f"--{option}={value}" for option, value in options.items() if value != ""]
        line += [f"--volume={self.name}-{volume}" for volume in service.volumes]
        line += [f"--env={variable}={value}" for variable, value in variables.items()]
        if workdir and name != MAIN:
            line.append(f"--workdir={workdir}")
        image = await self._image_of(name, service)
        await self._engine("run", "--detach", *line, image, *entrypoint[1:], *command)
        if workdir and name == MAIN:  # Podman starts no container in a folder that its image lacks.
            await self._engine("exec", "--user=0", self.name, "mkdir", "-p", workdir)

    def _limits_and_mounts(self) -> list[str]:
        config = self.containers.config
        line = [f"--memory={config.memory_mb or self.settings.memory_mb}m"]
        if config.cpus:
            line.append(f"--cpus={min(config.cpus, os.cpu_count() or 1):g}")
        for inner, source in self.writable.items():
            source.chmod(0o777)  # the image may run as any user
            line.append(f"--volume={source}:{inner}")
        return line + [f"--volume={source}:{inner}:ro" for inner, source in self.mounts().items()]

    async def _image_of(self, name: str, service: Service) -> str:
        """The name of a service's image, which is pulled or built the first time."""
        folder, config, _ = self.containers
        image, build = service.image, service.build_settings
        if name == MAIN and (self._inherited or config.docker_image):
            image, build = self._inherited or config.docker_image or "", None
        elif name == MAIN and not image:
            build = build or Build()
        fetch = ["pull", image]
        if build:
            context = folder / build.context
            contents = self.folder.once(("image context", context), lambda: digest_path(context))
            image = f"localhost/fleetable:{digest(contents, build)}"
            fetch = ["build", f"--tag={image}", f"--file={context / build.dockerfile}"]
            fetch += [f"--build-arg={key}={value}" for key, value in build.args.items()]
            fetch += [f"--target={build.target}", str(context)] if build.target else [str(context)]
        if (await self._engine("image", "inspect", image, check=False)).status:
            await self._engine(*fetch, seconds=max(config.build_timeout_sec, self.settings.setup_seconds))
        return image

    async def wait_until_healthy(self, check: Healthcheck, service: str = MAIN) -> None:
        """It fails only after as long as Docker would wait, but it looks more often."""
        deadline = time.monotonic() + check.start_period_sec + check.retries * check.interval_sec
        for attempt in itertools.count(1):
            finished = await self.execute(check.command, service=service, seconds=check.timeout_sec)
            if not finished.status:
                return
            if attempt >= check.retries and time.monotonic() > deadline:
                raise SandboxError(f"the health check of {service} failed: {finished.summary}")
            await asyncio.sleep(min(check.interval_sec, 1))

    # Commands and files

    def command(self, argv: Sequence[str]) -> Command:
        return self._exec(argv, MAIN, self.settings.options.get("user", ""), {})

    def _exec(self, argv: Sequence[str], service: str, user: str, env: Mapping[str, str]) -> Command:
        line = [self.program, "exec", "--interactive", *(f"--env={name}={value}" for name, value in env.items())]
        if user:
            line.append(f"--user={user}")
        workdir = self.containers.config.workdir or self.containers.services[MAIN].working_dir
        if workdir and service == MAIN:
            line.append(f"--workdir={workdir}")
        return Command([*line, self.container(service), *argv])

    async def run(self, argv: Sequence[str], seconds: float, stdin: bytes = b"") -> ProcessResult:
        """At a limit, only this command's own processes are ended, so that the agent's services go on."""
        mark = f"FLEETABLE_COMMAND={secrets.token_hex(8)}"
        try:
            finished = await Backend.run(self, ["env", mark, *argv], seconds, stdin)
        except SandboxError:  # An earlier command may have stopped the container, and that must not void the trial.
            await self._engine("start", self.name)
            finished = await Backend.run(self, ["env", mark, *argv], seconds, stdin)
        if finished.killed:
            await process.run(self.command(["sh", "-c", _END_MARKED, "sh", mark]), self.settings.seconds)
        return finished

    async def execute(
        self,
        script: str,
        *,
        service: str = MAIN,
        user: str = "",
        env: Mapping[str, str] | None = None,
        seconds: float | None = None,
    ) -> ProcessResult:
        """Run a script of the task's own, in any of its services."""
        command = self._exec([*ANY_SHELL, script], service, user, env or {})
        return await process.run(command, seconds or self.settings.seconds)

    async def must(self, script: str) -> ProcessResult:
        """Run a script as root. Its failure is the sandbox's."""
        finished = await self.execute(script, user="0")
        if finished.status:
            raise SandboxError(f"`{script}` failed in the task's container: {finished.summary}")
        return finished

    async def revive(self) -> None:
        """Start the main container again, if the agent's last command stopped it."""
        if not await self._is_running():
            await self._engine("start", self.name)

    async def upload(self, source: Path, target: str) -> None:
        """Copy what a folder holds into the main container."""
        await self.must(f"mkdir -p -- {shlex.quote(target)}")
        await self._engine("cp", f"{source}/.", f"{self.name}:{target}", seconds=self.settings.setup_seconds)

    async def take_from(self, other: "DockerTask", service: str, path: str) -> None:
        """Copy a file or folder, if it exists, from another's container. It is never unpacked on the host."""
        source, archive = PurePosixPath("/", other.workdir, path), str(self.root / "artifact.tar")
        seconds = self.settings.setup_seconds
        pack = ["sh", "-c", '"$@" > "$0"', archive, self.program, "cp", f"{other.container(service)}:{source}", "-"]
        if (await process.run(Command(pack), seconds)).status:
            return
        await self.must(f"rm -rf -- {shlex.quote(str(source))}; mkdir -p -- {shlex.quote(str(source.parent))}")
        unpack = ["sh", "-c", '"$@" < "$0"', archive, self.program, "cp", "-", f"{self.name}:{source.parent}"]
        if (finished := await process.run(Command(unpack), seconds)).status:
            raise SandboxError(f"{source} can't be copied to the verifier: {finished.summary}")


class PodmanTask(DockerTask):
    """Runs a Harbor task's containers in Podman. A trial chooses it, and no study does."""

    program = "podman"
