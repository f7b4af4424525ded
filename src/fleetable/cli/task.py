"""`fleetable task` hands one change of a repository to the coworker."""

from pathlib import Path
from typing import Annotated

import typer

from fleetable.cli.shared import output, waiting
from fleetable.cli.shared.flag_names import LIMIT_FLAGS, MODEL_FLAGS, flags_for
from fleetable.cli.shared.jobs import Report, Show, say_jobs
from fleetable.cli.shared.options import (
    BaseUrl,
    Directory,
    Json,
    KeyVariable,
    MaxTokens,
    ModelName,
    PriceFlag,
    Tokens,
    ToolMode,
    Turns,
    Usd,
    optional_model_from_flags,
)
from fleetable.cli.shared.projects import PROJECT_FLAGS, AllowLarge, Image, Network, Setup
from fleetable.core.setting_names import Flag, named_by_flags

app = typer.Typer()

FLAGS = {
    **MODEL_FLAGS,
    **LIMIT_FLAGS,
    **PROJECT_FLAGS,
    **flags_for("repo", "remote", "base", "api", "token_env", "merge", "reply"),
    "url": Flag("--repo"),
    "checks": Flag("--check"),
}


@app.command()
def task(
    text: Annotated[str, typer.Argument(metavar="TASK", help="Make this change.")] = "",
    repo: Annotated[
        str, typer.Option(metavar="PATH", help="Work on the repository in this folder or at this URL.")
    ] = ".",
    model: ModelName = None,
    check: Annotated[
        list[str] | None,
        typer.Option("--check", "--test", metavar="COMMAND", help="Push only once this command passes."),
    ] = None,
    remote: Annotated[str | None, typer.Option(metavar="NAME", help="Work on this remote of the repository.")] = None,
    base: Annotated[
        str | None, typer.Option(metavar="BRANCH", help="Start from this branch. The default is the repository's HEAD.")
    ] = None,
    api: Annotated[
        str | None, typer.Option(metavar="URL", help="Reach a forge other than GitHub at this REST API.")
    ] = None,
    token_env: Annotated[
        str | None, typer.Option(metavar="NAME", help="Read the repository's token from this variable.")
    ] = None,
    setup: Setup = None,
    image: Image = None,
    network: Network = False,
    allow_large: AllowLarge = False,
    merge: Annotated[
        bool, typer.Option("--merge", help="Merge once the forge's checks pass. This implies --watch.")
    ] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Answer reviews and checks until the change is merged.")
    ] = False,
    reply: Annotated[str | None, typer.Option(metavar="TEXT", help="Say more about a task that has run.")] = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Read a channel's keys, such as `sandbox` and `policy`, from this file."),
    ] = None,
    base_url: BaseUrl = None,
    api_key_env: KeyVariable = None,
    tool_mode: ToolMode = None,
    max_tokens: MaxTokens = None,
    price: PriceFlag = None,
    usd: Usd = None,
    tokens: Tokens = None,
    turns: Turns = None,
    folder: Directory = None,
    report: Report = False,
    show: Show = None,
    as_json: Json = False,
) -> None:
    """Change a repository in a sandbox, run its checks, and push a branch or open a pull request."""
    from fleetable.apps.coworker.report import in_words
    from fleetable.apps.coworker.task import TaskOptions, catch_up, run_task, task_journals
    from fleetable.study.run.oneoff import JobLimits

    if report or show:
        journals = task_journals(folder)
        if not show:
            waiting.work(catch_up(journals))
        say_jobs(journals, show, as_json)
        return
    options = TaskOptions(
        task=text,
        repo=repo,
        model=optional_model_from_flags(
            model, base_url, price, api_key_env=api_key_env, max_tokens=max_tokens, tool_mode=tool_mode
        ),
        checks=check or (),
        remote=remote,
        base=base,
        api=api,
        token_env=token_env,
        setup=setup,
        image=image,
        network=network,
        allow_large=allow_large,
        merge=merge,
        watch=watch,
        reply=reply,
        config=config,
        limits=JobLimits(usd=usd, tokens=tokens, turns=turns),
        folder=folder,
    )
    with named_by_flags(FLAGS):
        result = waiting.work(run_task(options), as_json)
    if as_json:
        output.say_json(result.as_json())
    else:
        pushed = in_words(result.pull_request) if result.pull_request else "Nothing was pushed."
        output.say("\n\n".join(filter(None, (result.answer, result.diffstat, pushed))))
    where = f" --dir {folder}" if folder else ""
    output.note(f"`fleetable task --show {result.job}{where}` prints the transcript.")
    raise typer.Exit(1 if result.problem else 0)
