"""One Harbor task, read from its folder, with each step's settings resolved as Harbor resolves them."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from fleetable.core.errors import InputError
from fleetable.core.files import read_text
from fleetable.core.folder import MAX_TEXT
from fleetable.sandbox.harbor.compose import COMPOSE_FILE, Service, read_services
from fleetable.sandbox.harbor.config import (
    MAIN,
    Artifact,
    CannotRun,
    Collect,
    EnvironmentConfig,
    Healthcheck,
    StepConfig,
    TaskConfig,
    filled,
)

REWARD = "reward"
"""Harbor gives this name to the score of tests that report only one number."""
ARTIFACTS = "/logs/artifacts"
_VERIFIER_SECONDS = 600
_CANARY_LINES = re.compile(r"\A((<!--|#).*canary.*\n)+", re.IGNORECASE)
"""Benchmarks start a task with these, to find it in training data. They are no part of the task."""


class Containers(NamedTuple):
    """What to start: the agent's environment, or a separate verifier's."""

    folder: Path
    config: EnvironmentConfig
    services: dict[str, Service]


@dataclass(frozen=True, kw_only=True)
class Step:
    name: str
    """It is empty in a task with no steps."""
    folder: Path
    instruction: str
    agent_seconds: float | None
    agent_user: str
    healthcheck: Healthcheck | None
    tests: list[Path]
    """The folders that go to /tests, each over the last. There are none if the verifier's image holds the tests."""
    verifier: Containers | None
    """It is set if the verifier is separate."""
    verifier_seconds: float
    verifier_user: str
    verifier_env: dict[str, str]
    collect: list[Collect]
    artifacts: list[Artifact]
    min_rewards: dict[str, float]


@dataclass(frozen=True)
class HarborTask:
    folder: Path
    config: TaskConfig
    containers: Containers
    steps: list[Step]


def task_folders(root: Path) -> dict[str, Path]:
    """Each task's folder, by its id. A task.toml within a task is one of that task's files."""
    folders = {path.parent for path in root.rglob("task.toml")}
    tasks = sorted(folder for folder in folders if folders.isdisjoint(folder.parents))
    if not tasks:
        raise InputError("this folder has no Harbor tasks (folders with task.toml). For a table, name its file.", root)
    return {task.relative_to(root).as_posix() if task != root else task.name: task for task in tasks}


def read_instruction(folder: Path) -> str:
    return _CANARY_LINES.sub("", read_text(folder / "instruction.md", MAX_TEXT)).strip()


def read_task(folder: Path, variables: Mapping[str, str]) -> HarborTask:
    """Read a task, or raise `CannotRun`. `variables` are those that its `${NAME}` may read."""
    try:
        config = msgspec.convert(tomllib.loads(read_text(folder / "task.toml", MAX_TEXT)), TaskConfig)
        containers = _containers(folder / "environment", config.environment, variables)
        steps = [_step(folder, config, step, variables) for step in config.steps or [StepConfig()]]
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise CannotRun(f"its task.toml can't be read: {error}") from None
    except InputError as error:
        raise CannotRun(str(error)) from None
    return HarborTask(folder, config, containers, steps)


def _containers(folder: Path, config: EnvironmentConfig, variables: Mapping[str, str]) -> Containers:
    needs = {
        f"runs on {config.os}": config.os.lower() != "linux",
        "needs a GPU or a TPU": config.gpus or config.tpu,
        "gives its agent MCP servers": config.mcp_servers,
        "limits its network to a list of hosts": config.network == "allowlist",
    }
    if need := next((need for need, applies in needs.items() if applies), None):
        raise CannotRun(f"it {need}, which isn't supported")
    services = read_services(folder, variables)
    if not (config.docker_image or services[MAIN].image or services[MAIN].build or (folder / "Dockerfile").is_file()):
        raise CannotRun(f"it has neither a `docker_image` nor {folder.name}/Dockerfile")
    return Containers(folder, replace(config, env=filled(config.env, variables), memory_mb=config.megabytes), services)


def _step(task: Path, config: TaskConfig, step: StepConfig, variables: Mapping[str, str]) -> Step:
    if config.steps and not re.fullmatch(r"\w[\w .-]*", step.name):
        raise CannotRun(f"`{step.name}` is no name for a step's folder")
    folder = task / "steps" / step.name if step.name else task
    tests = [path for path in dict.fromkeys([task / "tests", folder / "tests"]) if path.is_dir()]
    verifier, holds_tests = None, False
    if (step.verifier.mode or config.verifier.mode) == "separate":
        verifier, holds_tests = _separate_verifier(task, folder, config, step, variables)
    if not holds_tests and not any((path / "test.sh").is_file() for path in tests):
        raise CannotRun(f"it has no {(folder / 'tests/test.sh').relative_to(task)}")
    _check_one_network(config, step, is_separate=verifier is not None)
    listed = [ARTIFACTS, *config.artifacts, *step.artifacts]
    artifacts = [Artifact(entry) if isinstance(entry, str) else entry for entry in listed]
    if verifier and any(artifact.exclude for artifact in artifacts):
        raise CannotRun("it leaves files out of an artifact with `exclude`, which isn't supported")
    minimum = step.min_reward
    return Step(
        name=step.name,
        folder=folder,
        instruction=read_instruction(folder),
        agent_seconds=step.agent.timeout_sec or config.agent.timeout_sec,
        agent_user=_first_user(step.agent.user, config.agent.user),
        healthcheck=step.healthcheck,
        tests=[] if holds_tests else tests,
        verifier=verifier,
        verifier_seconds=step.verifier.timeout_sec or config.verifier.timeout_sec or _VERIFIER_SECONDS,
        verifier_user=_first_user(step.verifier.user, config.verifier.user),
        verifier_env=filled(config.verifier.env | step.verifier.env, variables),
        collect=[*config.verifier.collect, *step.verifier.collect],
        artifacts=artifacts,
        min_rewards={REWARD: minimum} if isinstance(minimum, int | float) else minimum or {},
    )


def _first_user(*users: str | int | None) -> str:
    return next((str(user) for user in users if user is not None), "")


def _separate_verifier(
    task: Path, step_folder: Path, config: TaskConfig, step: StepConfig, variables: Mapping[str, str]
) -> tuple[Containers, bool]:
    """The verifier's containers, and whether their image holds the tests. The step's definition wins over the task's."""
    settings = step.verifier.environment or config.verifier.environment or config.environment
    network = step.verifier.network_mode or config.verifier.network_mode or settings.network
    settings = replace(settings, network_mode=network, mcp_servers=[])
    for own, folder in ((step.verifier.environment, step_folder), (config.verifier.environment, task)):
        image = own.docker_image if own else None
        if image or any((folder / "tests" / name).is_file() for name in ("Dockerfile", COMPOSE_FILE)):
            return _containers(folder / "tests", replace(settings, docker_image=image), variables), True
    agents_image = replace(settings, docker_image=config.environment.docker_image)
    return _containers(task / "environment", agents_image, variables), False


def _check_one_network(config: TaskConfig, step: StepConfig, *, is_separate: bool) -> None:
    phases = [step.agent.network_mode or config.agent.network_mode]
    if not is_separate:
        phases.append(step.verifier.network_mode or config.verifier.network_mode)
    if any(mode not in (None, config.environment.network) for mode in phases):
        raise CannotRun("it changes its container's network between phases, which isn't supported")
