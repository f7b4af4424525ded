"""The `sandbox` section of an arm."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from fleetable.core.folder import Folder
from fleetable.core.registry import Registry, source_of
from fleetable.core.settings import Settings, at_key
from fleetable.core.templates import Template

SANDBOXES = Registry(
    "sandbox",
    "fleetable.sandboxes",
    {
        "bubblewrap": "fleetable.sandbox.bubblewrap:Bubblewrap",
        "docker": "fleetable.sandbox.container:Docker",
        "podman": "fleetable.sandbox.container:Podman",
        "harbor-docker": "fleetable.sandbox.harbor.containers:DockerTask",
        "harbor-podman": "fleetable.sandbox.harbor.containers:PodmanTask",
        "none": "fleetable.sandbox.host:Host",
    },
    "Your own is file.py:Class.",
)
AUTO = "auto"


def _absolute(path: str) -> str:
    parts = PurePosixPath(path).parts
    if len(parts) < 2 or parts[0] != "/" or ".." in parts or set(path) & set(":,"):
        raise ValueError("should be an absolute path inside the sandbox, such as /data.")
    return str(PurePosixPath(path))


SandboxPath = Annotated[str, AfterValidator(_absolute)]
"""An absolute path inside a sandbox."""


class SandboxSettings(Settings):
    kind: str = AUTO
    """This names the kind of sandbox, or your own as `file.py:Class`. With `auto` it is bubblewrap on Linux, and Docker
    or else Podman elsewhere or with an `image`."""
    image: Template = ""
    """A container starts from the image of this name, or from a `./folder` with a Dockerfile. By default it is
    `python:3.12-slim`."""
    setup: Template = ""
    """This script runs before anything else. If it fails, the trial is a `sandbox_error`."""
    network: bool = False
    """With `true`, commands share the host's network, loopback included."""
    snapshots: bool = False
    """With `true`, each step records the files that changed, so that a resume or a fork can put them back."""
    seconds: float = Field(default=120, gt=0)
    """One command may take this many seconds."""
    setup_seconds: float = Field(default=900, gt=0)
    """The `setup` script may take this many seconds."""
    memory_mb: int = Field(default=2048, ge=16)
    """Commands may use this many megabytes of memory. In bubblewrap, that holds for each process."""
    file_mb: int = Field(default=1024, ge=1)
    """One file may grow to this many megabytes. Nothing bounds a workspace's total size."""
    processes: int = Field(default=256, ge=8)
    """At most this many processes may run at once."""
    env: dict[str, str] = {}
    """Commands get these environment variables. They are stored as written, so put no key here."""
    mounts: dict[SandboxPath, str] = {}
    """Each path inside shows a folder of the host's, read-only. Like /usr, these count as part of the machine, so the
    lock skips them."""
    options: dict[str, Any] = {}
    """These are the settings of a kind that is a plug-in."""

    @model_validator(mode="before")
    @classmethod
    def _from_kind(cls, data: object) -> object:
        return {"kind": data} if isinstance(data, str) else data

    @field_validator("kind")
    @classmethod
    def _known(cls, kind: str) -> str:
        if kind != AUTO and kind not in SANDBOXES:
            raise ValueError(SANDBOXES.unknown(kind, also=[AUTO]))
        return kind

    @model_validator(mode="after")
    def _image_needs_an_engine(self) -> Self:
        if self.image and self.kind in ("bubblewrap", "none"):
            raise at_key(
                "image", f"`{self.kind}` uses the host's programs. For an image, set `kind: docker` or `podman`."
            )
        return self

    @model_validator(mode="after")
    def _options_need_a_plugin(self) -> Self:
        if self.options and (self.kind == AUTO or self.kind in SANDBOXES.builtin):
            raise at_key("options", f"`{self.kind}` takes no options. Remove them.")
        return self

    @property
    def is_isolated(self) -> bool:
        """Whether commands are kept from the rest of this machine."""
        return self.kind != "none"

    @property
    def uses_image(self) -> bool:
        return bool(self.image) or self.kind in ("docker", "podman")

    def is_remote(self, folder: Folder) -> bool:
        """Whether the sandbox's files are on another machine."""
        return self.kind != AUTO and getattr(SANDBOXES.load(self.kind, folder), "is_remote", False)

    def plugins(self) -> Iterator[tuple[Registry, str]]:
        if self.kind != AUTO:
            yield SANDBOXES, self.kind

    def files(self) -> Iterator[str]:
        yield from source_of(self.kind)
        if self.image:
            yield f"?{self.image}"
