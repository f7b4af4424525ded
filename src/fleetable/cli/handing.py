"""Commands that hand work over."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleetable.cli import output, waiting
from fleetable.cli.options import (
    BaseUrl,
    Directory,
    Json,
    KeyVariable,
    MaxTokens,
    ModelName,
    PriceFlag,
    StudyPath,
    Tokens,
    ToolMode,
    Turns,
    Usd,
    model_from_flags,
    server_token,
    settings_from_flags,
)
from fleetable.cli.wording import as_flags, speaking_of_flags
from fleetable.core.errors import InputError
from fleetable.core.extras import require

if TYPE_CHECKING:
    from fleetable.models.settings import ModelSettings

app = typer.Typer()


Report = Annotated[bool, typer.Option("--report", help="Say how many pull requests were merged, and what each cost.")]
Show = Annotated[str | None, typer.Option(metavar="JOB", help="Print a job's transcript.")]


@app.command()
def slack(
    config: Annotated[Path, typer.Argument(metavar="[CONFIG]", help="coworker.yaml, or its folder.")] = Path(),
    port: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=65535, help="Take the Events API on 127.0.0.1, not Socket Mode."),
    ] = None,
    api_url: Annotated[
        str | None, typer.Option(metavar="URL", envvar="SLACK_API_URL", help="Slack's Web API, if it is elsewhere.")
    ] = None,
    manifest: Annotated[bool, typer.Option("--manifest", help="Print the app's manifest.")] = False,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="For --manifest: the public address of the Events API.")
    ] = None,
    report: Report = False,
    show: Show = None,
    as_json: Json = False,
) -> None:
    """Work in Slack: take a thread as a task, change code, research, and run arms."""
    from fleetable.servers.slack.config import Config, app_manifest

    if manifest:
        exists = config.is_file() or (config / "coworker.yaml").exists()
        return output.say_json(app_manifest(url, private=exists and Config(config).serves_private))
    settings = Config(config)
    if report or show:
        return _say_jobs([settings.folder(channel).state for channel in settings.channels_seen()], show, as_json)
    require("slack_bolt", "slack")
    from fleetable.servers.slack.app import serve

    return waiting.until_stopped(serve(settings, port, api_url, output.say))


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
        return _say_jobs(states, show, as_json)
    own = _model(model, base_url, price, api_key_env=api_key_env, max_tokens=max_tokens, tool_mode=tool_mode)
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


@app.command()
def mcp(
    study: StudyPath,
    port: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, max=65535, help="Serve HTTP on 127.0.0.1, not stdio. 0 picks a free one."),
    ] = None,
) -> None:
    """Let coding agents read a study, add arms and run them, as an MCP server."""
    require("mcp", "mcp")
    from fleetable.servers.mcp.server import study_server
    from fleetable.servers.proxy.http import serve_http

    server = study_server(study)
    if port is None:
        os.dup2(output.stdout().fileno(), 1)  # the SDK takes it from there, and keeps stray prints off it too
        return waiting.until_stopped(server.run_stdio_async())
    token, told = server_token()
    return waiting.until_stopped(serve_http(server, port, token, lambda at: output.say(f"Serving MCP at {at}\n{told}")))


@app.command()
def explore(
    study: StudyPath,
    arms: Annotated[
        int, typer.Option(metavar="N", min=1, max=200, help="How many to try in all, on this version.")
    ] = 6,
    agents: Annotated[
        int, typer.Option(metavar="N", min=1, max=16, help="How many propose at once, in each round.")
    ] = 2,
    usd: Usd = None,
    tokens: Tokens = None,
    model: ModelName = None,
    base_url: BaseUrl = None,
    api_key_env: KeyVariable = None,
    price: PriceFlag = None,
    max_tokens: MaxTokens = None,
    tool_mode: ToolMode = None,
    as_json: Json = False,
) -> None:
    """Let agents read the failures, propose arms and run them. The best is confirmed once on the holdout."""
    from fleetable.apps.explore import explore
    from fleetable.apps.explore.digest import as_markdown
    from fleetable.cli.progress import showing_progress

    chosen = _model(model, base_url, price, api_key_env=api_key_env, max_tokens=max_tokens, tool_mode=tool_mode)
    with showing_progress() as watch:
        found = waiting.work(explore.explore(study, explore.Search(arms, agents, chosen, tokens, usd, watch)), as_json)
    output.say_json(found) if as_json else output.say(as_markdown(found))
    output.note(f"Digest: {found['digest']}")


def _model(name: str | None, base_url: str | None, price: str | None, **more: Any) -> "ModelSettings | None":
    if not name and (base_url or price or any(more.values())):
        raise InputError("These flags describe a model, so they need --model.")
    return model_from_flags(name, base_url, price=price, **more) if name else None


def _repo(**named: Any) -> dict[str, Any]:
    from fleetable.apps.coworker.settings import Repo

    return settings_from_flags(Repo, lambda problem: as_flags(problem.replace("`url`", "--repo")), **named).plain()


def _say_jobs(states: list[Path], job: str | None, as_json: bool) -> None:
    from fleetable.apps.coworker import report
    from fleetable.core.messages import as_text

    if not job:
        found = report.report(report.stored_jobs(states))
        return output.say_json(found) if as_json else output.say(report.summary(found))
    agents = report.conversations(states, job)
    if as_json:
        return output.say_json({agent: [message.chat() for message in said] for agent, said in agents.items()})
    return output.say("\n\n".join(f"━━ {agent}\n\n{as_text(said)}" for agent, said in agents.items()))
