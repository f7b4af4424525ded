"""`fleetable monitor` judges production output and reports drift."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.budgets import budget_from_flags, naming_given_flags
from fleetable.cli.shared.options import (
    BaseUrl,
    Json,
    JudgePath,
    ModelName,
    PriceFlag,
    Rubric,
    ScorerName,
    judge_from_flags,
)
from fleetable.core.errors import InputError

if TYPE_CHECKING:
    from fleetable.apps.monitor.rates import MonitorReport, Rate

app = typer.Typer()

DAYS_SHOWN = 30


@app.command()
def monitor(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="SOURCE", help="Read outputs from this table, file of OTLP JSON spans, or gateway's folder."
        ),
    ],
    judge: JudgePath = None,
    scorer: ScorerName = None,
    rubric: Rubric = None,
    model: ModelName = None,
    base_url: BaseUrl = None,
    price: PriceFlag = None,
    sample: Annotated[float, typer.Option(metavar="NUMBER", min=0, max=1, help="Judge this share of the outputs.")] = 1,
    min_rate: Annotated[
        float | None, typer.Option(metavar="NUMBER", min=0, max=1, help="Also alert when a day is clearly below this.")
    ] = None,
    webhook: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="FLEETABLE_WEBHOOK", help="Post each alert to this address, once."),
    ] = None,
    input: Annotated[str, typer.Option("--input", metavar="COLUMN", help="Read requests from this column.")] = "input",
    response: Annotated[
        str, typer.Option("--output", metavar="COLUMN", help="Read answers from this column.")
    ] = "output",
    time: Annotated[
        str | None,
        typer.Option(
            "--time",
            metavar="COLUMN",
            help="Read times from this column. The default is time, timestamp, date or created_at.",
        ),
    ] = None,
    usd: Annotated[
        float | None,
        typer.Option(metavar="NUMBER", min=0, help="Stop once this monitor's judge has cost this much, over all runs."),
    ] = None,
    tokens: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=0, help="Stop once this monitor's judge has used this many tokens, over all runs."
        ),
    ] = None,
    out: Annotated[
        Path, typer.Option("--dir", metavar="DIR", help="Keep the verdicts, the rates and their plot in this folder.")
    ] = Path("monitor"),
    as_json: Json = False,
) -> None:
    """Judge a sample of production output, keep daily rates, and exit 1 on drift."""
    import msgspec

    from fleetable.apps.monitor.monitor import Monitor
    from fleetable.apps.monitor.sources import Columns, read_outputs
    from fleetable.core.folder import Folder
    from fleetable.core.tasks import run_blocking
    from fleetable.study.spec.caps import budget_of_folder

    named = judge_from_flags(judge, scorer, rubric, model, base_url, price)
    if named is None:
        raise InputError("Name a judge with --judge, or with --rubric and --model.")
    folder = Folder(named.folder.root, out / ".fleetable")
    job = Monitor(
        named.judge, folder, out, budget_from_flags(usd, tokens, budget_of_folder(out)), sample, min_rate, webhook
    )
    with naming_given_flags(model, usd, tokens):
        report = run_blocking(job.run(read_outputs(source, Columns(input, response, time))))
    if not report.days:
        raise InputError("the sample holds no output to judge. Spans need `gen_ai.output.messages`.", source)
    if as_json:
        output.say_json(msgspec.to_builtins(report))
    else:
        _say(report, out)
    raise typer.Exit(1 if report.alerts else 0)


def _say(report: "MonitorReport", out: Path) -> None:
    rows = [
        [day.day, str(day.judged), str(day.unreadable), _worded(day.as_judged), _worded(day.corrected)]
        for day in report.days[-DAYS_SHOWN:]
    ]
    output.say_table("", ["day", "judged", "unreadable", "pass rate [95%]", "corrected [95%]"], rows)
    output.say(
        f"{report.judged:,} new outputs were judged, and {report.lost:,} wait for the next run. "
        f"Plot: {out / 'rates.png'}"
    )
    for alert in report.alerts:
        output.say(alert.text, "bold red")


def _worded(rate: "Rate | None") -> str:
    from fleetable.report.numbers import estimate

    return estimate({"mean": rate.rate, "low": rate.low, "high": rate.high} if rate else None, rate=True)
