"""Where rows come from: a table, the Hugging Face hub, a folder of Harbor tasks, or a count of seeds."""

import glob
import logging
import os
import re
import tomllib
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

import msgspec

from fleetable.core.errors import InputError, describe
from fleetable.core.extras import require
from fleetable.core.files import read_text
from fleetable.core.folder import MAX_TEXT, Folder
from fleetable.core.hashing import digest
from fleetable.core.items import Row, cell_text, fold
from fleetable.core.tables import FORMATS, Join, Rows, format_of, read_table
from fleetable.core.tables.compression import unpacked_name
from fleetable.sandbox.harbor.config import CannotRun
from fleetable.sandbox.harbor.task import read_instruction, task_folders
from fleetable.study.spec.data.settings import HUB, DatasetSettings

log = logging.getLogger(__name__)

FILE = "file"

_WILDCARD = re.compile(r"[*?[]")


def read_rows(dataset: DatasetSettings, folder: Folder) -> Iterator[tuple[str, int, Row]]:
    """Each row, with the name of its source and its line there."""
    join = None
    if dataset.join and dataset.id:
        format = dataset.format if Path(dataset.join).suffix == Path(dataset.path).suffix else None
        join = Join(folder.path(dataset.join), dataset.id, format=format, encoding=dataset.encoding)
    for source, rows in _sources(dataset, folder):
        for line, row in rows:
            yield source, line, join.extended(row, source, line) if join else row


def data_paths(dataset: DatasetSettings, folder: Folder) -> list[Path]:
    """The files and folders that hold the data set, and so its targets."""
    names = [name for name in (dataset.path, dataset.join) if name and not name.startswith(HUB)]
    return [path for name in names for path in _matches(name, folder) or [folder.root / name]]


def hub_copy_name(dataset: DatasetSettings) -> str:
    """Where a study from a bundle keeps the rows of a data set on the hub, relative to its state."""
    return f"shipped/{digest(dataset.path, dataset.config, dataset.split, dataset.revision)}.jsonl"


def _sources(dataset: DatasetSettings, folder: Folder) -> Iterator[tuple[str, Rows]]:
    if dataset.seeds:
        seeds = range(dataset.seed, dataset.seed + dataset.seeds)
        yield dataset.path, ((number, Row(id=f"seed-{seed}", seed=seed)) for number, seed in enumerate(seeds, 1))
    elif dataset.path.startswith(HUB):
        copy = folder.state / hub_copy_name(dataset)
        yield dataset.path, read_table(copy, ()) if copy.exists() else _hub(dataset)
    elif _is_glob(dataset.path, folder):
        yield from _several(dataset, _matches(dataset.path, folder), folder.root / _before_wildcards(dataset.path))
    else:
        path = folder.path(dataset.path)
        if dataset.format == "harbor" or (path.is_dir() and any(path.rglob("task.toml"))):
            yield str(path), _harbor(path, dataset.path)
        elif path.is_dir():
            yield from _several(dataset, _tables_in(path, folder), path)
        else:
            yield str(path), _table(dataset, path, dataset.columns())


def _table(dataset: DatasetSettings, path: Path, columns: list[str]) -> Rows:
    return read_table(
        path,
        [dataset.id] if dataset.join and dataset.id else columns,
        format=dataset.format,
        encoding=dataset.encoding,
        part=dataset.sheet if (dataset.format or format_of(path)) == "workbook" else dataset.rows,
        header=dataset.header,
    )


def _several(dataset: DatasetSettings, paths: list[Path], root: Path) -> Iterator[tuple[str, Rows]]:
    """The rows of several tables. Each gains the column `file`, its file's name from `root` on, without the type."""
    if not paths:
        remedy = f"Name a table ({', '.join(FORMATS)}), a folder of tables, or one of Harbor tasks with task.toml."
        raise InputError(f"there are no tables here (paths start from the study). {remedy}", dataset.path)
    columns = [column for column in dataset.columns() if fold(column) != FILE]
    for path in paths:
        name = Path(os.path.relpath(unpacked_name(path), root)).with_suffix("").as_posix()
        yield str(path), _with_file(_table(dataset, path, columns), name)


