"""Where rows come from: a table, the Hugging Face hub, a folder of Harbor tasks, or a count of seeds."""

import os
import re
import tomllib
from pathlib import Path

import msgspec

from fleetable.core.errors import InputError, describe
from fleetable.core.extras import require
from fleetable.core.files import read_text
from fleetable.core.folder import MAX_TEXT, Folder
from fleetable.core.items import Row
from fleetable.core.tables import Rows, read_joined, read_table
from fleetable.study.spec.data.settings import HUB, DatasetSettings

_CANARY_LINES = re.compile(r"\A((<!--|#).*canary.*\n)+", re.IGNORECASE)
"""Benchmarks start a task with these, to find it in training data. They are no part of the task."""


def read_rows(dataset: DatasetSettings, folder: Folder) -> Rows:
    if dataset.seeds:
        seeds = range(dataset.seed, dataset.seed + dataset.seeds)
        return ((number, Row(id=f"seed-{seed}", seed=seed)) for number, seed in enumerate(seeds, 1))
    if dataset.path.startswith(HUB):
        return _hub(dataset)
    path = folder.path(dataset.path)
    if dataset.format == "harbor" or path.is_dir():
        return _harbor(path, dataset.path)
    options = {"format": dataset.format, "encoding": dataset.encoding}
    if dataset.join and dataset.id:
        return read_joined(path, folder.path(dataset.join), dataset.id, **options)
    return read_table(path, dataset.columns(), **options)


def _hub(dataset: DatasetSettings) -> Rows:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    datasets = require("datasets", "hf")
    try:
        splits = datasets.load_dataset(
            dataset.path.removeprefix(HUB), dataset.config, split=dataset.split, revision=dataset.revision
        )
    except Exception as error:
        remedy = "Check `config`, `split` and `revision`, the network and HF_TOKEN."
        raise InputError(
            f"this data set can't be loaded: {' '.join(describe(error).split())} {remedy}", dataset.path
        ) from None
    if dataset.split is None and len(splits) > 1:
        raise InputError(
            f"this data set has several splits. Set `dataset.split` to one of: {', '.join(splits)}.", dataset.path
        )
    table = splits if dataset.split else next(iter(splits.values()))
    for column, feature in table.features.items():  # An image stays the bytes of its file.
        if isinstance(feature, datasets.Image):
            table = table.cast_column(column, datasets.Image(decode=False))
        elif isinstance(getattr(feature, "feature", None), datasets.Image):
            table = table.cast_column(column, datasets.List(datasets.Image(decode=False)))
    for number, row in enumerate(table, 1):
        try:
            yield number, Row(msgspec.to_builtins(row))
        except TypeError as error:
            raise InputError(
                f"this row holds a value that is not text or a number ({error}).", dataset.path, number
            ) from None


def _harbor(root: Path, name: str) -> Rows:
    """Each task is a row. Its `image` and `tests` are for the templates of the sandbox and the scorer."""
    tasks = sorted(path.parent for path in root.rglob("task.toml"))
    if not tasks:
        raise InputError("this folder has no Harbor tasks (folders with task.toml). For a table, name its file.", root)
    for number, task in enumerate(tasks, 1):
        yield number, _harbor_task(task, root, name)


def _harbor_task(task: Path, root: Path, root_name: str) -> Row:
    try:
        config = tomllib.loads(read_text(task / "task.toml", MAX_TEXT))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"this is broken TOML: {error}.", task / "task.toml") from None
    if compose := list(task.glob("environment/*compose.y*ml")):
        raise InputError("tasks with several containers are not supported. Move this task away.", compose[0])
    place = os.path.join(".", root_name, task.relative_to(root)).replace("/./", "/").removesuffix("/.")
    instruction = _CANARY_LINES.sub("", read_text(task / "instruction.md", MAX_TEXT))
    metadata = msgspec.to_builtins(config.get("metadata", {}))
    return Row(
        {key: metadata[key] for key in ("category", "difficulty", "tags") if key in metadata},
        id=task.relative_to(root).as_posix() if task != root else task.name,
        instruction=instruction.strip(),
        image=config.get("environment", {}).get("docker_image") or f"{place}/environment",
        environment=f"{place}/environment",
        tests=f"{place}/tests",
    )
