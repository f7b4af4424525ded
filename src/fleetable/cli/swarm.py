"""`fleetable swarm` builds software with many workers."""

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
    Ray,
    RequiredModel,
    Tokens,
    ToolMode,
    TrialTokens,
    Turns,
    Usd,
    model_from_flags,
)
from fleetable.cli.shared.projects import PROJECT_FLAGS, AllowLarge, Image, Network, Setup
from fleetable.core.setting_names import Flag, named_by_flags

app = typer.Typer()

FLAGS = {
    **MODEL_FLAGS,
    **LIMIT_FLAGS,
    **flags_for("branch"),
    **flags_for("check", "protect", "worker", section="fleet"),
    **PROJECT_FLAGS,
    "fleet.n": Flag("--agents"),
}
UNITS = {
    "critical_path": " (seconds)",
    "wall_clock": " (seconds)",
    "coordination": " (share of tokens)",
    "merge_overhead": " (share of time)",
}


@app.command()
def swarm(
    goal: Annotated[str, typer.Argument(metavar="GOAL", help="Tell the workers to build this.")],
    check: Annotated[
        str, typer.Option(metavar="COMMAND", help="Land only the changes that pass this command in a sandbox.")
    ],
    model: RequiredModel,
    repo: Annotated[Path, typer.Option(metavar="PATH", help="Start from the HEAD of this repository.")] = Path(),
    agents: Annotated[int, typer.Option(metavar="N", min=1, help="Run this many workers.")] = 4,
    branch: Annotated[str | None, typer.Option(metavar="NAME", help="Put the result on this new branch.")] = None,
    protect: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Let no worker change these paths.")] = None,
    edit_tests: Annotated[bool, typer.Option("--edit-tests", help="Let workers change the existing tests.")] = False,
    review: Annotated[bool, typer.Option("--review", help="Have a peer read each change before it lands.")] = False,
    worker: Annotated[
        str | None, typer.Option(metavar="PRESET", help="Use outside agents as workers: claude-code or codex.")
    ] = None,
    image: Image = None,
    setup: Setup = None,
    network: Network = False,
    allow_large: AllowLarge = False,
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
    from fleetable.apps.swarm.swarm import SwarmOptions, swarm
    from fleetable.cli.shared.tree import showing_tree
    from fleetable.report.numbers import number
    from fleetable.study.run.oneoff import JobLimits

    options = SwarmOptions(
        goal=goal,
        check=check,
        model=model_from_flags(
            model, base_url, price=price, api_key_env=api_key_env, tool_mode=tool_mode, max_tokens=max_tokens
        ),
        repo=repo,
        agents=agents,
        branch=branch,
        protect=protect or (),
        edit_tests=edit_tests,
        review=review,
        worker=worker,
        image=image,
        setup=setup,
        network=network,
        allow_large=allow_large,
        limits=JobLimits(usd=usd, tokens=tokens, trial_tokens=trial_tokens, turns=turns),
        ray=ray,
        folder=folder,
    )
    with named_by_flags(FLAGS), showing_tree() as watch:
        result = waiting.work(swarm(options, watch), as_json)
    if as_json:
        output.say_json(result.as_json())
    else:
        rows = [
            [name.replace("_", " ") + UNITS.get(name, ""), number(value)]
            for name, value in result.figures.items()
            if isinstance(value, int | float) and name != "check_passes"
        ]
        output.say_table("", ["figure", "value"], rows)
        if result.diffstat:
            output.say(f"{result.diffstat}\n")
        output.say(f"{result.summary} The result is on the branch {result.branch}.", "bold")
    raise typer.Exit(0 if result.check_passes else 1)
