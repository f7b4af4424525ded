"""`fleetable monitor` judges production output and reports drift."""

from pathlib import Path
from typing import Annotated

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.options import (
    BaseUrl,
    Json,
    JudgePath,
    ModelName,
    Rubric,
    ScorerName,
    judge_from_flags,
)
from fleetable.core.errors import InputError

app = typer.Typer()


@app.command()
def monitor(
    source: Annotated[
        Path, typer.Argument(metavar="SOURCE", help="A table, a file of OTLP JSON spans, or the gateway's folder.")
    ],
    judge: JudgePath = None,
    scorer: ScorerName = None,
    rubric: Rubric = None,
    model: ModelName = None,
    base_url: BaseUrl = None,
    sample: Annotated[float, typer.Option(metavar="NUMBER", min=0, max=1, help="The share of outputs to judge.")] = 1,
    min_rate: Annotated[
        float | None, typer.Option(metavar="NUMBER", min=0, max=1, help="Also alert when a day is clearly below this.")
    ] = None,
    webhook: Annotated[
        str | None, typer.Option(metavar="URL", envvar="FLEETABLE_WEBHOOK", help="POST each alert here, once.")
    ] = None,
    input: Annotated[str, typer.Option("--input", metavar="COLUMN", help="The column of requests.")] = "input",
    response: Annotated[str, typer.Option("--output", metavar="COLUMN", help="The column of answers.")] = "output",
    time: Annotated[
        str | None, typer.Option("--time", metavar="COLUMN", help="By default time, timestamp, date or created_at.")
    ] = None,
    tokens: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="A cap on all that this monitor's judge ever uses.")
    ] = None,
    out: Annotated[
        Path, typer.Option("--dir", metavar="DIR", help="For the verdicts, the rates and their plot.")
    ] = Path("monitor"),
    as_json: Json = False,
) -> None:
    """Judge a sample of production output, keep daily rates, and exit 1 on drift."""
    from fleetable.apps.monitor.sources import Columns, read_outputs
    from fleetable.apps.monitor.watch import Watch
    from fleetable.core.folder import Folder
    from fleetable.core.tasks import run_blocking
    from fleetable.study.analysis.words import estimate

    chosen, folder = judge_from_flags(judge, scorer, rubric, model, base_url)
    if chosen is None:
        raise InputError("Name a judge with --judge, or with --rubric and --model.")
    watch = Watch(chosen, Folder(folder.root, out / ".fleetable"), out, sample, min_rate, webhook, tokens)
    found = run_blocking(watch.run(read_outputs(source, Columns(input, response, time))))
    if not found["days"]:
        raise InputError("the sample holds no output to judge. Spans need `gen_ai.output.messages`.", source)
    if as_json:
        output.say_json(found)
    else:
        rates = [
            [estimate(rate and rate | {"mean": rate["rate"]}, rate=True) for rate in (day, day["corrected"])]
            for day in found["days"]
        ]
        rows = [
            [day["day"], str(day["judged"]), str(day["unreadable"]), *own]
            for day, own in zip(found["days"], rates, strict=True)
        ]
        output.say_table("", ["day", "judged", "unreadable", "pass rate [95%]", "corrected [95%]"], rows[-30:])
        output.say(
            f"{found['judged']:,} new outputs were judged, and {found['lost']:,} wait for the next run. Plot: {out / 'rates.png'}"
        )
        for alert in found["alerts"]:
            output.say(alert["text"], "bold red")
    raise typer.Exit(1 if found["alerts"] else 0)
