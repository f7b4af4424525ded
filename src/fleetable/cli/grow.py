"""`fleetable grow` grows a harness from failed trials."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleetable.cli.shared import output, waiting
from fleetable.cli.shared.authors import AuthorMaxTokens, author_from_flags
from fleetable.cli.shared.budgets import naming_given_flags
from fleetable.cli.shared.options import BaseUrl, Json, KeyVariable, PriceFlag, StudyPath
from fleetable.core.errors import Stopped

if TYPE_CHECKING:
    from fleetable.study.spec.design import Design
from fleetable.cli.shared.threats import Allow

app = typer.Typer()


@app.command()
def grow(
    study: StudyPath,
    optimiser: Annotated[
        str | None,
        typer.Option(
            "--optimiser",
            "--optimizer",
            "--model",
            metavar="NAME",
            help="Let this model edit the harness. The default is the study's model.",
        ),
    ] = None,
    base_url: BaseUrl = None,
    api_key_env: KeyVariable = None,
    price: PriceFlag = None,
    max_tokens: AuthorMaxTokens = 4096,
    rounds: Annotated[
        int, typer.Option(metavar="N", min=0, help="Try this many candidates in all, counting those of earlier runs.")
    ] = 10,
    window: Annotated[
        int, typer.Option(metavar="N", min=1, max=100, help="Show the optimiser this many trials at once.")
    ] = 8,
    breaks: Annotated[
        int, typer.Option(metavar="N", min=0, help="Accept an edit that breaks up to this many items.")
    ] = 0,
    start: Annotated[Path | None, typer.Option("--from", metavar="FILE", help="Start from this harness.")] = None,
    sizes: Annotated[
        list[str] | None, typer.Option("--size", metavar="MODEL", help="Test on this model too. Give it once for each.")
    ] = None,
    usd: Annotated[
        float | None, typer.Option(metavar="NUMBER", min=0, help="Stop at this cost, in place of `limits.usd`.")
    ] = None,
    tokens: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Stop at this many tokens, in place of `limits.tokens`.")
    ] = None,
    rollback: Annotated[int | None, typer.Option(metavar="VERSION", help="Go back to this version, and stop.")] = None,
    show: Annotated[bool, typer.Option("--show", help="Report what has grown so far, and run nothing.")] = False,
    allow: Allow = None,
    as_json: Json = False,
) -> None:
    """Move an agent's control decisions into code, keep each edit only on evidence, and test the result.

    Exit 1 if a threat could overturn the result of that test.
    """
    from fleetable.apps.grow import command, growth
    from fleetable.apps.grow.versions import read_versions
    from fleetable.cli.shared.progress import showing_progress
    from fleetable.core.tasks import run_blocking
    from fleetable.study.analysis.gate import check_allowed

    check_allowed(allow or ())
    caps = {key: value for key, value in (("usd", usd), ("tokens", tokens)) if value is not None}
    design = command.load(study, caps)
    stop = None
    if rollback is not None:
        run_blocking(growth.roll_back(design, rollback))
    elif not show:
        model = author_from_flags(design, optimiser, base_url, api_key_env, price, max_tokens)
        try:
            with showing_progress() as watch, naming_given_flags(optimiser, usd, tokens):
                plan = growth.GrowthPlan(model, rounds, window, breaks, start, watch)
                waiting.work(command.grow_and_test(design, plan, sizes or []))
        except Stopped as error:
            stop = str(error)
    if not stop or read_versions(design):
        _report(design, command.summarise(design) | {"stopped": stop}, as_json)
    elif as_json:
        output.say_json({"stopped": stop})
    if stop:
        raise Stopped(stop)
    if rollback is None and not show and command.threats_to_test(command.summarise(design), allow or ()):
        raise typer.Exit(1)


def _report(design: "Design", found: dict[str, Any], as_json: bool) -> None:
    from fleetable.apps.grow import report

    if as_json:
        output.say_json(found)
    else:
        for table in report.tables(found):
            output.say_table(*table)
        for version in found["versions"]:
            if version["verdict"]:
                output.say(f"Version {version['number']}. {version['verdict']}", "dim")
        for text in report.conclusions(found):
            output.say(text, "bold")
        for warning in found["test"]["warnings"] if found["test"] else ():
            output.say(f"Warning: {warning}", "yellow")
    page = report.write_report(found, design.file.path.parent / "report")
    output.note(f"Harness: {found['harness']}\nReport: {page}")
