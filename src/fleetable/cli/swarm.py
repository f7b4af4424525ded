"""`fleetable swarm` builds software with many workers."""

import re
from pathlib import Path
from typing import Annotated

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
    Ray,
    Tokens,
    ToolMode,
    TrialTokens,
    Turns,
    Usd,
    model_from_flags,
)

app = typer.Typer()

_UNITS = dict.fromkeys(("critical_path", "wall_clock"), " (seconds)")
_UNITS |= {"coordination": " (share of tokens)", "merge_overhead": " (share of time)"}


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
    fleet |= given_values(protect=protect, worker=worker and {"preset": worker})
    chosen = model_from_flags(
        model, base_url, price=price, api_key_env=api_key_env, tool_mode=tool_mode, max_tokens=max_tokens
    )
    settings = {
        "model": chosen.plain(),
        "context": "cliff",
        "sandbox": given_values(image=image, setup=setup and literal(setup), network=network),
        "limits": given_values(usd=usd, tokens=tokens, trial_tokens=trial_tokens, turns=turns),
    }
    folder = (folder or default_job_folder("swarm", goal, settings | {"fleet": fleet, "repo": str(repo)})).absolute()
    branch = branch or "swarm/" + re.sub(r"[^\w-]+", "-", folder.name)
    try:
        line = run_job(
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
