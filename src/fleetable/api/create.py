"""Turns the arguments of `Study.create` into an ordinary study folder."""

import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fleetable.api import arguments
from fleetable.api.definitions import CannotSave
from fleetable.api.items import as_lines
from fleetable.api.saved_code import save_code
from fleetable.api.written import CODE, writing
from fleetable.core import known_secrets
from fleetable.core.errors import InputError
from fleetable.core.hashing import digest
from fleetable.core.settings import dotted
from fleetable.core.yamlfile import MAX_DEPTH, Location, as_yaml, read_yaml
from fleetable.study.run.freeze import freeze
from fleetable.study.spec import lock
from fleetable.study.spec.data.settings import HUB
from fleetable.study.spec.design import Design
from fleetable.study.spec.settings import ArmNotes

log = logging.getLogger(__name__)

STUDY = "study.yaml"
ITEMS = "items.jsonl"
OF_THE_DATASET = ("input", "target", "id", "cluster")
"""These keys of `dataset` are arguments of their own."""
_ARM_NAME = re.compile(r"\w[\w.=+-]{0,99}")


def create(root: Path, items: Any, arms: Any, given: dict[str, Any]) -> None:
    """Write the study, check it, and accept whatever changed. `given` holds the other arguments that were set."""
    files = _Files(root.resolve())
    settings = _settings(files, items, given)
    changes = {name: _arm(files, name, arm, is_dotted="vary" not in given) for name, arm in _named(arms).items()}
    if "vary" not in given and (keys := _varied(root, changes)):
        settings["vary"] = keys
    files.add(STUDY, as_yaml(settings), "")
    for name, arm in changes.items():
        files.add(f"arms/{name}.yaml", as_yaml(arm), f"arms.{name}")
    with writing(files.root, files.contents):
        try:
            design = Design.load(files.root)
            design.check(design.select([]))
        except InputError as error:
            raise files.blame(error, varies_by_arms="vary" not in given) from None
    before = lock.stored(design)
    if before and lock.changes(before, lock.current(design)):
        planned = freeze(design.file.path).arms.values()
        counts = (f"{sum(arm[key] for arm in planned):,}" for key in ("reuse", "rescore", "run"))
        log.warning("The study has changed. Of its trials, %s are kept, %s will be rescored and %s will run.", *counts)


class _Files:
    """The files to write, each with the argument from which it came."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.contents: dict[str, bytes] = {}
        self._arguments: dict[str, str] = {}
        known_secrets.remember_environment()

    def add(self, name: str, content: bytes, argument: str) -> None:
        if name != ITEMS and known_secrets.scrub_json(content) != content:
            remedy = "Write it as ${VARIABLE} in a setting, or read it from `os.environ` inside a function."
            raise InputError(
                f"`{argument or 'Study.create'}` holds a secret, which would be saved in the study. {remedy}"
            )
        self.contents[name] = content
        self._arguments[name] = argument

    def plain(self, value: Any, location: Location) -> Any:
        """A value as YAML can hold it. Code is saved in a file, and a `Path` is made to start from the study."""
        if len(location) > MAX_DEPTH:
            raise InputError(f"`{location[0]}` is nested deeper than the limit of {MAX_DEPTH}.")
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, Mapping):
            return {str(key): self.plain(part, (*location, str(key))) for key, part in value.items()}
        if isinstance(value, list | tuple):
            return [self.plain(part, (*location, index)) for index, part in enumerate(value)]
        if isinstance(value, os.PathLike):
            return os.path.relpath(os.path.expanduser(value), self.root)
        if callable(value):
            return self._save(value, location)
        raise arguments.wrong(dotted(location), value, "text, a number, a list, a dictionary, a path or a function")

    def _save(self, code: Any, location: Location) -> str:
        """The file is named by its content, so two functions of one name can't meet, and undoing an edit costs nothing."""
        argument = dotted(location)
        if "tools" in location and getattr(code, "__name__", "") == "<lambda>":
            raise InputError(f"`{argument}`: a tool needs a name and a docstring. Write it as a `def`.")
        try:
            saved = save_code(code, "score" if "scorers" in location else "function")
        except CannotSave as error:
            raise InputError(f"`{argument}`: {error}") from None
        file = f"{CODE}/{saved.name}-{digest(saved.source)[:8]}.py"
        self.add(file, saved.source.encode(), argument)
        for name, content in saved.modules.items():
            self.add(f"{CODE}/{name}", content, argument)
        return f"{file}:{saved.name}"

    def blame(self, error: InputError, *, varies_by_arms: bool) -> InputError:
        """Word an error in a file that the user never saw as one in the argument that it came from."""
        name = Path(os.path.relpath(error.file, self.root)).as_posix() if error.file else STUDY
        if name not in self._arguments:
            return error
        problem = re.sub(rf"`dataset\.({'|'.join(OF_THE_DATASET)})`", r"`\1`", error.problem)
        problem = re.sub(rf"{CODE}/\w+-\w{{8}}\.py:", "", problem).replace(f" in {STUDY}", "")
        if name == STUDY:
            return InputError(problem.replace("`vary`:", "`arms`:") if varies_by_arms else problem)
        place = f", row {error.line}" if name == ITEMS and error.line else ""
        return InputError(f"`{self._arguments[name]}`{place}: {problem}")


