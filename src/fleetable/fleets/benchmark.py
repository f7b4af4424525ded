"""The `task` section of a study: someone else's benchmark, which brings its own items and scores."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from fleetable.agent.settings import AgentSettings
from fleetable.core.folder import Folder
from fleetable.core.items import Item, Row
from fleetable.core.settings import Settings
from fleetable.fleets.fleet import Fleet

SAMPLE_COLUMN = "sample"
"""This column holds the digest of all that is in a sample. A trial reads it, and so runs again when it changes."""


class Benchmark(Settings):
    brings_containers: ClassVar[bool] = False
    """Whether each sample runs in containers of its own, in place of the study's sandbox."""

    def rows(self, folder: Folder, study: AgentSettings) -> Iterable[Row]:
        """A row for each sample, with the columns `id`, `input`, `target` and `sample`."""
        raise NotImplementedError

    def scorer_names(self, folder: Folder) -> list[str]:
        raise NotImplementedError

    def epochs(self, folder: Folder) -> int:
        return 1

    def versions(self) -> dict[str, str]:
        """The installed versions of the packages whose code it runs."""
        return {}

    def sample_files(self) -> list[str]:
        """The files and folders that hold its samples. Each row's `sample` covers them, so `files` doesn't."""
        return []

    def set_aside(self, folder: Folder, study: AgentSettings) -> dict[str, str]:
        """The samples that can't run, each with the reason."""
        return {}

    def with_defaults(self, section: dict[str, Any], model: Any) -> dict[str, Any]:
        """Its section of study.yaml, with all that it takes from the study's `model` section written out."""
        return section

    def check_arm(self, arm: AgentSettings, fleet: Fleet, folder: Folder, items: Sequence[Item]) -> None:
        """Refuse an arm that can't take these samples, before anything is spent."""
