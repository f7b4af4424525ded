"""`fleetable explore` lets agents propose and run arms."""

from typing import Annotated

import typer

from fleetable.cli.shared import output, waiting
from fleetable.cli.shared.budgets import naming_given_flags
from fleetable.cli.shared.options import (
    BaseUrl,
    Json,
    KeyVariable,
    MaxTokens,
    ModelName,
    PriceFlag,
    StudyPath,
    Tokens,
    ToolMode,
    Usd,
    optional_model_from_flags,
)
from fleetable.cli.shared.threats import Allow

app = typer.Typer()


@app.command()
def explore(
    study: StudyPath,
    arms: Annotated[
        int, typer.Option(metavar="N", min=1, max=200, help="Try this many arms in all on this version of the study.")
    ] = 6,
    agents: Annotated[
        int, typer.Option(metavar="N", min=1, max=16, help="Let this many agents propose arms in each round.")
    ] = 2,
    usd: Usd = None,
    tokens: Tokens = None,
    model: ModelName = None,
    base_url: BaseUrl = None,
    api_key_env: KeyVariable = None,
    price: PriceFlag = None,
    max_tokens: MaxTokens = None,
    tool_mode: ToolMode = None,
    allow: Allow = None,
    as_json: Json = False,
) -> None:
    """Let agents read the failures, propose arms and run them. The best is confirmed once on the holdout.

    Exit 1 if it did better there, but a threat could overturn that.
    """
    from fleetable.apps.explore import explore
    from fleetable.apps.explore.digest import as_markdown
    from fleetable.cli.shared.progress import showing_progress

    chosen = optional_model_from_flags(
        model, base_url, price, api_key_env=api_key_env, max_tokens=max_tokens, tool_mode=tool_mode
    )
    with showing_progress() as watch, naming_given_flags(model, usd, tokens):
        search = explore.Search(arms, agents, chosen, tokens, usd, watch, allow or ())
        found = waiting.work(explore.explore(study, search), as_json)
    if as_json:
        output.say_json(found)
    else:
        output.say(as_markdown(found))
    output.note(f"Digest: {found['digest']}")
    if found.holdout and found.holdout["verdict"] == "better" and not found.confirmed:
        raise typer.Exit(1)
