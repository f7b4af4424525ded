"""`fleetable gate` passes or fails an arm or a pull request, for use in CI."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleetable.cli.shared import output, waiting
from fleetable.cli.shared.options import Json, Margin, StudyPath
from fleetable.cli.shared.threats import Allow
from fleetable.core.errors import InputError

if TYPE_CHECKING:
    from fleetable.study.analysis.gate import GateResult

app = typer.Typer()


@app.command()
def gate(
    study: StudyPath,
    arm: Annotated[str | None, typer.Argument(metavar="[ARM]", help="Test this arm against its baseline.")] = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="GIT_REF", help="Run what is missing, and test today's control against the one at this commit."
        ),
    ] = None,
    margin: Margin = None,
    allow: Allow = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML to this file.")] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a Markdown summary to this file.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Exit 0 only if the interval rules out a loss beyond the margin, and no threat could overturn that.

    Missing trials count against the arm.
    """
    from fleetable.core.files import write_whole
    from fleetable.report import gate_files

    if against and not arm:
        result = _gate_change(study, against, margin, allow or [], as_json)
    elif arm and not against:
        result = _gate_arm(study, arm, margin, allow or [])
    else:
        raise InputError("Name either an arm to test, or with --against the commit to test today's control against.")
    if as_json:
        output.say_json(result)
    else:
        output.say(result.summary, "green" if result.passed else "red")
        output.say("\n".join(gate_files.details(result)))
    if junit:
        write_whole(junit, gate_files.junit(result))
    if markdown:
        write_whole(markdown, gate_files.markdown(result))
    raise typer.Exit(0 if result.passed else 1)


def _gate_arm(study: Path, arm: str, margin: float | None, allow: list[str]) -> "GateResult":
    from fleetable.report import gate
    from fleetable.study.analysis.evidence import Evidence
    from fleetable.study.spec.design import Design

    evidence = Evidence(Design.load(study, [arm]))
    return gate.explain(gate.gate(evidence, arm, margin, allow), evidence)


def _gate_change(study: Path, ref: str, margin: float | None, allow: list[str], as_json: bool) -> "GateResult":
    from fleetable.cli.shared.progress import showing_progress
    from fleetable.report.gate import gate_change
    from fleetable.study.run.against import run_against

    with showing_progress() as watch:
        against = waiting.work(run_against(study, ref, margin, allow, watch), as_json)
    return gate_change(against, allow)
