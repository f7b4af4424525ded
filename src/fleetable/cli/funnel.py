"""`fleetable funnel` runs a funnel and reads its results."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from fleetable.cli.shared import output, waiting
from fleetable.cli.shared.options import Encoding, Json, Port, Ray, server_token
from fleetable.cli.shared.training import MinReward, OutFile, write_training
from fleetable.core.errors import InputError, suggest

if TYPE_CHECKING:
    from fleetable.apps.funnel.accounts import StageAccount
    from fleetable.apps.funnel.results.pilot import PilotResult

LOG_SECONDS = 15


class _RunsByDefault(TyperGroup):
    """`funnel FOLDER` is short for `funnel run FOLDER`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.commands, "--help"):
            second = args[1] if len(args) > 1 and not args[0].startswith("-") else ""
            args = [second, args[0], *args[2:]] if second in self.commands else ["run", *args]
        return super().parse_args(ctx, args)


app = typer.Typer(
    name="funnel",
    cls=_RunsByDefault,
    no_args_is_help=True,
    help="Narrow many candidates to a few that are verified. `fleetable funnel FOLDER` runs a funnel.",
)

FunnelPath = Annotated[Path, typer.Argument(metavar="FOLDER", help="Use the funnel.yaml in this folder.")]


@app.command()
def run(
    folder: FunnelPath = Path(),
    pilot: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Run a random sample, and forecast the whole campaign.")
    ] = None,
    next_round: Annotated[
        bool, typer.Option("--next-round", help="Start a round that learns from the verdicts so far.")
    ] = False,
    round: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Run the round of this number. Unlike --next-round, this is safe to repeat."
        ),
    ] = None,
    reruns: Annotated[
        int,
        typer.Option(
            min=0, max=100, metavar="N", help="Run the agents afresh this many times, and compare the shortlists."
        ),
    ] = 0,
    retry: Annotated[bool, typer.Option("--retry", help="Run lost and crashed calls again.")] = False,
    encoding: Encoding = None,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Take in new verdicts, run what is missing, and give the accounts."""
    from fleetable.apps.funnel import run

    with _showing_progress() as watch:
        if next_round and not round:
            round = run.NEXT_ROUND
        options = run.FunnelOptions(retry=retry, round=round, reruns=reruns, watch=watch, encoding=encoding, ray=ray)
        forecast = waiting.work(run.run_pilot(folder, pilot, options) if pilot else run.run(folder, options), as_json)
    if forecast:
        _say_forecast(forecast, as_json)
    else:
        report(folder, as_json)


@app.command()
def report(folder: FunnelPath = Path(), as_json: Json = False) -> None:
    """Give the accounts and write the page. No stage runs."""
    from fleetable.apps.funnel.results import wording
    from fleetable.apps.funnel.results.report import write_report
    from fleetable.apps.funnel.results.summary import summarise
    from fleetable.apps.funnel.verification import sheet

    found = summarise(folder)
    if found is None:
        raise InputError("this funnel has not finished a run. Start one with `fleetable funnel`.", folder)
    page = write_report(folder, found)
    sheet_path = sheet.sheet_path(folder)
    if as_json:
        output.say_json({**found, "report": str(page), "sheet": str(sheet_path) if sheet_path.exists() else None})
        return
    if found["question"]:
        output.say(f"{found['question']}\n", "bold")
    _say(wording.tables(found), found["warnings"])
    for finding in wording.findings(found):
        output.say(finding)
    output.say(wording.summary(found), "bold")
    if found["pending"]:
        output.note(f"Type verdicts and costs into {sheet_path}, and run `fleetable funnel {folder}` again.")
    output.note(f"Dossiers: {sheet_path.with_name('dossiers')}\nReport: {page}")


@app.command()
def verdicts(
    folder: FunnelPath = Path(),
    sheet: Annotated[
        Path | None,
        typer.Argument(metavar="[SHEET]", help="Read this sheet. The default is the funnel's own, verify/sheet.csv."),
    ] = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Record verdicts and costs from a sheet, and give the accounts. No stage runs."""
    from fleetable.apps.funnel.verification.sheet import collect

    output.note(f"Recorded {collect(folder, sheet, encoding):,} verdicts.")
    report(folder, as_json)


