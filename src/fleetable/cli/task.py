"""`fleetable task` hands one change of a repository to the coworker."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleetable.cli.shared import output, waiting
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
    settings_from_flags,
)
from fleetable.cli.shared.wording import as_flags, speaking_of_flags

if TYPE_CHECKING:
    pass

app = typer.Typer()


@app.command()
def task(
    text: Annotated[str, typer.Argument(metavar="TASK")] = "",
    repo: Annotated[str, typer.Option(metavar="PATH", help="A repository's folder or URL.")] = ".",
    model: ModelName = None,
    check: Annotated[
        list[str] | None, typer.Option("--check", "--test", metavar="COMMAND", help="Must pass before a push.")
    ] = None,
    remote: Annotated[str | None, typer.Option(metavar="NAME", help="Work on this remote of the folder's.")] = None,
    base: Annotated[str | None, typer.Option(metavar="BRANCH", help="By default the repository's HEAD.")] = None,
    api: Annotated[str | None, typer.Option(metavar="URL", help="The forge's REST API, if it is not GitHub.")] = None,
    token_env: Annotated[
        str | None, typer.Option(metavar="NAME", help="The variable that holds the repository's token.")
    ] = None,
    merge: Annotated[
        bool, typer.Option("--merge", help="Merge once the forge's checks pass. Implies --watch.")
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Answer reviews and checks until it is merged.")] = False,
    reply: Annotated[str | None, typer.Option(metavar="TEXT", help="Say more about a task that has run.")] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A channel's keys, such as `sandbox` and `policy`.")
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
    from fleetable.apps.coworker import task
    from fleetable.apps.coworker.report import in_words

    if report or show:
        states = [home / ".fleetable" for home in ([folder] if folder else task.homes())]
        if not show:
            waiting.work(task.catch_up(states))
        return say_jobs(states, show, as_json)
    own = optional_model_from_flags(
        model, base_url, price, api_key_env=api_key_env, max_tokens=max_tokens, tool_mode=tool_mode
    )
    url = waiting.work(task.locate(repo, remote))
    named = _repo(url=url, checks=check, base=base, api=api, token_env=token_env)
    settings = task.settings_for(config, own, named, {"usd": usd, "tokens": tokens, "turns": turns}, merge=merge)
    home, root = folder or task.home_of(text, settings), config.parent if config else Path()
    job = task.run_task(home, root, text, settings, reply=reply, watch=watch or merge)
    found = waiting.work(speaking_of_flags(job, home), as_json)
    if as_json:
        output.say_json(found)
    else:
        pull = found["pull_request"]
        output.say(f"{found['answer']}\n\n{in_words(pull) if pull else 'Nothing was pushed.'}")
    output.note(f"`fleetable task --show {found['job']}{f' --dir {folder}' * bool(folder)}` prints the transcript.")
    raise typer.Exit(1 if found["problem"] else 0)


def _repo(**named: Any) -> dict[str, Any]:
    from fleetable.apps.coworker.settings import Repo

    return settings_from_flags(Repo, lambda problem: as_flags(problem.replace("`url`", "--repo")), **named).plain()
