"""`export` and `funnel export` write training data in the same way."""

from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleetable.cli.shared import output
from fleetable.core.errors import InputError

if TYPE_CHECKING:
    from fleetable.study.io.training import Rollout


OutFile = Annotated[Path | None, typer.Option("--out", "--output", "-o", metavar="FILE", help="Write to a file.")]

MinReward = Annotated[
    float | None,
    typer.Option(
        metavar="X", help="Keep rollouts with at least this reward, for sft. The default is the highest reward of all."
    ),
]


def write_training(format: str, rollouts: "Iterable[Rollout]", min_reward: float | None, out: Path | None) -> None:
    import msgspec

    from fleetable.core.files import writing_whole
    from fleetable.study.io.training import FORMATS, training_lines

    if min_reward is not None and FORMATS[format] != "sft":
        raise InputError("Only --format sft takes --min-reward: the others need the poor rollouts too.")
    count = 0
    with writing_whole(out) if out else nullcontext(output.stdout().buffer) as file:
        for line in training_lines(format, rollouts, min_reward):
            file.write(msgspec.json.encode(line) + b"\n")
            count += 1
        file.flush()
    if not count:
        warning = "Warning: there is nothing to export."
        if FORMATS[format] == "dpo":
            warning += " A pair needs two rollouts of one item with different rewards."
        output.note(warning, "yellow")
