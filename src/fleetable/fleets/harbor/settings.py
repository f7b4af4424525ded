"""The `task` section of a study on Harbor's tasks."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

import msgspec
from pydantic import Field

from fleetable.agent.settings import AgentSettings
from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest, digest_path
from fleetable.core.items import Item, Row
from fleetable.fleets.benchmark import SAMPLE_COLUMN, Benchmark
from fleetable.fleets.fleet import Fleet
from fleetable.sandbox.harbor.config import CannotRun
from fleetable.sandbox.harbor.task import REWARD, HarborTask, read_task, task_folders
from fleetable.sandbox.settings import AUTO

log = logging.getLogger(__name__)

_CAN_CHANGE_A_TRIAL = ("task.toml", "instruction.md", "environment", "tests", "steps")


class HarborTasks(Benchmark):
    """The study runs Harbor's tasks, each in its own containers, and their reward is the metric."""

    brings_containers: ClassVar = True

    harbor: str = Field(min_length=1)
    """This names a task's folder, or a folder of them."""

    def read(self, folder: Folder, variables: Mapping[str, str]) -> tuple[dict[str, HarborTask], dict[str, str]]:
        """The tasks that can run, and why each other one is set aside."""

        def read() -> tuple[dict[str, HarborTask], dict[str, str]]:
            tasks, set_aside = {}, {}
            for name, path in task_folders(folder.path(self.harbor)).items():
                try:
                    tasks[name] = read_task(path, variables)
                except CannotRun as reason:
                    set_aside[name] = str(reason).rstrip(".")
            return tasks, set_aside

        return folder.once(("harbor tasks", self.harbor, digest(variables)), read)

    def rows(self, folder: Folder, study: AgentSettings) -> Iterator[Row]:
        tasks, set_aside = self.read(folder, study.sandbox.env)
        for name, reason in set_aside.items():
            log.warning("The task %s is set aside: %s.", name, reason)
        if not tasks:
            name, reason = next(iter(set_aside.items()))
            raise InputError(f"none of these tasks can run. Of {name}: {reason}.", folder.path(self.harbor))
        for name, task in tasks.items():
            metadata = msgspec.to_builtins(task.config.metadata)
            row = Row({key: metadata[key] for key in ("category", "difficulty", "tags") if key in metadata})
            paths = [task.folder / part for part in _CAN_CHANGE_A_TRIAL]
            row[SAMPLE_COLUMN] = digest([digest_path(path) for path in paths if path.exists()])
            yield Row(row, id=name, input=task.steps[0].instruction, target="")

    def scorer_names(self, folder: Folder) -> list[str]:
        return [REWARD]

    def sample_files(self) -> list[str]:
        return [self.harbor]

    def set_aside(self, folder: Folder, study: AgentSettings) -> dict[str, str]:
        return self.read(folder, study.sandbox.env)[1]

    def check_arm(self, arm: AgentSettings, fleet: Fleet, folder: Folder, items: Sequence[Item]) -> None:
        from fleetable.fleets.harbor.verifier import installs_packages  # Reading results needs no sandbox.

        sandbox = arm.sandbox
        if sandbox.kind not in (AUTO, "docker", "podman"):
            raise InputError(
                f"Harbor's tasks need containers, not `{sandbox.kind}`. Set `sandbox.kind` to docker or podman."
            )
        for key, value in {
            "sandbox.image": sandbox.image,
            "sandbox.snapshots": sandbox.snapshots,
            "workspace": arm.workspace,
        }.items():
            if value:
                raise InputError(
                    f"`{key}` doesn't work with Harbor's tasks, which bring their own containers. Remove it."
                )
        tasks, set_aside = self.read(folder, sandbox.env)
        for item in items:
            if item.id not in tasks:
                raise InputError(
                    f"One arm can't run the task {item.id}: {set_aside.get(item.id, 'it is not in its folder')}."
                )
            if len(tasks[item.id].steps) > 1 and not fleet.is_one_agent:
                raise InputError(
                    f"The task {item.id} has several steps, which a `{fleet.kind}` fleet can't take. Leave it out with `dataset.where`."
                )
        installing = [item.id for item in items if any(map(installs_packages, tasks[item.id].steps))]
        if installing and not sandbox.network:
            problem = (
                "The tests of %d tasks, such as %s, install packages. Without `sandbox.network` they can give no score."
            )
            folder.once("harbor installs", lambda: log.warning(problem, len(installing), installing[0]))
