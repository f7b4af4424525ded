"""`fleetable probe` tests a model on its serving stacks."""

from typing import Annotated, Any

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.options import (
    Json,
    KeyVariable,
    model_from_flags,
)
from fleetable.core.errors import InputError

app = typer.Typer()


@app.command()
def probe(
    model: Annotated[list[str], typer.Option(metavar="NAME", help="One model for all servers, or one for each.")],
    base_url: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="A server. Repeat it to compare several.")
    ] = None,
    api_key_env: KeyVariable = None,
    max_tokens: Annotated[
        int, typer.Option(metavar="N", min=16, help="For each reply. A reasoning model needs thousands.")
    ] = 200,
    long_prompt: Annotated[
        int, typer.Option(min=1000, max=2_000_000, metavar="TOKENS", help="The size that tests for silent truncation.")
    ] = 5000,
    as_json: Json = False,
) -> None:
    """Test a model on one or more serving stacks, and say whose fault each failure is."""
    from fleetable.apps.probe.suite import probe
    from fleetable.core.tasks import run_blocking

    urls, served = list(base_url or []), [name for name in model if not name.startswith("local/")]
    if urls and len(served) not in (1, len(urls)):
        raise InputError("Give one --model for all servers, or one for each --base-url. A local/ model takes no URL.")
    pairs: list[tuple[str, str | None]] = [(name, None) for name in model if name not in served or not urls]
    pairs += zip(served * len(urls) if len(served) == 1 else served, urls, strict=False)
    models = [model_from_flags(name, url, api_key_env=api_key_env, max_tokens=max_tokens) for name, url in pairs]
    stacks = run_blocking(probe(models, long_prompt))
    output.say_json({"stacks": stacks}) if as_json else _say_probe(stacks)
    failed = any(
        (check["status"], check["fault"]) == ("fail", "stack") for stack in stacks for check in stack["checks"].values()
    )
    raise typer.Exit(1 if failed else 0)


def _say_probe(stacks: list[dict[str, Any]]) -> None:
    def cell(check: dict[str, Any] | None) -> str:
        return "not run" if not check else f"{check['fault']}'s fault" if check["status"] == "fail" else check["status"]

    names = dict.fromkeys(name for stack in stacks for name in stack["checks"])
    header = [
        f"{n}. {(stack['stack'] or {}).get('server') or stack['base_url'] or stack['model']}"
        for n, stack in enumerate(stacks, 1)
    ]
    output.say_table(
        "", ["check", *header], ([name, *(cell(stack["checks"].get(name)) for stack in stacks)] for name in names)
    )
    for number, stack in enumerate(stacks, 1):
        output.say(f"{number}. {stack['model']} {stack['base_url'] or ''}", "bold")
        for name, check in stack["checks"].items():
            if check["detail"]:
                output.say(f"  {name}: {check['detail']}")
        if advice := stack["recommended"]:
            settings = [f"Use `tool_mode: {advice['tool_mode']}`."] * bool(advice["tool_mode"]) + [
                "Keep `stream: false`."
            ] * (not advice["stream"])
            output.say("  " + " ".join(settings + advice["notes"]), "green")
