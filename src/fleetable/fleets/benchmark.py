"""The `task` section of a study: someone else's benchmark, which brings its own items and scores."""

from collections.abc import Iterable

from fleetable.agent.settings import AgentSettings
from fleetable.core.folder import Folder
from fleetable.core.items import Row
from fleetable.core.settings import Settings

SAMPLE_COLUMN = "sample"
"""This column holds the digest of all that is in a sample. A trial reads it, and so runs again when it changes."""


class Benchmark(Settings):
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
