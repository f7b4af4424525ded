"""`fleetable run` runs the trials that a study lacks."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.comparison import run_and_report
from fleetable.cli.shared.options import ArmNames, Holdout, Json, Ray, StudyPath

if TYPE_CHECKING:
    from fleetable.study.run.estimate import Estimate
    from fleetable.study.spec.design import Design

app = typer.Typer()


@app.command()
def run(
    study: StudyPath,
    arms: ArmNames = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Estimate calls, cost and the smallest detectable effect.")
    ] = False,
    retry: Annotated[bool, typer.Option("--retry", help="Run lost trials again, from their last good step.")] = False,
    sequential: Annotated[bool, typer.Option("--sequential", help="Drop each arm once its verdict is known.")] = False,
    race: Annotated[
        bool, typer.Option("--race", help="Find the best arm: drop each one once another has beaten it.")
    ] = False,
    holdout: Holdout = False,
    otel: Annotated[bool, typer.Option("--otel", help="Send OpenTelemetry spans to your OTLP endpoint.")] = False,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Run what is missing, control included, and give the verdict."""
    if not dry_run:
        run_and_report(
            study,
            arms or [],
            as_json,
            holdout=holdout,
            retry=retry,
            otel=otel,
            ray=ray,
            sequential=sequential,
            race=race,
        )
        if not as_json:
            _note_if_no_arms(study)
        return
    from fleetable.study.run.estimate import estimate
    from fleetable.study.spec.design import Design

    design = Design.load(study, arms or [], holdout=holdout)
    found = estimate(design, design.select(arms or []))
    if as_json:
        output.say_json(found)
    else:
        _say_estimate(found, design)
        if sequential or race:
            output.say("These figures are for all items. A run that stops early takes less.")
        _note_if_no_arms(study)


def _note_if_no_arms(study: Path) -> None:
    """An arm's file that was saved in the wrong folder, or with another ending, would otherwise go unnoticed."""
    from fleetable.study.spec.arms import arm_files
    from fleetable.study.spec.design import find_study

    root = find_study(study).parent
    if len(arm_files(root)) == 1:
        output.note(f"The study has only its control. To test a change, save it as {root / 'arms' / 'NAME.yaml'}.")


def _say_estimate(found: "Estimate", design: "Design") -> None:
    from fleetable.report.numbers import counted, money, number

    cap, scale, effect = design.settings.limits.usd, design.metric.scale, found.detectable_effect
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
    total = f"{counted(found.calls, 'call')}, {found.tokens:,} tokens, cost {money(found.usd)}"
    output.say(f"In all: {total}. That leaves out any model that grades the answers.")
    if any(arm.shared_calls is None for arm in found.arms.values()):
        output.say("Shared steps will lower that. Run ten items, and a dry run says by how much.")
    if cap is not None and (found["usd"] or 0) > cap:
        output.say(f"That is more than `limits.usd`, {money(cap)}, so the run may stop early.", "yellow")
    output.say(f"Smallest effect detectable with 80% power: {number(effect)} ({found.effect_basis}).")
    if scale and effect and effect > scale[1] - scale[0]:
        output.say(f"Scores run only from {scale[0]:g} to {scale[1]:g}, so the study needs more items.", "yellow")
    if found["items_for_margin"]:
        output.say(f"An effect as small as the margin would take about {found['items_for_margin']:,} items.")