def _settings(files: _Files, items: Any, given: dict[str, Any]) -> dict[str, Any]:
    settings = _with_dataset(files.plain(given, ()), "dataset")
    dataset = settings.get("dataset", {})
    if items is None and not (settings.get("task") or {"path", "seeds"} & set(dataset)):
        raise InputError("`items` is required. Give rows, a data frame, a Hugging Face data set or a table's path.")
    if items is None:
        return settings
    if "path" in dataset:
        raise InputError("`items` stands in place of `dataset.path`. Remove one.")
    if isinstance(items, str | os.PathLike):
        path = items if str(items).startswith(HUB) else files.plain(Path(items), ("items",))
    else:
        path = ITEMS
        files.add(ITEMS, as_lines(items), "items")
    return settings | {"dataset": {"path": path} | dataset}


def _with_dataset(settings: dict[str, Any], argument: str) -> dict[str, Any]:
    arguments.check(argument, settings.get("dataset", {}), dict, "a dictionary")
    own = {key: settings.pop(key) for key in OF_THE_DATASET if key in settings}
    return settings | {"dataset": own | settings.get("dataset", {})} if own else settings


def _named(arms: Any) -> Mapping[str, Any]:
    arguments.check("arms", arms, Mapping, 'a dictionary, as in {"terse": {"system": "Be terse."}}')
    for name in arms:
        if not (isinstance(name, str) and _ARM_NAME.fullmatch(name)):
            raise InputError(f"`arms`: {name!r} can't name a file. Use letters, digits and any of _ . = + -.")
    return arms


def _arm(files: _Files, name: str, arm: Any, *, is_dotted: bool) -> dict[str, Any]:
    """With `is_dotted`, a section changes only the fields that it has, unless it names a `kind` of its own."""
    arguments.check(f"arms.{name}", arm, Mapping, 'a dictionary of what it changes, as in {"system": "Be terse."}')
    settings = _with_dataset(files.plain(arm, ("arms", name)), f"arms.{name}.dataset")
    if not is_dotted:
        return settings
    changes = {}
    for key, value in settings.items():
        if key == "model" and isinstance(value, str):
            changes["model.name"] = value
        elif isinstance(value, dict) and value and {"kind", "file"}.isdisjoint(value):
            changes |= {f"{key}.{field}": part for field, part in value.items()}
        else:
            changes[key] = value
    return changes


def _varied(root: Path, arms: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Keys that once varied stay, since an arm that was added by other means may set them."""
    earlier = read_yaml(root / STUDY).data.get("vary") if (root / STUDY).is_file() else None
    keys = {key for arm in arms.values() for key in arm if key not in ArmNotes.model_fields}
    return sorted(keys.union(earlier if isinstance(earlier, list) else ()))
