"""`fleetable export` writes a study's trials for other tools."""

from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.options import ScorerName, StudyPath
from fleetable.cli.shared.training import MinReward, OutFile, write_training
from fleetable.core.errors import InputError, suggest

if TYPE_CHECKING:
    from fleetable.study.io.training import Rollout

app = typer.Typer()


@app.command()
def export(
    study: StudyPath,
    format: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="Write jsonl, messages (with each conversation), csv, parquet or bundle; or for TRL, sft, dpo or grpo.",
        ),
    ] = "jsonl",
    out: OutFile = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Add the trials of earlier versions and edited arms.")
    ] = False,
    scorer: ScorerName = None,
    min_reward: MinReward = None,
    include: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Put these files of the study in the bundle too. Repeat it for more."),
    ] = None,
) -> None:
    """Print a line for each trial, or write the whole study as one file."""
    from fleetable.core.files import writing_whole
    from fleetable.study.io import training
    from fleetable.study.io.export import FORMATS, WITH_COLUMNS, WITH_MESSAGES, trial_lines
    from fleetable.study.spec.design import Design

    if format == "bundle":
        _write_bundle(study, out, include or [])
        return
    if include:
        raise InputError("--include is for --format bundle.")
    if format in training.FORMATS:
        if everything:
            raise InputError("Versions can have different scorers, so their rewards can't be mixed. Leave out --all.")
        write_training(format, _rollouts(study, scorer), min_reward, out)
        return
    if format not in FORMATS:
        raise InputError(f"There is no format `{format}`. {suggest(format, [*FORMATS, *training.FORMATS, 'bundle'])}")
    if everything and format in WITH_COLUMNS:
        raise InputError("Versions can have different scorers, so --all has no fixed columns. Use jsonl.")
    if format == "parquet" and not out and output.stdout().isatty():
        raise InputError("Parquet is not text. Add --out FILE.")
    lines = trial_lines(
        Design.load(study), everything=everything, messages=format in WITH_MESSAGES, columns=format in WITH_COLUMNS
    )
    with writing_whole(out) if out else nullcontext(output.stdout().buffer) as file:
        FORMATS[format](lines, file)
        file.flush()


def _write_bundle(study: Path, out: Path | None, include: list[str]) -> None:
    from fleetable.core.files import writing_whole
    from fleetable.study.io.bundle.writing import write_bundle
    from fleetable.study.spec.design import Design

    if not out and output.stdout().isatty():
        raise InputError("A bundle is not text. Add --out FILE, such as study.zip.")
    design = Design.load(study)
    with writing_whole(out) if out else nullcontext(output.stdout().buffer) as file:
        manifest = write_bundle(design, file, include)
        file.flush()
    output.note(f"The bundle has {manifest.files:,} files and {manifest.trials:,} trials, with their transcripts.")
    if manifest.hidden:
        output.note(f"It has digests in place of the values of {', '.join(manifest.hidden)}.")


def _rollouts(path: Path, scorer: str | None) -> "Iterable[Rollout]":
    from fleetable.apps.funnel import history
    from fleetable.apps.funnel.results import rewards
    from fleetable.study.io import training
    from fleetable.study.spec.design import Design

    if history.is_funnel(path) and not (path / "study.lock").exists():  # no study has run beside it
        return rewards.rollouts(path)
    design = Design.load(path)
    return training.rollouts(design, training.choose_scorer(design, scorer))
