"""Commands about model servers."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fleetable.cli import output, waiting
from fleetable.cli.options import (
    BaseUrl,
    Json,
    KeyVariable,
    PriceFlag,
    model_from_flags,
    server_token,
    settings_from_flags,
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


@app.command()
def serve(
    model: Annotated[
        str, typer.Option(metavar="NAME", help="The upstream model. It answers whatever name a client asks for.")
    ],
    base_url: BaseUrl = None,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="On 127.0.0.1. 0 picks a free one.")] = 8700,
    api_key_env: KeyVariable = None,
    tool_mode: Annotated[str, typer.Option(metavar="MODE", help="native, hint, text or constrained.")] = "native",
    context: Annotated[str, typer.Option(metavar="POLICY", help="full or cliff.")] = "full",
    threshold: Annotated[
        int | None, typer.Option(metavar="TOKENS", help="Where cliff compacts. By default 100,000.")
    ] = None,
    keep_recent: Annotated[
        int | None, typer.Option(metavar="TURNS", help="What cliff keeps whole. By default 3.")
    ] = None,
    usd: Annotated[float | None, typer.Option(metavar="NUMBER", help="A cap on all that this journal records.")] = None,
    tokens: Annotated[int | None, typer.Option(metavar="N", help="The same, in tokens.")] = None,
    price: PriceFlag = None,
    folder: Annotated[Path, typer.Option("--dir", metavar="DIR", help="The journal goes in DIR/.fleetable.")] = Path(),
) -> None:
    """Serve chat completions, responses and messages from any upstream, with a journal and a budget."""
    from fleetable.agent.context.cliff import Cliff
    from fleetable.agent.settings import Limits
    from fleetable.gateway.serve import serve

    if context not in ("full", "cliff") or (context == "full" and (threshold or keep_recent)):
        raise InputError("--context is full or cliff, and only cliff takes --threshold and --keep-recent.")
    upstream = model_from_flags(model, base_url, api_key_env=api_key_env, tool_mode=tool_mode, price=price)
    cliff = (
        settings_from_flags(Cliff, kind="cliff", threshold=threshold, keep_recent=keep_recent)
        if context == "cliff"
        else None
    )
    token, told = server_token()

    def ready(url: str) -> None:
        output.say(f"Serving {model} at {url} (for OpenAI clients, {url}/v1).\n{told}")

    waiting.until_stopped(
        serve(upstream, settings_from_flags(Limits, usd=usd, tokens=tokens), cliff, folder, port, token, ready)
    )