def _with_file(rows: Rows, name: str) -> Rows:
    for line, row in rows:
        if row.get(FILE, ...) is ... and any(map(cell_text, row.values())):
            row[FILE] = name
        yield line, row


def _is_glob(name: str, folder: Folder) -> bool:
    return bool(_WILDCARD.search(name)) and not (folder.root / name).exists()


def _before_wildcards(pattern: str) -> Path:
    return Path(*takewhile(lambda part: not _WILDCARD.search(part), Path(pattern).expanduser().parts))


def _matches(pattern: str, folder: Folder) -> list[Path]:
    if not _is_glob(pattern, folder):
        return []
    names = glob.glob(os.path.expanduser(pattern), root_dir=folder.root, recursive=True)
    return sorted(path for name in names if (path := folder.root / name).is_file() and not _is_litter(path.name))


def _tables_in(root: Path, folder: Folder) -> list[Path]:
    if folder.root.resolve().is_relative_to(root.resolve()):
        raise InputError("this folder holds the study itself. Name a subfolder, or a pattern such as *.csv.", root)
    tables = (path for path in root.rglob("*") if format_of(path) and path.is_file())
    return sorted(path for path in tables if not any(map(_is_litter, path.relative_to(root).parts)))


def _is_litter(name: str) -> bool:
    """Whether this is hidden, or left behind by Excel or by a Mac's archives."""
    return name.startswith((".", "~$")) or name == "__MACOSX"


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
    for number, row in enumerate(with_images_as_bytes(table), 1):
        try:
            yield number, Row(msgspec.to_builtins(row))
        except TypeError as error:
            raise InputError(
                f"this row holds a value that is not text or a number ({error}).", dataset.path, number
            ) from None


def with_images_as_bytes(table: Any) -> Any:
    """A Hugging Face data set in which each image stays the bytes of its file."""
    datasets = require("datasets", "hf")
    for column, feature in table.features.items():
        if isinstance(feature, datasets.Image):
            table = table.cast_column(column, datasets.Image(decode=False))
        elif isinstance(getattr(feature, "feature", None), datasets.Image):
            table = table.cast_column(column, datasets.List(datasets.Image(decode=False)))
    return table


def _harbor(root: Path, name: str) -> Rows:
    """Each task is a row. Its `image` and `tests` are for the templates of the sandbox and the scorer."""
    log.warning("As a plain data set, Harbor's tasks lose their task.toml. `task: {harbor: %s}` follows it.", name)
    for number, (id, task) in enumerate(task_folders(root).items(), 1):
        try:
            yield number, _harbor_task(id, task, root, name)
        except CannotRun as reason:
            log.warning("The task %s is set aside: %s.", id, reason)


def _harbor_task(id: str, task: Path, root: Path, root_name: str) -> Row:
    try:
        config = tomllib.loads(read_text(task / "task.toml", MAX_TEXT))
    except tomllib.TOMLDecodeError as error:
        raise CannotRun(f"its task.toml can't be read: {error}") from None
    verifier = config.get("verifier", {})
    has_separate_verifier = verifier.get("environment_mode") == "separate" or "environment" in verifier
    if config.get("steps") or has_separate_verifier or any(task.glob("environment/*compose.y*ml")):
        raise CannotRun("it has several steps or containers, or a separate verifier, and so needs `task.harbor`")
    place = os.path.join(".", root_name, task.relative_to(root)).replace("/./", "/").removesuffix("/.")
    metadata = msgspec.to_builtins(config.get("metadata", {}))
    return Row(
        {key: metadata[key] for key in ("category", "difficulty", "tags") if key in metadata},
        id=id,
        instruction=read_instruction(task),
        image=config.get("environment", {}).get("docker_image") or f"{place}/environment",
        environment=f"{place}/environment",
        tests=f"{place}/tests",
    )
