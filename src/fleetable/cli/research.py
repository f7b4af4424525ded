"""`fleetable research` answers a question with checked citations."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.oneoff import Model, default_job_folder, given_values, run_job
from fleetable.cli.shared.options import (
    BaseUrl,
    Directory,
    Json,
    KeyVariable,
    MaxTokens,
    PriceFlag,
    Tokens,
    ToolMode,
    TrialTokens,
    Turns,
    Usd,
    model_from_flags,
)
from fleetable.core.errors import InputError

app = typer.Typer()


@app.command()
def research(
    question: Annotated[str, typer.Argument(metavar="QUESTION")],
    model: Model,
    corpus: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Text, Markdown, HTML and PDF files, or a table.")
    ] = None,
    mcp: Annotated[
        list[str] | None, typer.Option(metavar="SERVER", help="An MCP server's URL, or its command.")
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
    worker_model: Annotated[str | None, typer.Option(metavar="NAME", help="If it is not the lead's.")] = None,
    max_workers: Annotated[int | None, typer.Option(metavar="N", min=1, help="By default 20.")] = None,
    usd: Usd = None,
    tokens: Tokens = None,
    trial_tokens: TrialTokens = None,
    turns: Turns = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", metavar="FILE", help="Also write the report here.")] = None,
    folder: Directory = None,
    as_json: Json = False,
) -> None:
    """Answer a question in a Markdown report with checked citations."""
    from fleetable.apps.research.research import research_settings
    from fleetable.core.files import write_whole

    if searxng and brave:
        raise InputError("Give either --searxng or --brave.")
    shared = {"api_key_env": api_key_env, "tool_mode": tool_mode, "max_tokens": max_tokens}
    lead = model_from_flags(model, base_url, price=price, **shared).plain()
    # Another vendor must not get this one's server or key.
    same = worker_model and worker_model.partition("/")[0] == model.partition("/")[0]
    worker = (
        worker_model and model_from_flags(worker_model, base_url if same else None, **(shared if same else {})).plain()
    )
    web = given_values(search="searxng" if searxng else "brave" if brave else None, url=searxng, allow=allow)
    settings = research_settings(
        lead,
        corpus=corpus,
        tools=[{"mcp": _server(text)} for text in mcp or ()] + [{"web": web}] * bool(web),
        fleet=given_values(worker_model=worker, max_workers=max_workers),
        limits=given_values(usd=usd, tokens=tokens, trial_tokens=trial_tokens, turns=turns),
    )
    folder = folder or default_job_folder("research", question, settings)
    line = run_job(folder, question, settings, as_json)
    for path in filter(None, (folder / "report.md", out)):
        write_whole(path, line["output"] + "\n")
    output.say_json(line | {"report": line["output"], "study": str(folder)}) if as_json else output.say(line["output"])
    if line["outcome"] != "completed":
        output.note(
            f"The lead did not finish ({line['outcome']}). Raise --max-tokens, --turns or --trial-tokens.", "yellow"
        )
        raise typer.Exit(1)


def _server(text: str) -> dict[str, Any]:
    """A command runs in the study's folder, so the files that it names get their full paths."""
    if text.startswith(("http://", "https://")):
        return {"url": text}
    try:
        return {"command": [str(Path(part).absolute()) if Path(part).is_file() else part for part in shlex.split(text)]}
    except ValueError as error:
        raise InputError(f"--mcp: the command can't be read ({error}).") from None
