"""`fleetable serve` runs the model gateway."""

from pathlib import Path
from typing import Annotated

import typer

from fleetable.cli.shared import output, waiting
from fleetable.cli.shared.budgets import budget_from_flags, naming_given_flags
from fleetable.cli.shared.options import (
    TOOL_MODE_HELP,
    BaseUrl,
    KeyVariable,
    Port,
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
        str, typer.Option(metavar="NAME", help="Send every request to this model, whatever name the client asks for.")
    ],
    base_url: BaseUrl = None,
    port: Port = 8700,
    api_key_env: KeyVariable = None,
    tool_mode: Annotated[str, typer.Option(metavar="MODE", help=TOOL_MODE_HELP)] = "native",
    context: Annotated[str, typer.Option(metavar="POLICY", help="Apply this context policy: full or cliff.")] = "full",
    threshold: Annotated[
        int | None, typer.Option(metavar="TOKENS", help="Let cliff compact at this size. The default is 100,000.")
    ] = None,
    keep_recent: Annotated[
        int | None, typer.Option(metavar="TURNS", help="Let cliff keep this many recent turns whole. The default is 3.")
    ] = None,
    usd: Annotated[
        float | None, typer.Option(metavar="NUMBER", help="Stop once all that this journal records has cost this much.")
    ] = None,
    tokens: Annotated[
        int | None, typer.Option(metavar="N", help="Stop once all that this journal records has used this many tokens.")
    ] = None,
    price: PriceFlag = None,
    folder: Annotated[Path, typer.Option("--dir", metavar="DIR", help="Keep the journal in DIR/.fleetable.")] = Path(),
) -> None:
    """Serve chat completions, responses and messages from any upstream, with a journal and a budget."""
    from fleetable.agent.context.cliff import Cliff
    from fleetable.agent.settings import Limits
    from fleetable.gateway.serve import serve
    from fleetable.study.spec.caps import budget_of_folder

    if context not in ("full", "cliff") or (context == "full" and (threshold or keep_recent)):
        raise InputError("--context is full or cliff, and only cliff takes --threshold and --keep-recent.")
    upstream = model_from_flags(model, base_url, api_key_env=api_key_env, tool_mode=tool_mode, price=price)
    cliff = None
    if context == "cliff":
        cliff = settings_from_flags(Cliff, kind="cliff", threshold=threshold, keep_recent=keep_recent)
    token = server_token()

    def ready(url: str) -> None:
        output.say(f"Serving {model} at {url} (for OpenAI clients, {url}/v1).\n{token.notice}")

    budget = budget_from_flags(usd, tokens, budget_of_folder(folder))
    limits = settings_from_flags(Limits, usd=budget.usd, tokens=budget.tokens)
    with naming_given_flags(model, usd, tokens):
        waiting.until_stopped(serve(upstream, limits, cliff, folder, port, token.value, ready))
