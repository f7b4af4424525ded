"""From the name of an Inspect task to its samples and the names of its scorers."""

import contextvars
import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import msgspec
from inspect_ai import Task
from inspect_ai._eval.context import init_model_context
from inspect_ai._eval.loader import load_task_spec
from inspect_ai._eval.run import ensure_unique_ids
from inspect_ai._util.registry import registry_find, registry_info, registry_log_name, registry_lookup, registry_params
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageBase, Model, ModelOutput
from inspect_ai.scorer._scorer import unique_scorer_name
from pydantic import BaseModel
from rich.text import Text

from fleetable.core.errors import FleetableError, InputError, suggest
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest, digest_path
from fleetable.core.items import Row
from fleetable.core.user_code import describe_with_place
from fleetable.fleets.benchmark import SAMPLE_COLUMN
from fleetable.fleets.inspect_tasks.hosting import Call, Roles, host, hosted_model

_UNSUPPORTED = {
    "sample_source": "makes its samples as it runs, but a study's items are fixed beforehand",
    "sentinel": "has a sentinel, which only Inspect can run",
    "cost_limit": "has a `cost_limit`, which needs Inspect's own prices",
}


@dataclass(frozen=True)
class LoadedTask:
    task: Task
    model: Model
    """The model under test, as the task's code knows it."""
    samples: dict[str, Sample]
    scorer_names: list[str]

    def rows(self) -> Iterator[Row]:
        return map(_row, self.samples.values())


def load_task(spec: str, file: str, args: dict[str, Any], folder: Folder) -> LoadedTask:
    if file:
        spec = str(folder.path(file)) + spec.removeprefix(file)
    try:
        with _seeded():
            return contextvars.copy_context().run(_load, spec, bool(file), args)
    except FleetableError:
        raise
    except Exception as error:
        problem = " ".join(Text.from_markup(str(error)).plain.split()) if _is_inspects_advice(error) else ""
        raise InputError(f"the Inspect task can't be loaded: {problem or describe_with_place(error)}", spec) from None


def _is_inspects_advice(error: Exception) -> bool:
    return type(error).__name__ == "PrerequisiteError"


def _load(spec: str, is_file: bool, args: dict[str, Any]) -> LoadedTask:
    host(_refuse_call)
    model = hosted_model()
    init_model_context(model, Roles({"": model}))  # Inspect would replace an empty dictionary with a plain one.
    if not is_file and registry_lookup("task", spec) is None:
        known = [registry_info(task).name for task in registry_find(lambda info: info.type == "task")]
        raise InputError(f"`task.inspect`: there is no task `{spec}`. {suggest(spec, known)}")
    tasks = load_task_spec(spec, args)
    if len(tasks) != 1:
        found = ", ".join(task.name for task in tasks) or "none"
        raise InputError(f"name one of this file's tasks ({found}), as in `{Path(spec).name}@name`.", spec)
    (task,) = tasks
    _check(task, args, spec)
    for number, sample in enumerate(task.dataset, 1):
        if sample.id is None:
            sample.id = number
    ensure_unique_ids(task.dataset)
    names: list[str] = []
    for scorer in task.scorer or []:
        names.append(unique_scorer_name(scorer, names))
    return LoadedTask(task, model, {str(sample.id): sample for sample in task.dataset}, names)


async def _refuse_call(call: Call) -> ModelOutput:
    raise InputError("The Inspect task calls a model while it loads, where no trial can record the call.")


@contextmanager
def _seeded() -> Iterator[None]:
    """Many tasks shuffle their samples or options with no seed. A study must get the same items every time."""
    before, seed = random.getstate(), random.Random.seed

    def seed_with_default(generator: random.Random, a: Any = None, version: int = 2) -> None:
        seed(generator, 0 if a is None else a, version)

    random.seed(0)
    try:
        with patch.object(random.Random, "seed", seed_with_default):
            yield
    finally:
        random.setstate(before)


def _check(task: Task, args: dict[str, Any], spec: str) -> None:
    # Inspect only warns of these, and an arm with a misspelt argument would equal the control.
    if unused := sorted(args.keys() - registry_params(task).keys()):
        parameters = registry_info(task).metadata.get("params", [])
        if "kwargs" not in parameters:
            raise InputError(f"`task.args`: the task takes no `{unused[0]}`. {suggest(unused[0], parameters)}", spec)
    for attribute, problem in _UNSUPPORTED.items():
        if getattr(task, attribute) is not None:
            raise InputError(f"this task {problem}. Run it with Inspect, and use `fleetable import`.", spec)
    if any(registry_log_name(policy.approver) == "human" for policy in task.approval or []):
        raise InputError("this task asks a person to approve its tool calls, which a run can't wait for.", spec)


def _row(sample: Sample) -> Row:
    text = sample.input if isinstance(sample.input, str) else "".join(message.text for message in sample.input[-1:])
    metadata = {key: value for key, value in (sample.metadata or {}).items() if type(value) in (str, int, float, bool)}
    row = Row(id=str(sample.id), input=text.strip() or "(no text)", target=sample.target, metadata=metadata)
    if sample.choices:
        row["choices"] = sample.choices
    files = {name: _contents(source) for name, source in (sample.files or {}).items()}
    whole = [sample.input, sample.target, sample.choices, sample.metadata, files, _contents(sample.setup or "")]
    row[SAMPLE_COLUMN] = digest(msgspec.to_builtins(whole, enc_hook=_as_data, str_keys=True, order="deterministic"))
    return row


def _contents(text_or_path: str) -> str:
    """A file counts by what it holds, since its path differs from machine to machine."""
    return (
        digest_path(Path(text_or_path))
        if os.path.isabs(text_or_path) and os.path.exists(text_or_path)
        else text_or_path
    )


def _as_data(value: Any) -> Any:
    if isinstance(value, ChatMessageBase):
        return value.model_dump(exclude={"id"}, exclude_none=True)  # The id is random.
    if isinstance(value, BaseModel):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else type(value).__name__
