"""Commands that run trials or scorers."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fleetable.cli import output, waiting
from fleetable.cli.options import ArmNames, Holdout, Json, Ray, StudyPath
from fleetable.cli.results import say_comparison
from fleetable.core.errors import InputError

app = typer.Typer()

MAX_LISTED = 20


@app.command()
def run(
    study: StudyPath,
    arms: ArmNames = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Estimate calls, cost and the smallest detectable effect.")
    ] = False,
    retry: Annotated[bool, typer.Option("--retry", help="Run lost trials again, from their last good step.")] = False,
    sequential: Annotated[bool, typer.Option("--sequential", help="Drop each arm once its verdict is known.")] = False,
    holdout: Holdout = False,
    otel: Annotated[bool, typer.Option("--otel", help="Send OpenTelemetry spans to your OTLP endpoint.")] = False,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Run what is missing, control included, and give the verdict."""
    if not dry_run:
        return _run(study, arms or [], as_json, holdout=holdout, retry=retry, otel=otel, ray=ray, sequential=sequential)
    from fleetable.study.run.estimate import estimate
    from fleetable.study.spec.design import Design

    design = Design(study, arms or [], holdout=holdout)
    found = estimate(design, design.select(arms or []))
    return output.say_json(found) if as_json else _say_estimate(found, design.settings.limits.usd)


@app.command()
def rescore(study: StudyPath, arms: ArmNames = None, as_json: Json = False) -> None:
    """Score recorded trials with the study's present scorers. The agents' model is not called."""
    _run(study, arms or [], as_json, score_only=True)


@app.command()
def copy(
    study: StudyPath,
    to: Annotated[str, typer.Option(metavar="URL", help="postgresql://user@host/database, or sqlite.")],
    as_json: Json = False,
) -> None:
    """Copy a study's journal to another store, and use that one from now on."""
    from fleetable.core.folder import Folder
    from fleetable.journal.copying import copy_journal
    from fleetable.study.spec.design import find_study

    rows = copy_journal(Folder(find_study(study).parent.absolute()).state, to)
    output.say_json(rows) if as_json else output.say(
        f"Copied {rows['trials']:,} trials and {rows['steps']:,} steps. The original stays."
    )


@app.command()
def replay(study: StudyPath, arms: ArmNames = None, as_json: Json = False) -> None:
    """Run trials again from the journal, with no model, and name the first step that differs."""
    from fleetable.core.tasks import run_blocking
    from fleetable.study.run import replay
    from fleetable.study.spec.design import Design

    design = Design(study, arms or [])
    found = run_blocking(replay.replay(design, design.select(arms or [])))
    if not found["replayed"]:
        raise InputError("there are no trials to replay. Run the study first.", study)
    if as_json:
        output.say_json(found)
    else:
        for entry in found["differences"][:MAX_LISTED]:
            output.say(f"{entry['arm']}, item {entry['item']}, epoch {entry['epoch']}: {entry['problem']}.")
        output.say(f"{found['same']:,} of {found['replayed']:,} trials replayed exactly.")
    raise typer.Exit(1 if found["differences"] else 0)


def _run(study: Path, arms: list[str], as_json: bool, holdout: bool = False, **options: Any) -> None:
    from fleetable.cli.progress import showing_progress
    from fleetable.study.analysis.compare import Analysis
    from fleetable.study.run import runner
    from fleetable.study.spec.design import Design

    design = Design(study, arms, holdout=holdout)
    with showing_progress() as watch:
        waiting.work(runner.run(design, design.select(arms), runner.RunOptions(watch=watch, **options)), as_json)
    from fleetable.report.page import write_report

    analysis = Analysis(design)
    say_comparison(analysis.comparison, as_json)
    if not holdout:
        page = write_report(analysis)
        output.note(f"Report: {page}\nPlot: {page.with_name('effect.png')}")


def _say_estimate(found: dict[str, Any], cap: float | None) -> None:
    from fleetable.study.analysis.words import money, number

    rows = [
        [
            name,
            *(f"{arm[key]:,}" for key in ("reuse", "rescore", "run", "calls", "tokens")),
            money(arm["usd"]),
            arm["basis"],
        ]
        for name, arm in found["arms"].items()
    ]
    output.say_table("", ["arm", "reuse", "rescore", "run", "calls", "tokens", "cost", "basis"], rows)
    output.say(
        f"In all: {found['calls']:,} calls, {found['tokens']:,} tokens, cost {money(found['usd'])}. Judges come on top."
    )
    if cap is not None and (found["usd"] or 0) > cap:
        output.say(f"That is more than `limits.usd`, {money(cap)}, so the run may stop early.", "yellow")
    output.say(
        f"Smallest effect detectable with 80% power: {number(found['detectable_effect'])} ({found['effect_basis']})."
    )
    if found["items_for_margin"]:
        output.say(f"An effect as small as the margin would take about {found['items_for_margin']:,} items.")
