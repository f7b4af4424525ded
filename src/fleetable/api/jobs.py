"""The commands that work without a study, as Python functions. Each returns what its command's `--json` prints."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from fleetable.api import arguments
from fleetable.api.progress import showing_progress
from fleetable.core.errors import InputError
from fleetable.core.plugin import with_options
from fleetable.core.settings import key_at_fault, validated
from fleetable.core.tasks import run_blocking
from fleetable.journal.budget import Budget
from fleetable.models.settings import ModelSettings
from fleetable.study.run.oneoff import JobLimits

T = TypeVar("T")
Section = Mapping[str, Any]


def research(question: str, *, model: str | Section, limits: Section | None = None, **options: Any) -> dict[str, Any]:
    """Answer a question in a Markdown report with checked citations, as `fleetable research` does.

    Args:
        model: A model's name, or a `model` section as in study.yaml.
        limits: Any of `usd`, `tokens`, `trial_tokens` and `turns`.
        options: At least one source (`corpus`, `mcp`, `searxng` or `brave`), and the command's other flags.
    """
    from fleetable.apps.research.research import ResearchOptions, research

    chosen = _built(
        ResearchOptions, {"question": question, "model": _model(model), "limits": _limits(JobLimits, limits)} | options
    )
    with showing_progress() as watch:
        return run_blocking(research(chosen, watch)).as_json()


def swarm(
    goal: str, *, check: str, model: str | Section, limits: Section | None = None, **options: Any
) -> dict[str, Any]:
    """Build software with workers who share one branch, as `fleetable swarm` does.

    Args:
        check: Only a change that passes this command lands.
        model: A model's name, or a `model` section as in study.yaml.
        limits: Any of `usd`, `tokens`, `trial_tokens` and `turns`.
        options: The command's other flags, such as `repo` and `agents`.
    """
    from fleetable.apps.swarm.swarm import SwarmOptions, swarm

    given = {"goal": goal, "check": check, "model": _model(model), "limits": _limits(JobLimits, limits)}
    with showing_progress() as watch:
        return run_blocking(swarm(_built(SwarmOptions, given | options), watch)).as_json()


def task(
    task: str,
    *,
    repo: str | Path = ".",
    check: str | Sequence[str] = (),
    model: str | Section | None = None,
    limits: Section | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Change a repository in a sandbox, and push a branch or open a pull request, as `fleetable task` does.

    Args:
        repo: The repository's folder or URL.
        check: Nothing is pushed until this command passes, or each of these.
        model: A model's name, or a `model` section as in study.yaml. The file that `config` names may give it instead.
        limits: Any of `usd`, `tokens` and `turns`.
        options: The command's other flags, such as `base` and `reply`.
    """
    from fleetable.apps.coworker.task import TaskOptions, run_task

    arguments.check("repo", repo, str | os.PathLike, "a path or a URL")
    given = {
        "task": task,
        "repo": os.fspath(repo),
        "checks": [check] if isinstance(check, str) else check,
        "model": _model(model) if model else None,
        "limits": _limits(JobLimits, limits),
    }
    return run_blocking(run_task(_built(TaskOptions, given | options))).as_json()


def scan(
    *paths: str | Path, model: str | Section | None = None, limits: Section | None = None, **options: Any
) -> dict[str, Any]:
    """Find how agents failed, in a study's trials or in other tools' logs, as `fleetable scan` does.

    Args:
        paths: A study, or logs and folders of logs.
        model: The judges' model, as a name or a `model` section. Without one, only code looks.
        limits: `usd` or `tokens`, in place of the study's own caps.
        options: Any of `detectors`, `arms`, `rubric`, `all_failed`, `labels` and `encoding`.
    """
    from fleetable.apps.scan.choose import ScanJudge
    from fleetable.apps.scan.scan import ScanOptions, scan

    given = {
        "paths": [arguments.path("paths", path) for path in paths],
        "judge": ScanJudge(model=_model(model)) if model else None,
        **asdict(_limits(Budget, limits)),
    }
    return run_blocking(scan(_built(ScanOptions, given | options))).as_json()


def _model(model: str | Section) -> ModelSettings:
    arguments.check("model", model, str | Mapping, "a model's name, or a dictionary of its settings")
    return validated(ModelSettings, {"name": model} if isinstance(model, str) else dict(model))


def _limits(kind: type[T], limits: Section | None) -> T:
    """They are built apart from the other options, since only then is a misspelt cap refused and not dropped."""
    arguments.check("limits", limits, Mapping | None, 'a dictionary, such as {"usd": 5}')
    return _built(kind, limits or {}, "limits")


def _built(kind: type[T], values: Section, section: str = "") -> T:
    try:
        return with_options(kind, values)
    except ValueError as error:
        raise InputError(f"`{key_at_fault(section, error).lstrip('.')}`: {error}") from None
