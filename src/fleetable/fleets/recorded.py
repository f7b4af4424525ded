"""Results that were made elsewhere, as an arm."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import msgspec

from fleetable.core.errors import InputError
from fleetable.core.outcomes import BLAME, Ended
from fleetable.core.tables import read_table
from fleetable.core.threads import call
from fleetable.fleets.fleet import Fleet
from fleetable.fleets.imported import Result
from fleetable.fleets.team import Team


class Recorded(Fleet):
    """This fleet calls no model. It reads each trial's result from the file that `fleetable import` wrote."""

    is_imported: ClassVar = True
    uses_agent_loop: ClassVar = False
    needs_model: ClassVar = False

    path: str
    """The results are read from this file."""

    def files(self) -> Iterator[str]:
        yield self.path

    async def run(self, team: Team) -> str:
        results = await team.cached(("recorded", self.path), lambda: call(_read, team.folder.path(self.path)))
        result = results.get((team.item_id, team.epoch))
        if result is None:
            raise Ended("harness_error", "the imported results have no such trial")
        await team.import_result(self.path, result)
        team.draft(result.output)
        if result.outcome != "completed":
            raise Ended(result.outcome, result.error)
        return result.output


def _read(path: Path) -> dict[tuple[str, int], Result]:
    results = {}
    for line, row in read_table(path, ["item"]):
        try:
            result = msgspec.convert(dict(row), Result)
        except msgspec.ValidationError as error:
            raise InputError(f"{error}. Import the results again.", path, line) from None
        if result.outcome not in BLAME:
            raise InputError(f"unknown outcome `{result.outcome}`.", path, line)
        results[result.item, result.epoch] = result
    return results
