"""The `task` section of a study on an Inspect task."""

import os
from collections.abc import Iterator, Sequence
from copy import deepcopy
from importlib import import_module, metadata
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from fleetable.agent.settings import AgentSettings
from fleetable.core.errors import InputError
from fleetable.core.extras import require
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.items import Item, Row
from fleetable.core.settings import Settings, listed
from fleetable.fleets.benchmark import Benchmark
from fleetable.fleets.fleet import Fleet
from fleetable.models.settings import ModelSettings

if TYPE_CHECKING:
    from fleetable.fleets.inspect_tasks.loading import LoadedTask

DEFAULT_ROLE = "default"
"""The entry of `task.models` that plays each role which has no model of its own."""
TESTED_VERSION = "0.3.298"
_NEED_THE_AGENT_LOOP = ("tools", "skills", "knowledge", "policy", "auto", "elevation")


class InspectTask(Benchmark):
    """The study runs an Inspect task, with its own samples, solver, tools and scorers. It needs the extra `inspect`."""

    inspect: str = Field(min_length=1)
    """This names the task as a file, as `file.py@name`, or by a registered name such as `inspect_evals/gsm8k`."""
    args: dict[str, Any] = {}
    """The task gets these arguments. One that it doesn't take is refused."""
    models: dict[str, ModelSettings] = {}
    """This gives a model for each role, such as `grader` or `user`, and for each model that the task calls by name."""
    solver: Literal["own", "none"] = "own"
    """With `none`, the arm's fleet gets the sample's input and the arm's tools, and its answer is scored."""
    sandbox: Literal["auto", "study", "own"] = "auto"
    """With `study`, commands run in the arm's sandbox, and with `own` in Inspect's. With `auto`, they use Inspect's if
    the task configures it."""
    ignore: Annotated[list[str], BeforeValidator(listed)] = []
    """These of the task's settings for generation, such as `temperature`, are not passed on."""

    @property
    def file(self) -> str:
        """The task's file, or nothing for a registered task."""
        path = self.inspect if self.inspect.endswith(".py") else self.inspect.rpartition("@")[0]
        return path if path.endswith(".py") else ""

    def files(self) -> Iterator[str]:
        if self.file:
            yield self.file
        for model in self.models.values():
            yield from model.files()

    def parts(self) -> Iterator[Settings]:
        yield self
        for model in self.models.values():
            yield from model.parts()

    @property
    def needs_sandbox(self) -> bool:
        return self.sandbox == "study"

    def rows(self, folder: Folder, study: AgentSettings) -> Iterator[Row]:
        return self.load(folder).rows()

    def scorer_names(self, folder: Folder) -> list[str]:
        return self.load(folder).scorer_names

    def epochs(self, folder: Folder) -> int:
        return self.load(folder).task.epochs or 1

    def versions(self) -> dict[str, str]:
        """The installed version of Inspect, and of the package that the task comes from."""
        packages = ["inspect_ai"] if self.file else ["inspect_ai", self.inspect.partition("/")[0]]
        found = (distribution for name in packages for distribution in metadata.distributions(name=name))
        return {distribution.name: distribution.version for distribution in found}

    def with_defaults(self, section: dict[str, Any], model: Any) -> dict[str, Any]:
        """A grader or a simulated user stays the same when an arm changes the model."""
        return section | {"models": {DEFAULT_ROLE: deepcopy(model)} | (section.get("models") or {})}

    def check_arm(self, arm: AgentSettings, fleet: Fleet, folder: Folder, items: Sequence[Item]) -> None:
        loaded = self.load(folder)
        from fleetable.fleets.inspect_tasks.translation import check_config  # `load` has found Inspect.

        check_config(loaded.task.config, self.ignore)
        if missing := next((item.id for item in items if item.id not in loaded.samples), None):
            raise InputError(
                f"With the arguments {self.args}, the Inspect task has no sample `{missing}`. Arms must share their samples."
            )
        if self.solver == "own" and fleet.is_one_agent:
            for key in _NEED_THE_AGENT_LOOP:
                if getattr(arm, key):
                    raise InputError(
                        f"`{key}` would not reach the Inspect task's own solver. Remove it, or set `task.solver: none`."
                    )

    def load(self, folder: Folder) -> "LoadedTask":
        """Run the task's function, once for all arms that give it the same arguments."""

        def load() -> "LoadedTask":
            folder.check_trust(self.inspect)
            os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
            os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
            _import_inspect()
            from fleetable.fleets.inspect_tasks.loading import load_task

            return load_task(self.inspect, self.file, self.args, folder)

        return folder.once(("inspect task", self.inspect, digest(self.args)), load)


def _import_inspect() -> None:
    """The modules beside this one use private names of Inspect's, which any release may move."""
    installed = require("inspect_ai", "inspect").__version__
    try:
        import_module("fleetable.fleets.inspect_tasks.sample")
    except ImportError as error:
        remedy = f"Install the tested version: pip install inspect-ai=={TESTED_VERSION}"
        raise InputError(f"fleetable can't run tasks on Inspect {installed} ({error}). {remedy}") from None
