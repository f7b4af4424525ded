"""`fleetable research` answers a question with checked citations."""

from pathlib import Path
from typing import Annotated

import typer

from fleetable.cli.shared import output, waiting
from fleetable.cli.shared.flag_names import LIMIT_FLAGS, MODEL_FLAGS, flags_for
from fleetable.cli.shared.options import (
    BaseUrl,
    Directory,
    Json,
    KeyVariable,
    MaxTokens,
    PriceFlag,
    RequiredModel,
    Tokens,
    ToolMode,
    TrialTokens,
    Turns,
    Usd,
    model_from_flags,
)
from fleetable.core.setting_names import named_by_flags

app = typer.Typer()

FLAGS = {
    **MODEL_FLAGS,
    **LIMIT_FLAGS,
    **flags_for("corpus", "mcp", "searxng", "brave"),
    **flags_for("worker_model", "max_workers", section="fleet"),
}


@app.command()
def research(
    question: Annotated[str, typer.Argument(metavar="QUESTION", help="Answer this question.")],
    model: RequiredModel,
    corpus: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Search these text, Markdown, HTML and PDF files, or this table."),
    ] = None,
    mcp: Annotated[
        list[str] | None,
        typer.Option(metavar="SERVER", help="Use the tools of the MCP server with this URL or command."),
    ] = None,
    searxng: Annotated[str | None, typer.Option(metavar="URL", help="Search the web through this server.")] = None,
    brave: Annotated[bool, typer.Option("--brave", help="Search the web with the key in BRAVE_API_KEY.")] = False,
    allow: Annotated[
        list[str] | None, typer.Option(metavar="NETWORK", help="Fetch from these private addresses too.")
    ] = None,
    base_url: BaseUrl = None,
    api_key_env: KeyVariable = None,
    tool_mode: ToolMode = None,
    max_tokens: MaxTokens = None,
    price: PriceFlag = None,
    worker_model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Give the workers this model, not the lead's.")
    ] = None,
    max_workers: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Let the lead start this many workers at most. The default is 20."),
    ] = None,
    usd: Usd = None,
    tokens: Tokens = None,
    trial_tokens: TrialTokens = None,
    turns: Turns = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", metavar="FILE", help="Also write the report here.")] = None,
    folder: Directory = None,
    as_json: Json = False,
) -> None:
    """Answer a question in a Markdown report with checked citations."""
    from fleetable.apps.research.research import ResearchOptions, research
    from fleetable.cli.shared.tree import showing_tree
    from fleetable.core.files import write_whole
    from fleetable.study.run.oneoff import JobLimits

    options = ResearchOptions(
        question=question,
        model=model_from_flags(
            model, base_url, price=price, api_key_env=api_key_env, tool_mode=tool_mode, max_tokens=max_tokens
        ),
        corpus=corpus,
        mcp=mcp or (),
        searxng=searxng,
        brave=brave,
        allow=allow or (),
        worker_model=worker_model,
        max_workers=max_workers,
        limits=JobLimits(usd=usd, tokens=tokens, trial_tokens=trial_tokens, turns=turns),
        folder=folder,
    )
    with named_by_flags(FLAGS), showing_tree() as watch:
        result = waiting.work(research(options, watch), as_json)
    if out:
        write_whole(out, result.report + "\n")
    if as_json:
        output.say_json(result.as_json())
    else:
        output.say(result.report)
    if not result.finished:
        output.note(
            f"The lead did not finish ({result.outcome}). Raise --max-tokens, --turns or --trial-tokens.", "yellow"
        )
        raise typer.Exit(1)
