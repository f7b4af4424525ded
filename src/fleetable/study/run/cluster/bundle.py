"""A study's files, for machines that share no disk with this one."""

import io
import tarfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fleetable.core.errors import InputError
from fleetable.core.folder import Folder, shipped_name
from fleetable.core.templates import is_template
from fleetable.study.spec.data.images import image_files
from fleetable.study.spec.data.sources import data_paths
from fleetable.study.spec.design import Design

MAX_BYTES = 500_000_000
_NOT_SHIPPED = {".fleetable", ".git", ".venv", "node_modules", "__pycache__", ".env"}


class StudyBundle(NamedTuple):
    """What the workers need: a study, or only a folder of code."""

    folder: Folder
    named: Callable[[], Iterable[str]]
    """The files that its settings name."""
    concurrency: int
    design: Design | None = None

    @classmethod
    def of(cls, design: Design) -> "StudyBundle":
        return cls(design.folder, partial(_named, design), design.settings.limits.concurrency, design)


def pack(bundle: StudyBundle) -> bytes:
    """Archive the folder, and the files outside it that it names. Items travel one by one, so the data set stays."""
    folder, buffer, size = bundle.folder, io.BytesIO(), 0
    tables = set(data_paths(bundle.design.settings.dataset, folder)) if bundle.design else set()

    def admit(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        nonlocal size
        if Path(entry.name).name in _NOT_SHIPPED or (entry.isfile() and folder.root / entry.name in tables):
            return None
        if (size := size + entry.size) > MAX_BYTES:
            raise InputError(
                f"its files are past the {MAX_BYTES:,} bytes that travel to a cluster. Move some away.", folder.root
            )
        return entry

    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path in sorted(folder.root.iterdir()):
            if path.name != "report":
                archive.add(path.resolve(), path.name, filter=admit)
        for name in filter(shipped_name, bundle.named()):
            source, place = folder.path(name).resolve(), f".fleetable/{shipped_name(name)}"
            archive.add(source, place, filter=admit)
            for helper in source.parent.glob("*.py") if source.suffix == ".py" else ():
                archive.add(helper.resolve(), f"{Path(place).parent}/{helper.name}", filter=admit)
    return buffer.getvalue()


def unpack(packed: bytes, root: Path) -> None:
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        archive.extractall(root, filter="tar")


def _named(design: Design) -> set[str]:
    names = {name for arm in design.arms.values() for name in arm.settings.files()}
    found = set(design.folder.digests(name for name in names if not is_template(name)))
    if templates := list(filter(is_template, names)):
        found.update(name for item in design.items for name in design.files_of(templates, item))
    for arm in design.arms.values():
        found.update(name for item in design.items for name in image_files(arm.settings.dataset, item.row))
    return found
