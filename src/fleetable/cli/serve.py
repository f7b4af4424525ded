"""`fleetable serve` runs the model gateway."""

from pathlib import Path
from typing import Annotated

import typer

from fleetable.cli.shared import output, waiting
from fleetable.cli.shared.budgets import naming_given_flags
from fleetable.cli.shared.options import (
    BaseUrl,
    KeyVariable,
    PriceFlag,
    model_from_flags,
    server_token,
    settings_from_flags,
)
from fleetable.core.errors import InputError

app = typer.Typer()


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
    token = server_token()

    def ready(url: str) -> None:
        output.say(f"Serving {model} at {url} (for OpenAI clients, {url}/v1).\n{token.notice}")

    limits = settings_from_flags(Limits, usd=usd, tokens=tokens)
    with naming_given_flags(model, usd, tokens):
        waiting.until_stopped(serve(upstream, limits, cliff, folder, port, token.value, ready))
