"""The files that go into a bundle: those that the study names, and no others, since any other could hold a secret."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from fleetable.core.errors import InputError
from fleetable.core.folder import Folder, shipped_name
from fleetable.core.hashing import is_litter
from fleetable.core.templates import is_template
from fleetable.study.io.bundle.layout import fault_in_name
from fleetable.study.spec import lock
from fleetable.study.spec.arms import Arm, arm_files
from fleetable.study.spec.data.images import image_files
from fleetable.study.spec.data.settings import HUB, DatasetSettings
from fleetable.study.spec.design import Design

_IF_PRESENT = ("tools.lock", "labels.jsonl", "label-samples.json", "created.json")


def settings_files(design: Design) -> dict[str, Path]:
    """study.yaml and the arms' files, by their places in the bundle."""
    arms = filter(None, arm_files(design.folder.root).values())
    return {"study.yaml": design.file.path} | {f"arms/{path.name}": path for path in arms}


def named_files(design: Design, include: Sequence[str]) -> dict[str, Path]:
    """Each file and folder that the study names, or that a pattern of `include` matches, by its place in the bundle."""
    folder = design.folder
    names = {*lock.current(design).files, *(name for name in _IF_PRESENT if (folder.root / name).is_file())}
    for arm in design.arms.values():
        names.update(_of_an_arm(design, arm))
    for dataset in datasets_of(design):
        for name in filter(None, (dataset.path, dataset.join)):
            if not name.startswith(HUB):
                names.update([name] if _exists(name, folder) else _matching(name, folder))
    for pattern in design.settings.file_patterns:
        if not _exists(pattern, folder) or shipped_name(pattern):
            _matching(pattern, folder)
    for pattern in include:
        names.update(_matching(pattern, folder))
    found = dict(entry for name in sorted(names) for entry in _entries(name, folder))
    for place, path in found.items():
        if fault := fault_in_name(place):
            raise InputError(f"a bundle can't hold this, since {fault}. Keep it out of what the study names.", path)
    return found


def datasets_of(design: Design) -> list[DatasetSettings]:
    """The settings that read the study's tables: that of its items, and that of its few-shot examples."""
    dataset = design.settings.dataset
    if dataset.seeds or design.settings.task:
        return []
    return [dataset, dataset.of_examples()] if dataset.examples else [dataset]


def _of_an_arm(design: Design, arm: Arm) -> Iterator[str]:
    names = list(arm.settings.files())
    yield from design.folder.digests(name for name in names if not is_template(name))
    if arm.settings.task:
        yield from arm.settings.task.sample_files()
    for item in design.all_items:
        yield from design.files_of(arm.item_files, item)
        for row in (item.row, *(example.row for example in item.examples)):
            yield from image_files(arm.settings.dataset, row)


def _exists(name: str, folder: Folder) -> bool:
    try:
        return folder.path(name).exists()
    except InputError:
        return False


def _matching(pattern: str, folder: Folder) -> list[str]:
    if shipped_name(pattern):
        problem = f"`{pattern}` reaches outside the study's folder, where a bundle can't match a pattern."
        raise InputError(f"{problem} Move those files inside.", folder.root)
    if not (names := glob.glob(pattern, root_dir=folder.root, recursive=True)):
        raise InputError(f"`{pattern}` matches no file. Patterns start from the study's folder.", folder.root)
    return names


def _entries(name: str, folder: Folder) -> Iterator[tuple[str, Path]]:
    """A file with the Python files that it imports, or a folder with all that is in it."""
    path = folder.path(name)
    copy = shipped_name(name)
    place = PurePosixPath(f".fleetable/{copy}" if copy else os.path.normpath(name))
    yield str(place), path
    if path.is_dir():
        for inner in sorted(path.rglob("*")):
            if is_litter(inner.relative_to(path)):
                continue
            if inner.is_symlink() or not (inner.is_file() or inner.is_dir()):
                raise InputError("a bundle holds only plain files and folders. Replace this with a copy.", inner)
            yield str(place / inner.relative_to(path)), inner
    elif path.suffix == ".py":
        for helper in folder.code.reached(path):
            yield str(place.parent / helper.relative_to(path.parent)), helper
