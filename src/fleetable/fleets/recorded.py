"""Results that were made elsewhere, as an arm."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import msgspec
from msgspec import Struct

from fleetable.agent.trial import MAIN
from fleetable.core.errors import InputError
from fleetable.core.messages import Message
from fleetable.core.outcomes import BLAME, Ended
from fleetable.core.tables import read_table
from fleetable.core.threads import call
from fleetable.core.usage import Usage
from fleetable.fleets.fleet import Fleet
from fleetable.fleets.team import Team
from fleetable.journal.branch import current
from fleetable.journal.steps import Steps
from fleetable.models.calls import Reply, Stack


class Result(Struct, omit_defaults=True):
    item: str
    epoch: int = 0
    output: str = ""
    scores: dict[str, float | None] = {}
    outcome: str = "completed"
    error: str = ""
    usage: Usage | None = None
    usd: float | None = None
    seconds: float = 0
    model: str = ""
    messages: list[Message] = []
    """Those before the output."""


class Recorded(Fleet):
    uses_agent_loop: ClassVar = False

    needs_model: ClassVar = False

    path: str

    def files(self) -> Iterator[str]:
        yield self.path

    async def run(self, team: Team) -> str:
        trial = team._trial
        results = await trial.runtime.shared(
            ("recorded", self.path), lambda: call(_read, trial.runtime.folder.path(self.path))
        )
        if (result := results.get((trial.item.id, team.epoch))) is None:
            raise Ended("harness_error", "the imported results have no such trial")
        steps = Steps(trial.log, MAIN)
        for message in result.messages or team.opening:
            steps.say(message)
        reply = Reply(
            Message("assistant", result.output),
            "end",
            result.usage,
            result.usd,
            result.seconds,
            Stack("imported", result.model),
        )
        await steps.keep("model", self.path, reply)
        await steps.keep("scores", self.path, result.scores)
        if not trial.tally.spend.calls:  # on a resume, the recorded step is already counted
            trial.tally.charge(MAIN, "model", reply)
        team.draft(result.output)
        current().clock += result.seconds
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
