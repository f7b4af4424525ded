"""`research` answers a question with a lead and its workers, in a report with checked citations."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleetable.core.errors import InputError
from fleetable.core.files import write_whole
from fleetable.core.folder import Folder
from fleetable.core.prompts import LATEST, prompt, using_prompts
from fleetable.core.setting_names import setting_name
from fleetable.models.settings import ModelSettings
from fleetable.study.io.export import ExportRow
from fleetable.study.run.oneoff import JobLimits, default_folder, run_once, without_none
from fleetable.study.run.runner import Progress
from fleetable.study.spec.design import frozen_prompt_version


@dataclass(frozen=True, kw_only=True)
class ResearchOptions:
    """A question needs at least one source: `corpus`, `mcp`, `searxng` or `brave`."""

    question: str
    model: ModelSettings
    corpus: Path | None = None
    mcp: Sequence[str] = ()
    """Each MCP server is given by its URL or its command line."""
    searxng: str | None = None
    brave: bool = False
    allow: Sequence[str] = ()
    """The web tools may also fetch from these private networks."""
    worker_model: str | None = None
    """The workers use the model of this name. If it is of the lead's vendor, it shares the lead's server and key."""
    max_workers: int | None = None
    limits: JobLimits = JobLimits()
    folder: Path | None = None
    """The journal and the report go here. By default the folder is named after the question and the options."""


@dataclass(frozen=True)
class ResearchResult:
    report: str
    """The report is Markdown, and is also in `folder` as report.md."""
    outcome: str
    folder: Path
    trial: ExportRow

    @property
    def finished(self) -> bool:
        """Whether the lead ended its report itself, before any limit cut it short."""
        return self.outcome == "completed"

    def as_json(self) -> dict[str, Any]:
        return {**self.trial, "report": self.report, "study": str(self.folder)}


async def research(options: ResearchOptions, watch: Callable[[Progress], None] | None = None) -> ResearchResult:
    """Answer the question. A second call with the same options goes on from the journal, and repeats no model call."""
    folder = options.folder or _default_folder(options)
    settings = _study_settings(options, frozen_prompt_version(Folder(folder)))
    trial = await run_once(folder, options.question, settings, watch)
    write_whole(folder / "report.md", trial["output"] + "\n")
    return ResearchResult(trial["output"], trial["outcome"], folder, trial)


def _default_folder(options: ResearchOptions) -> Path:
    """The system prompt is part of the folder's name, so work under an earlier prompt version is looked for first."""
    versions = range(1, LATEST + 1)
    folders = [default_folder("research", options.question, _study_settings(options, one)) for one in versions]
    return next((folder for folder in folders if folder.exists()), folders[-1])


def _study_settings(options: ResearchOptions, prompts: int) -> dict[str, Any]:
    with using_prompts(prompts):
        system = prompt("fleets/research")
    fleet = without_none(worker_model=_worker_model(options), max_workers=options.max_workers)
    settings = {
        "model": options.model.plain(),
        "system": system,
        "tools": _tools(options),
        "context": "cliff",
        "fleet": {"kind": "lead", "cite": True} | fleet,
        "limits": options.limits.as_settings(),
    }
    if options.corpus:
        settings["corpus"] = str(options.corpus.resolve())
    return settings


def _worker_model(options: ResearchOptions) -> dict[str, Any] | None:
    if not options.worker_model:
        return None
    lead = options.model.plain()
    worker = {"name": options.worker_model}
    if options.worker_model.partition("/")[0] == options.model.vendor:  # another vendor must not get this key
        worker |= {key: lead[key] for key in ("base_url", "api_key_env", "max_tokens", "tool_mode") if key in lead}
    return worker


def _tools(options: ResearchOptions) -> list[Any]:
    tools: list[Any] = []
    if options.corpus:
        if not options.corpus.exists():
            raise InputError("no such file or folder.", options.corpus)
        tools += ["search", "read_doc"]
    tools += [{"mcp": _mcp_server(server)} for server in options.mcp]
    if web := _web_settings(options):
        tools.append({"web": web})
    if not tools:
        corpus, mcp, searxng, brave = map(setting_name, ("corpus", "mcp", "searxng", "brave"))
        raise InputError(f"Name a source: {corpus}, {mcp}, {searxng} or {brave}.")
    return tools


def _web_settings(options: ResearchOptions) -> dict[str, Any]:
    if options.searxng and options.brave:
        raise InputError(f"Give either {setting_name('searxng')} or {setting_name('brave')}.")
    web: dict[str, Any] = {}
    if options.searxng:
        web = {"search": "searxng", "url": options.searxng}
    elif options.brave:
        web = {"search": "brave"}
    if options.allow:
        web["allow"] = list(options.allow)
    return web


def _mcp_server(server: str) -> dict[str, Any]:
    if server.startswith(("http://", "https://")):
        return {"url": server}
    try:
        words = shlex.split(server)
    except ValueError as error:
        raise InputError(f"{setting_name('mcp')}: the command can't be read ({error}).") from None
    # The command runs in the job's folder, so the files that it names need their full paths.
    return {"command": [str(Path(word).absolute()) if Path(word).is_file() else word for word in words]}
