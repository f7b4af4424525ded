"""The keys of a Harbor task's task.toml, as of Harbor 0.26. Keys that change nothing here are not listed."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct, field

MAIN = "main"
"""The service in which the agent works."""

NetworkMode = Literal["public", "no-network", "allowlist"]

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::?-([^}]*))?\}")
_MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024}


class CannotRun(Exception):
    """Why one task is set aside."""


class Healthcheck(Struct):
    command: str
    interval_sec: float = 5
    timeout_sec: float = 30
    start_period_sec: float = 0
    retries: int = 3


class EnvironmentConfig(Struct):
    docker_image: str | None = None
    build_timeout_sec: float = 600
    os: str = "linux"
    cpus: float | None = None
    memory_mb: int | None = None
    memory: str | None = None
    """The older form of `memory_mb`, such as 2G."""
    gpus: int | None = None
    tpu: Any = None
    network_mode: NetworkMode | None = None
    allow_internet: bool = True
    """The older form of `network_mode`."""
    mcp_servers: list[Any] = []
    env: dict[str, str] = {}
    skills_dir: str | None = None
    healthcheck: Healthcheck | None = None
    workdir: str | None = None

    @property
    def network(self) -> NetworkMode:
        return self.network_mode or ("public" if self.allow_internet else "no-network")

    @property
    def megabytes(self) -> int | None:
        if self.memory_mb or not self.memory:
            return self.memory_mb
        try:
            return int(float(self.memory.strip()[:-1]) * _MEGABYTES[self.memory.strip()[-1].upper()])
        except (ValueError, LookupError):
            raise CannotRun(f"its `memory` should be a size such as 2G, not {self.memory}") from None


class AgentConfig(Struct):
    timeout_sec: float | None = None
    user: str | int | None = None
    network_mode: NetworkMode | None = None


class Collect(Struct):
    """A command that puts a service's state in a file, for a separate verifier to read."""

    command: str
    service: str = MAIN
    timeout_sec: float = 60
    user: str | int | None = None


class Verifier(Struct):
    timeout_sec: float | None = None
    env: dict[str, str] = {}
    user: str | int | None = None
    network_mode: NetworkMode | None = None
    environment_mode: Literal["shared", "separate"] | None = None
    environment: EnvironmentConfig | None = None
    collect: list[Collect] = []

    @property
    def mode(self) -> str | None:
        return self.environment_mode or ("separate" if self.environment else None)


class Artifact(Struct):
    source: str
    service: str | None = None
    exclude: list[str] = []


class StepConfig(Struct):
    name: str = ""
    agent: AgentConfig = field(default_factory=AgentConfig)
    verifier: Verifier = field(default_factory=Verifier)
    min_reward: float | dict[str, float] | None = None
    healthcheck: Healthcheck | None = None
    artifacts: list[str | Artifact] = []


class Solution(Struct):
    env: dict[str, str] = {}


class TaskConfig(Struct):
    metadata: dict[str, Any] = {}
    agent: AgentConfig = field(default_factory=AgentConfig)
    verifier: Verifier = field(default_factory=Verifier)
    environment: EnvironmentConfig = field(default_factory=EnvironmentConfig)
    solution: Solution = field(default_factory=Solution)
    steps: list[StepConfig] = []
    multi_step_reward_strategy: Literal["mean", "final"] = "mean"
    artifacts: list[str | Artifact] = []


def fill(text: str, variables: Mapping[str, str]) -> str:
    """Fill in `${NAME}` and `${NAME:-default}`. Harbor reads the host's variables, which hold keys, but this doesn't."""

    def value(match: re.Match[str]) -> str:
        found = variables.get(match[1], match[2])
        if found is None:
            raise CannotRun(f"it needs the variable {match[1]}, which `sandbox.env` can give")
        return found

    return _VARIABLE.sub(value, text)


def filled(env: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    return {name: fill(text, variables) for name, text in env.items()}
