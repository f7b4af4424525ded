"""`fleetable probe` tests a model on its serving stacks."""

from typing import TYPE_CHECKING, Annotated

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.budgets import budget_from_flags, naming_given_flags
from fleetable.cli.shared.options import (
    Json,
    KeyVariable,
    PriceFlag,
    model_from_flags,
)
from fleetable.core.errors import InputError

if TYPE_CHECKING:
    from fleetable.apps.probe.suite import StackReport

app = typer.Typer()


@app.command()
def probe(
    model: Annotated[
        list[str], typer.Option(metavar="NAME", help="Test this model. Give one for all servers, or one for each.")
    ],
    base_url: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="Test the server at this address. Repeat it to compare several."),
    ] = None,
    api_key_env: KeyVariable = None,
    max_tokens: Annotated[
        int,
        typer.Option(
            metavar="N", min=16, help="Limit each reply to this many tokens. A reasoning model needs thousands."
        ),
    ] = 200,
    long_prompt: Annotated[
        int,
        typer.Option(
            min=1000, max=2_000_000, metavar="TOKENS", help="Test for silent truncation with a prompt of this size."
        ),
    ] = 5000,
    price: PriceFlag = None,
    usd: Annotated[float | None, typer.Option(metavar="NUMBER", min=0, help="Stop at this cost.")] = None,
    tokens: Annotated[int | None, typer.Option(metavar="N", min=0, help="Stop at this many tokens.")] = None,
    as_json: Json = False,
) -> None:
    """Test a model on one or more serving stacks, and say whose fault each failure is."""
    from fleetable.apps.probe.suite import probe
    from fleetable.core.tasks import run_blocking

    pairs = _pair_with_servers(model, base_url or [])
    models = [
        model_from_flags(name, url, price=price, api_key_env=api_key_env, max_tokens=max_tokens) for name, url in pairs
    ]
    with naming_given_flags(model, usd, tokens):
        reports = run_blocking(probe(models, long_prompt, budget_from_flags(usd, tokens)))
    if as_json:
        output.say_json({"stacks": [report.as_json() for report in reports]})
    else:
        _say_table(reports)
        for number, report in enumerate(reports, 1):
            _say_details(number, report)
    raise typer.Exit(1 if any(report.stack_failed for report in reports) else 0)


def _pair_with_servers(models: list[str], urls: list[str]) -> list[tuple[str, str | None]]:
    if not urls:
        return [(name, None) for name in models]
    local = [name for name in models if name.startswith("local/")]
    served = [name for name in models if name not in local]
    if len(served) == 1:
        served *= len(urls)
    if len(served) != len(urls):
        raise InputError("Give one --model for all servers, or one for each --base-url. A local/ model takes no URL.")
    return [*((name, None) for name in local), *zip(served, urls, strict=True)]


def _say_table(reports: list["StackReport"]) -> None:
    def cell(report: "StackReport", name: str) -> str:
        if name not in report.checks:
            return "not run"
        result = report.checks[name]
        return f"{result.fault}'s fault" if result.status == "fail" else result.status

    header = ["check"]
    for number, report in enumerate(reports, 1):
        server = report.stack.server if report.stack else ""
        header.append(f"{number}. {server or report.base_url or report.model}")
    names = dict.fromkeys(name for report in reports for name in report.checks)
    output.say_table("", header, ([name, *(cell(report, name) for report in reports)] for name in names))


def _say_details(number: int, report: "StackReport") -> None:
    output.say(f"{number}. {report.model} {report.base_url or ''}", "bold")
    for name, result in report.checks.items():
        if result.detail:
            output.say(f"  {name}: {result.detail}")
    if advice := report.recommended:
        sentences = []
        if advice.tool_mode:
            sentences.append(f"Use `tool_mode: {advice.tool_mode}`.")
        if not advice.stream:
            sentences.append("Keep `stream: false`.")
        output.say("  " + " ".join(sentences + advice.notes), "green")
