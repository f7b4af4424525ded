"""Finds files that changed since a commit and that the study's code uses, but that a comparison with it would miss.

Either both sides get today's file, as they do of a package that is installed, or no trial's identity covers the file.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from fleetable.core.errors import shorten
from fleetable.core.folder import Folder
from fleetable.core.templates import is_template
from fleetable.core.user_code import is_users
from fleetable.study.analysis.records import Threat
from fleetable.study.spec import lock_file
from fleetable.study.spec.arms import CONTROL
from fleetable.study.spec.data.images import image_files
from fleetable.study.spec.data.sources import data_paths
from fleetable.study.spec.design import Design
from fleetable.study.spec.earlier.commits import Commit, FolderAtCommit
from fleetable.study.spec.reading import reading
from fleetable.study.spec.unfrozen import unfrozen_reads


def unnamed_changes(design: Design, commit: Commit) -> list[Path]:
    """The changed files that are no part of today's study."""
    root = design.folder.root
    own = [design.file.path, root / "arms", root / "report", root / lock_file.NAME]
    named = {path.resolve() for path in (*own, *data_paths(design.settings.dataset, design.folder), *_named(design))}
    named.update(path.resolve() for path in _of_items(design))
    return [path for path in commit.changed if named.isdisjoint([path, *path.parents])]


def changes_to_items(design: Design, commit: Commit) -> list[Path]:
    """The changed files that belong to single items, such as a task's workspace or its hidden tests."""
    named = {path.resolve() for path in _of_items(design)}
    return [path for path in commit.changed if not named.isdisjoint([path, *path.parents])]


def unseen_change(design: Design, commit: Commit, earlier: FolderAtCommit) -> Threat | None:
    changed, unnamed = set(commit.changed), set(unnamed_changes(design, commit))
    with reading(design) as connection:
        recorded = unfrozen_reads(connection, design.arms.values())
    read = {Path(os.path.normpath(design.folder.root.resolve() / name)) for name in recorded} | _read(design.folder)
    found = (read & unnamed) | (_read(earlier, design.folder.root) & changed)
    for path, is_own in _imported(commit.repository, earlier.tree):
        if path in (unnamed if is_own else changed):
            found.add(path)
    if not found:
        return None
    names = shorten(", ".join(sorted(str(path.relative_to(commit.repository)) for path in found)), 400)
    return Threat(
        code="unseen_change",
        text=f"The study's code uses {names}, which changed, in a way that would give both sides the same version.",
        remedy="Name code by its path, as in `fleet: ../src/agent.py:run`, and not as an installed package. "
        "Open other files by a path from `__file__`, and list them under `files:`.",
    )


def _named(design: Design) -> Iterator[Path]:
    folder, names = design.folder, design.arms[CONTROL].settings.files()
    for path in map(folder.path, folder.digests(name for name in names if not is_template(name))):
        yield from folder.code.reached(path) if path.suffix == ".py" else [path]


def _of_items(design: Design) -> set[Path]:
    def find() -> set[Path]:
        settings = design.arms[CONTROL].settings
        templates, names = list(filter(is_template, settings.files())), set()
        for item in design.all_items:
            names.update(design.files_of(templates, item), image_files(settings.dataset, item.row))
        return set(map(design.folder.path, names))

    return design.folder.once("files of items", find)


def _read(folder: Folder, root: Path | None = None) -> set[Path]:
    opened = folder.code.opened.files
    names = {name for name, _ in opened} - {name for name, digest in opened if digest is None}
    return {Path(os.path.normpath((root or folder.root).resolve() / name)) for name in names}


def _imported(repository: Path, tree: Path) -> Iterator[tuple[Path, bool]]:
    """The work tree's file for each imported module, and whether each side of the study has its own copy of it."""
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")  # a lazy module would import what is asked of it
        if isinstance(file, str) and name.partition(".")[0] not in ("fleetable", "__main__"):
            path = Path(file).resolve()
            is_earlier = path.is_relative_to(tree)
            if not (is_earlier and is_users(module)):
                yield repository / path.relative_to(tree) if is_earlier else path, is_users(module)
