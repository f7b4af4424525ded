"""The services of a task's docker-compose.yaml. Keys that reach the host, such as `privileged`, are refused."""

import re
import shlex
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import msgspec

from fleetable.core.yamlfile import read_yaml
from fleetable.sandbox.harbor.config import MAIN, CannotRun, Healthcheck, fill

COMPOSE_FILE = "docker-compose.yaml"

_DURATION = re.compile(r"([\d.]+)(ms|s|m|h)")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_NAMED_VOLUME = re.compile(r"\w[\w.-]*:/[^:]*(:r[ow])?")
_CHANGE_NOTHING = ("expose", "ports", "restart", "container_name", "tty", "stdin_open", "pull_policy", "init", "labels")
"""Services reach each other's ports with or without these, and no port is opened on the host."""


class Build(msgspec.Struct, forbid_unknown_fields=True):
    context: str = "."
    dockerfile: str = "Dockerfile"
    args: dict[str, Any] = {}
    target: str = ""


class Service(msgspec.Struct, forbid_unknown_fields=True):
    image: str = ""
    build: str | Build | None = None
    command: str | list[str] | None = None
    entrypoint: str | list[str] | None = None
    environment: list[str] | dict[str, Any] = {}
    depends_on: list[str] | dict[str, dict[str, Any]] = []
    healthcheck: dict[str, Any] = {}
    working_dir: str = ""
    user: str | int = ""
    hostname: str = ""
    volumes: list[str] = []

    @property
    def build_settings(self) -> Build | None:
        return Build(self.build) if isinstance(self.build, str) else self.build

    @property
    def variables(self) -> dict[str, str]:
        if isinstance(self.environment, list):
            return dict(entry.split("=", 1) for entry in self.environment if "=" in entry)
        given = {name: value for name, value in self.environment.items() if value is not None}
        return {name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in given.items()}

    def waits_for_the_end_of(self, other: str) -> bool:
        conditions = self.depends_on if isinstance(self.depends_on, dict) else {}
        return conditions.get(other, {}).get("condition") == "service_completed_successfully"

    @property
    def health(self) -> Healthcheck | None:
        check = self.healthcheck
        test = check.get("test") or ["NONE"]
        kind, *parts = ["CMD-SHELL", test] if isinstance(test, str) else test
        if kind == "NONE" or check.get("disable"):
            return None
        return Healthcheck(
            command=shlex.join(parts) if kind == "CMD" else " ".join(parts),
            interval_sec=_seconds(check.get("interval", "30s")),
            timeout_sec=_seconds(check.get("timeout", "30s")),
            start_period_sec=_seconds(check.get("start_period", "0s")),
            retries=int(check.get("retries", 3)),
        )


def words(command: str | list[str] | None) -> list[str]:
    return shlex.split(command) if isinstance(command, str) else command or []


def read_services(folder: Path, variables: Mapping[str, str]) -> dict[str, Service]:
    """The services in the order in which they start. With no Compose file there is only `main`."""
    if not (folder / COMPOSE_FILE).is_file():
        return {MAIN: Service()}
    document = _filled(read_yaml(folder / COMPOSE_FILE).data, {"CONTEXT_DIR": ".", "MAIN_IMAGE_NAME": "", **variables})
    services = {MAIN: Service()}
    for name, keys in (document.get("services") or {}).items():
        try:
            kept = {key: value for key, value in (keys or {}).items() if key not in _CHANGE_NOTHING}
            services[name] = msgspec.convert(kept, Service)
        except (msgspec.ValidationError, AttributeError) as error:
            raise CannotRun(f"its Compose service `{name}` has a setting that isn't supported ({error})") from None
        _check(name, services[name], folder)
    try:
        order = list(TopologicalSorter({name: service.depends_on for name, service in services.items()}).static_order())
        return {name: services[name] for name in order}
    except (CycleError, KeyError) as error:
        raise CannotRun(f"the `depends_on` of its Compose file can't be met ({error})") from None


def _check(name: str, service: Service, folder: Path) -> None:
    if host_folder := next((volume for volume in service.volumes if not _NAMED_VOLUME.fullmatch(volume)), None):
        raise CannotRun(f"its Compose service `{name}` mounts `{host_folder}`, and only named volumes are supported")
    build = service.build_settings
    if name != MAIN and not (build or service.image):
        raise CannotRun(f"its Compose service `{name}` has neither `image` nor `build`")
    if build and not (folder / build.context).resolve().is_relative_to(folder.parent.resolve()):
        raise CannotRun(f"its Compose service `{name}` builds from outside the task's folder")


def _filled(value: Any, variables: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _filled(part, variables) for key, part in value.items()}
    if isinstance(value, list):
        return [_filled(part, variables) for part in value]
    return "$".join(fill(part, variables) for part in value.split("$$")) if isinstance(value, str) else value


def _seconds(duration: object) -> float:
    return sum(float(number) * _SECONDS[unit] for number, unit in _DURATION.findall(str(duration)))
