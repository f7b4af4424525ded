"""Commands that put a fleet to real work."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from fleetable.cli import output, waiting
from fleetable.cli.options import (
    BaseUrl,
    Directory,
    Json,
    KeyVariable,
    MaxTokens,
    PriceFlag,
    Ray,
    Tokens,
    ToolMode,
    TrialTokens,
    Turns,
    Usd,
    model_from_flags,
)
from fleetable.cli.wording import speaking_of_flags
from fleetable.core.errors import InputError

app = typer.Typer()

Model = Annotated[str, typer.Option(metavar="NAME", help="A model, as in anthropic/claude-sonnet-4-5.")]
_UNITS = dict.fromkeys(("critical_path", "wall_clock"), " (seconds)")
_UNITS |= {"coordination": " (share of tokens)", "merge_overhead": " (share of time)"}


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
    web = _given(search="searxng" if searxng else "brave" if brave else None, url=searxng, allow=allow)
    settings = research_settings(
        lead,
        corpus=corpus,
        tools=[{"mcp": _server(text)} for text in mcp or ()] + [{"web": web}] * bool(web),
        fleet=_given(worker_model=worker, max_workers=max_workers),
        limits=_given(usd=usd, tokens=tokens, trial_tokens=trial_tokens, turns=turns),
    )
    folder = folder or _default_folder("research", question, settings)
    line = _run(folder, question, settings, as_json)
    for path in filter(None, (folder / "report.md", out)):
        write_whole(path, line["output"] + "\n")
    output.say_json(line | {"report": line["output"], "study": str(folder)}) if as_json else output.say(line["output"])
    if line["outcome"] != "completed":
        output.note(
            f"The lead did not finish ({line['outcome']}). Raise --max-tokens, --turns or --trial-tokens.", "yellow"
        )
        raise typer.Exit(1)


@app.command()
def swarm(
    goal: Annotated[str, typer.Argument(metavar="GOAL")],
    check: Annotated[str, typer.Option(metavar="COMMAND", help="Runs in a sandbox. Only what passes it lands.")],
    model: Model,
    repo: Annotated[Path, typer.Option(metavar="PATH", help="The work starts from its HEAD.")] = Path(),
    agents: Annotated[int, typer.Option(metavar="N", min=1, help="How many workers.")] = 4,
    branch: Annotated[str | None, typer.Option(metavar="NAME", help="A new branch, for the result.")] = None,
    protect: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Paths that no worker may change.")] = None,
    edit_tests: Annotated[bool, typer.Option("--edit-tests", help="Don't protect the tests that are there.")] = False,
    review: Annotated[bool, typer.Option("--review", help="A peer reads each change first.")] = False,
    worker: Annotated[str | None, typer.Option(metavar="PRESET", help="Outside agents: claude-code or codex.")] = None,
    image: Annotated[str | None, typer.Option(metavar="NAME", help="A container image to work in.")] = None,
    setup: Annotated[str | None, typer.Option(metavar="COMMAND", help="Runs once in each new checkout.")] = None,
    network: Annotated[bool, typer.Option("--network", help="Let the sandboxes reach the network.")] = False,
    base_url: BaseUrl = None,
    api_key_env: KeyVariable = None,
    tool_mode: ToolMode = None,
    max_tokens: MaxTokens = None,
    price: PriceFlag = None,
    usd: Usd = None,
    tokens: Tokens = None,
    trial_tokens: TrialTokens = None,
    turns: Turns = 100,
    ray: Ray = None,
    folder: Directory = None,
    as_json: Json = False,
) -> None:
    """Build software with workers who share one branch. Exit 1 if the check fails at the end."""
    from fleetable.apps.swarm.swarm import find_repository, publish, starting_point
    from fleetable.core.errors import Stopped
    from fleetable.core.tasks import run_blocking
    from fleetable.core.templates import literal
    from fleetable.study.analysis.words import number

    repo = run_blocking(find_repository(repo))
    fleet = {"kind": "swarm", "n": agents, "check": literal(check), "protect_tests": not edit_tests, "review": review}
    fleet |= _given(protect=protect, worker=worker and {"preset": worker})
    chosen = model_from_flags(
        model, base_url, price=price, api_key_env=api_key_env, tool_mode=tool_mode, max_tokens=max_tokens
    )
    settings = {
        "model": chosen.plain(),
        "context": "cliff",
        "sandbox": _given(image=image, setup=setup and literal(setup), network=network),
        "limits": _given(usd=usd, tokens=tokens, trial_tokens=trial_tokens, turns=turns),
    }
    folder = (folder or _default_folder("swarm", goal, settings | {"fleet": fleet, "repo": str(repo)})).absolute()
    branch = branch or "swarm/" + re.sub(r"[^\w-]+", "-", folder.name)
    try:
        line = _run(
            folder, goal, settings | {"fleet": fleet | run_blocking(starting_point(repo, branch, folder))}, as_json, ray
        )
    except (Stopped, typer.Exit):
        if run_blocking(publish(repo, branch, folder, even_empty=False)):
            output.note(f"What has landed so far is on the branch {branch}.")
        raise
    result = {"branch": branch, "head": run_blocking(publish(repo, branch, folder)), "study": str(folder)}
    if as_json:
        output.say_json(result | line | line["fleet"])
    else:
        rows = [
            [name.replace("_", " ") + _UNITS.get(name, ""), number(value)]
            for name, value in line["fleet"].items()
            if isinstance(value, int | float) and name != "check_passes"
        ]
        output.say_table("", ["figure", "value"], rows)
        output.say(f"{line['output']} The result is on the branch {branch}.", "bold")
    raise typer.Exit(0 if line["fleet"].get("check_passes") else 1)


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _server(text: str) -> dict[str, Any]:
    """A command runs in the study's folder, so the files that it names get their full paths."""
    if text.startswith(("http://", "https://")):
        return {"url": text}
    try:
        return {"command": [str(Path(part).absolute()) if Path(part).is_file() else part for part in shlex.split(text)]}
    except ValueError as error:
        raise InputError(f"--mcp: the command can't be read ({error}).") from None


def _default_folder(kind: str, task: str, settings: dict[str, Any]) -> Path:
    from fleetable.study.run.oneoff import default_folder

    return default_folder(kind, task, settings)


def _run(folder: Path, task: str, settings: dict[str, Any], as_json: bool, ray: str | None = None) -> dict[str, Any]:
    from fleetable.cli.tree import showing_tree
    from fleetable.study.run.oneoff import run_once

    if not task.strip():
        raise InputError("The task is empty. Say what you want done.")
    output.note(f"The journal is in {folder}. `fleetable view` and `fleetable show` read it.")
    with showing_tree() as watch:
        return waiting.work(speaking_of_flags(run_once(folder, task, settings, watch, ray), folder), as_json)