@app.command()
def why(
    candidate: Annotated[
        str, typer.Argument(metavar="CANDIDATE", help="Trace the candidate with this id, or with this part of an id.")
    ],
    folder: Annotated[
        str | None,
        typer.Argument(
            metavar="[FOLDER]", help="Use the funnel here. The default is this folder, or the only funnel in it."
        ),
    ] = None,
    dir: Annotated[Path | None, typer.Option("--dir", "--folder", hidden=True)] = None,
    as_json: Json = False,
) -> None:
    """Say what became of a candidate at each stage."""
    from fleetable.apps.funnel.history import is_funnel
    from fleetable.apps.funnel.results.why import why
    from fleetable.core.errors import shorten
    from fleetable.core.items import cell_text

    if folder and not is_funnel(Path(folder)) and is_funnel(Path(candidate)):
        candidate, folder = folder, candidate
    below = [] if is_funnel(Path()) else [path.parent for path in Path().glob("*/funnel.yaml")]
    found = why(Path(folder) if folder else dir or (below[0] if len(below) == 1 else Path()), candidate)
    if as_json:
        output.say_json(found)
        return
    rows = []
    for event in found["lineage"]:
        fields = ", ".join(f"{name}={shorten(cell_text(value), 80)}" for name, value in event["fields"].items())
        rows.append(
            [event["stage"], event["what"].replace("_", " "), "\n".join(filter(None, (event["reason"], fields)))]
        )
    if verdict := found["verification"]:
        rows.append(["audit" if found["audited"] else "verify", verdict["verdict"], verdict["note"]])
    output.say_table("", ["stage", "what", "why"], rows)
    fate = f"{found['candidate']}: {found['status'].replace('_', ' ')} at `{found['stage']}` in round {found['round']}"
    output.say(f"{fate}: {found['reason']}" if found["reason"] else f"{fate}.", "bold")


@app.command()
def serve(
    folder: FunnelPath = Path(),
    port: Port = 8740,
) -> None:
    """Offer the shortlist, and take verdicts, over HTTP."""
    from fleetable.apps.funnel.verification.server import serve

    token = server_token()

    def ready(url: str) -> None:
        output.say(f"Serving GET {url}/shortlist and POST {url}/verdicts\n{token.notice}")

    waiting.until_stopped(serve(folder, port, token.value, ready))


@app.command()
def export(
    folder: FunnelPath = Path(),
    format: Annotated[str, typer.Option(metavar="NAME", help="Write this format: sft, dpo or grpo.")] = "sft",
    out: OutFile = None,
    min_reward: MinReward = None,
) -> None:
    """Print the agents' transcripts with the verifier's verdicts as rewards, for TRL."""
    from fleetable.apps.funnel.results.rewards import rollouts
    from fleetable.study.io.training import FORMATS

    if format not in FORMATS:
        raise InputError(f"There is no format `{format}`. {suggest(format, FORMATS)}")
    write_training(format, rollouts(folder), min_reward, out)


def _say_forecast(found: "PilotResult", as_json: bool) -> None:
    from fleetable.apps.funnel.results import wording

    if as_json:
        output.say_json(found)
        return
    _say(wording.forecast_tables(found), found["warnings"])
    output.say(wording.forecast_summary(found["forecast"]), "bold")


def _say(tables: Iterator[Any], warnings: list[str]) -> None:
    for table in tables:
        output.say_table(*table)
    for warning in warnings:
        output.say(f"Warning: {warning}", "yellow")


@contextmanager
def _showing_progress() -> Iterator[Callable[["list[StageAccount]"], None]]:
    """Show a live line on a terminal, and a plain one now and then in a log."""
    from rich.live import Live
    from rich.text import Text

    console = output.console(errors=True)
    logged = time.monotonic()
    live = Live(console=console, transient=True, redirect_stdout=False)

    def watch(accounts: "list[StageAccount]") -> None:
        nonlocal logged
        line = " > ".join(f"{account.name} {account.passed:,}" for account in accounts if account.entered)
        line += f"; {sum(a.runs for a in accounts):,} agent runs, {sum(a.tokens or 0 for a in accounts):,} tokens"
        if console.is_terminal:
            live.update(Text(line))
            live.start()
        elif time.monotonic() - logged > LOG_SECONDS:
            logged = time.monotonic()
            output.note(line)

    try:
        yield watch
    finally:
        live.stop()
