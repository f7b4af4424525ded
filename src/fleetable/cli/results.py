"""Commands that read results."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleetable.cli import output
from fleetable.cli.options import Holdout, Json, ScorerName, StudyPath
from fleetable.core.errors import InputError, suggest

if TYPE_CHECKING:
    from fleetable.study.io.training import Rollout

app = typer.Typer()

OutFile = Annotated[Path | None, typer.Option("--out", "--output", "-o", metavar="FILE", help="Write to a file.")]
MinReward = Annotated[
    float | None, typer.Option(metavar="X", help="What sft keeps. By default only the highest reward of all.")
]


@app.command()
def status(study: StudyPath, as_json: Json = False) -> None:
    """Show progress and spending."""
    from fleetable.study.analysis.words import money
    from fleetable.study.run import status
    from fleetable.study.spec.design import Design

    found = status.status(Design(study))
    if as_json:
        return output.say_json(found)
    rows = [
        [name, f"{a['done']:,}/{a['planned']:,}", f"{a['lost']:,}", f"{a['rescore']:,}"]
        for name, a in found["arms"].items()
    ]
    output.say_table("", ["arm", "trials done", "lost", "to score"], rows)
    spent, limits = found["spent"], found["limits"]
    tokens = f"{spent['tokens']:,}" + (f" of {limits['tokens']:,}" if limits["tokens"] is not None else "")
    output.say(
        f"Charged: {tokens} tokens, cost {money(spent['usd'])}"
        + (f" of {money(limits['usd'])}." if limits["usd"] else ".")
    )
    if found["changes"]:
        output.say(
            "Changed since the last freeze:" + "".join(f"\n  - {change}" for change in found["changes"]), "yellow"
        )
    return None


@app.command()
def compare(
    study: StudyPath,
    by: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="A column, for subgroups; or a key that arms vary, for its interaction."),
    ] = None,
    holdout: Holdout = False,
    as_json: Json = False,
) -> None:
    """Give each arm's paired difference from the control, and the verdict."""
    from fleetable.study.analysis.compare import Analysis
    from fleetable.study.spec.design import Design

    say_comparison(Analysis(Design(study, holdout=holdout), by).comparison, as_json)


@app.command()
def report(study: StudyPath, as_json: Json = False) -> None:
    """Write the plots and a self-contained page."""
    from fleetable.report.page import write_report
    from fleetable.study.analysis.compare import Analysis
    from fleetable.study.spec.design import Design

    page = write_report(Analysis(Design(study)))
    output.say_json({"page": str(page)}) if as_json else output.say(str(page))


@app.command()
def export(
    study: StudyPath,
    format: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="jsonl, messages (with each conversation), csv or parquet; for TRL, sft, dpo or grpo."
        ),
    ] = "jsonl",
    out: OutFile = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Add the trials of earlier versions and edited arms.")
    ] = False,
    scorer: ScorerName = None,
    min_reward: MinReward = None,
) -> None:
    """Print a line for each trial."""
    from fleetable.core.files import writing_whole
    from fleetable.study.io import training
    from fleetable.study.io.export import FORMATS, WITH_MESSAGES, trial_lines
    from fleetable.study.spec.design import Design

    if format in training.FORMATS:
        if everything:
            raise InputError("Versions can have different scorers, so their rewards can't be mixed. Leave out --all.")
        return write_training(format, _rollouts(study, scorer), min_reward, out)
    if format not in FORMATS:
        raise InputError(f"There is no format `{format}`. {suggest(format, [*FORMATS, *training.FORMATS])}")
    if everything and format in ("csv", "parquet"):
        raise InputError("Versions can have different scorers, so --all has no fixed columns. Use jsonl.")
    if format == "parquet" and not out and output.stdout().isatty():
        raise InputError("Parquet is not text. Add --out FILE.")
    lines = trial_lines(Design(study), everything=everything, messages=format in WITH_MESSAGES)
    with writing_whole(out) if out else nullcontext(output.stdout().buffer) as file:
        FORMATS[format](lines, file)
        file.flush()
    return None


def _rollouts(path: Path, scorer: str | None) -> "Iterable[Rollout]":
    from fleetable.apps.funnel import history, rewards
    from fleetable.study.io import training
    from fleetable.study.spec.design import Design

    if history.is_funnel(path) and not (path / "study.lock").exists():  # no study has run beside it
        return rewards.rollouts(path)
    design = Design(path)
    return training.rollouts(design, training.choose_scorer(design, scorer))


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
        pairs = " A pair needs two rollouts of one item with different rewards." * (FORMATS[format] == "dpo")
        output.note(f"Warning: there is nothing to export.{pairs}", "yellow")


@app.command()
def show(
    study: StudyPath,
    arm: Annotated[str, typer.Argument(metavar="ARM")],
    item: Annotated[str, typer.Argument(metavar="ITEM", help="An item's id, or the start of one.")],
    epoch: Annotated[int, typer.Option(metavar="N", min=0, help="Counted from 0.")] = 0,
    as_json: Json = False,
) -> None:
    """Print a trial's transcript."""
    from fleetable.cli import transcript
    from fleetable.study.io import show
    from fleetable.study.spec.design import Design

    shown = show.show(Design(study, [arm]), arm, item, epoch)
    output.say_json(transcript.as_data(shown)) if as_json else transcript.say(shown)


def say_comparison(comparison: Mapping[str, Any], as_json: bool) -> None:
    from fleetable.report.tables import tables
    from fleetable.study.analysis import words

    if as_json:
        return output.say_json(comparison)
    if comparison["question"]:
        output.say(f"{comparison['question']}\n", "bold")
    for table in tables(comparison):
        output.say_table(*table)
    for warning in comparison["warnings"]:
        output.say(f"Warning: {warning}", "yellow")
    for arm in comparison["arms"].values():
        if arm["vs_control"] or len(comparison["arms"]) == 1:
            output.say(arm["summary"], f"bold {output.STYLES.get((arm['vs_control'] or {}).get('verdict', ''), '')}")
            for key, pair in arm["changes"].items():
                output.say(f"  {words.change(key, pair)}", "dim")
    return None
