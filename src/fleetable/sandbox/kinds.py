"""The choice among the kinds of sandbox."""

import shutil
import sys

from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.remote import CURRENT_CLUSTER
from fleetable.sandbox.backend import OPT_OUT, Backend
from fleetable.sandbox.remote_backend import RemoteBackend
from fleetable.sandbox.settings import AUTO, SANDBOXES, SandboxSettings


def backend_class(settings: SandboxSettings, folder: Folder) -> type[Backend]:
    if settings.is_remote(folder):
        return RemoteBackend
    cluster = CURRENT_CLUSTER.get()
    if cluster and settings.is_isolated:
        return cluster.backend
    kind = _default_kind(settings) if settings.kind == AUTO else settings.kind
    found = SANDBOXES.load(kind, folder)
    if not (isinstance(found, type) and issubclass(found, Backend)):
        raise InputError(
            f"`sandbox.kind`: {kind} should be a subclass of fleetable.Backend or fleetable.RemoteSandbox."
        )
    if found.program and not shutil.which(found.program):
        raise InputError(f"This study runs commands in {kind}, which is not installed. Install it. {OPT_OUT}")
    return found


def _default_kind(settings: SandboxSettings) -> str:
    if sys.platform == "linux" and not settings.image:
        return "bubblewrap"
    return container_engine()


def container_engine() -> str:
    return "podman" if shutil.which("podman") and not shutil.which("docker") else "docker"
