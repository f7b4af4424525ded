"""New namespaces for each command, around the host's own programs."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from fleetable.core.threads import call
from fleetable.sandbox.backend import Backend
from fleetable.sandbox.errors import SandboxError
from fleetable.sandbox.process import Command

NOBODY = 65534
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
# Not all of /etc: it holds the settings of package managers, and those hold tokens.
_ETC = ("/etc/alternatives", "/etc/ld.so.cache", "/etc/passwd", "/etc/group", "/etc/ssl/certs", "/etc/ssl/openssl.cnf")
_NETWORK = ("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf")
_HOSTS = str(Path(__file__).with_name("hosts"))
"""Without the network, this file still gives `localhost` its address."""
_LAYER = "--overlay-src"
_TRIES = 3
"""Binding `/` fails if one of the host's mounts goes away meanwhile, as when some container ends."""

Bind = tuple[str, str, str]
"""One of bwrap's flags, the path on the host, and the path inside."""


class Bubblewrap(Backend):
    """Runs each command under bwrap, as an unprivileged user.

    If root started bwrap, commands would keep its capabilities. But the user `nobody` can't reach a study in a private
    folder. So root makes one mount namespace that shows the folders under /mnt, and `nobody` starts bwrap from there.
    """

    program = "bwrap"
    isolates_commands = True
    _namespace: int | None = None

    async def start(self) -> None:
        if os.geteuid() == 0:
            await call(_give_to_nobody, [self.root / "work", self.root / "tmp", *self.writable.values()])
            await self.close(keep=True)
            self._namespace = await call(_mount_namespace, self._binds())

    async def takes_layers(self) -> bool:
        return await call(_has_overlays)

    async def close(self, *, keep: bool) -> None:
        if self._namespace is not None:
            os.close(self._namespace)
            self._namespace = None

    def command(self, argv: Sequence[str]) -> Command:
        if os.geteuid() != 0:
            return Command([_bwrap(), *self._bwrap_arguments(self._binds(), argv)], {"PATH": PATH})
        enter = ["nsenter", f"--mount=/proc/{os.getpid()}/fd/{self._namespace}", f"-S{NOBODY}", f"-G{NOBODY}"]
        moved = [(flag, f"/mnt/{n}", inner) for n, (flag, _, inner) in enumerate(self._binds())]
        return Command([*enter, "/mnt/bwrap", *self._bwrap_arguments(moved, argv)], {"PATH": PATH})

    def _binds(self) -> list[Bind]:
        writable = {self.workdir: self.root / "work", "/tmp": self.root / "tmp", **self.writable}
        binds = [("--bind", str(source), inner) for inner, source in writable.items()]
        for place, source in self.layers.items():
            top, _, name = place.partition("/")
            binds.append((_LAYER, str(source), f"{self.workdir if top == 'work' else '/tmp'}/{name}"))
        if not self.settings.network:
            binds.append(("--ro-bind", _HOSTS, "/etc/hosts"))
        return binds + [("--ro-bind", str(source), inner) for inner, source in self.mounts().items()]

    def _bwrap_arguments(self, binds: list[Bind], argv: Sequence[str]) -> list[str]:
        limits = self.settings
        line = ["--die-with-parent", "--new-session", "--unshare-all", "--unshare-user", "--disable-userns"]
        line += ["--cap-drop", "ALL", "--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev"]
        line += ["--size", str(limits.memory_mb << 20), "--tmpfs", "/dev/shm", *_system_mounts(limits.network)]
        for private in _under_usr(self.folder.root, Path.home()):
            line += ["--tmpfs", private, "--remount-ro", private]
        for flag, source, inner in binds:
            line += [flag, source, "--tmp-overlay", inner] if flag == _LAYER else [flag, source, inner]
        line += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", self.workdir, "--clearenv"]
        for name, value in {"PATH": PATH, "HOME": "/tmp", **self.environment()}.items():
            line += ["--setenv", name, value]
        # `--data`, since Node reserves far more address space than it uses, and aborts under `--as`.
        caps = [f"--data={limits.memory_mb << 20}", f"--fsize={limits.file_mb << 20}", f"--nproc={limits.processes}"]
        return [*line, "/usr/bin/prlimit", "--core=0", *caps, *argv]


@cache
def _bwrap() -> str:
    return os.path.realpath(shutil.which("bwrap") or "bwrap")


@cache
def _has_overlays() -> bool:
    """They need bubblewrap 0.11, and a kernel and a file system that allow them without privileges."""
    line = [_bwrap(), "--unshare-user", "--ro-bind", "/", "/", _LAYER, "/usr/bin", "--tmp-overlay", "/tmp", "true"]
    user = NOBODY if os.geteuid() == 0 else None
    try:
        return subprocess.run(line, capture_output=True, user=user, cwd="/", check=False).returncode == 0
    except OSError:
        return False


@cache
def _system_mounts(network: bool) -> list[str]:
    line = ["--share-net"] if network else []
    for path in _SYSTEM:
        line += ["--symlink", os.readlink(path), path] if os.path.islink(path) else ["--ro-bind-try", path, path]
    for path in _ETC + _NETWORK if network else _ETC:
        line += ["--ro-bind-try", path, path]
    return line


@cache
def _under_usr(*folders: Path) -> list[str]:
    """Those of the folders that must be hidden. Images often keep a project in /usr/src/app, which commands could read."""
    shown = {folder.resolve() for folder in folders if folder.resolve().is_relative_to("/usr")}
    return [str(folder) for folder in shown if not any(parent in shown for parent in folder.parents)]


def _give_to_nobody(folders: list[Path]) -> None:
    """It goes by descriptors, because a running agent could swap a folder for a link to one of the host's."""
    for folder in folders:
        os.chown(folder, NOBODY, NOBODY)
        for _, subfolders, files, parent in os.fwalk(folder):
            for name in subfolders + files:
                with suppress(FileNotFoundError):
                    os.chown(name, NOBODY, NOBODY, dir_fd=parent, follow_symlinks=False)


def _mount_namespace(binds: list[Bind]) -> int:
    """Make a namespace with the folders under /mnt. The descriptor that is returned keeps it alive."""
    line = [_bwrap(), "--dev-bind", "/", "/", "--tmpfs", "/mnt", "--ro-bind", _bwrap(), "/mnt/bwrap"]
    for n, (flag, source, _) in enumerate(binds):
        line += ["--ro-bind" if flag == _LAYER else flag, source, f"/mnt/{n}"]
    line += ["/bin/sh", "-c", "echo $$; read _"]
    said = ""
    for _ in range(_TRIES):
        with subprocess.Popen(
            line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as holder:
            assert holder.stdout
            if (said := holder.stdout.readline().strip()).isdigit():
                return os.open(f"/proc/{said}/ns/mnt", os.O_RDONLY)
    raise SandboxError(f"the sandbox didn't start: {said}")
