"""Arm files for every combination of some values."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from fleetable.core.errors import InputError
from fleetable.core.items import cell_text
from fleetable.core.yamlfile import read_yaml, write_yaml
from fleetable.study.spec.arms import CONTROL, arm_files, file_name
from fleetable.study.spec.design import Design

MAX_ARMS = 256
NOTE = "Swept:"


def sweep(path: Path, axes: Sequence[str], start: str | None = None) -> dict[str, Path]:
    """Each axis is `KEY=A,B,C`. With `start`, the new arms also change what that arm does. All are written, or none."""
    design, values = Design(path, [start or CONTROL]), dict(map(_axis, axes))
    if len(values) < len(axes) or not values:
        raise InputError("Give each key once, as in fleet.n=1,4,16.")
    if (count := math.prod(map(len, values.values()))) > MAX_ARMS:
        raise InputError(f"That makes {count:,} arms, past the limit of {MAX_ARMS}.")
    root, first = design.file.path.parent, design.arm(start or CONTROL).name
    base = read_yaml(file).data if (file := arm_files(root)[first]) else {}
    base = {key: value for key, value in base.items() if key not in ("note", *values)}
    arms: dict[Path, dict[str, Any]] = {}
    for chosen in itertools.product(*(_labelled(listed) for listed in values.values())):
        parts = [f"{key}={label}" for key, (label, _) in zip(values, chosen, strict=True)]
        name = "+".join([first] * (first != CONTROL) + parts)
        own = {key: value for key, (_, value) in zip(values, chosen, strict=True)}
        arms[root / "arms" / f"{name}.yaml"] = {"note": f"{NOTE} {', '.join(parts)}"} | base | own
    if taken := next((file for file, arm in arms.items() if file.exists() and read_yaml(file).data != arm), None):
        raise InputError("this arm exists, with other settings, and nothing was written. Rename it.", taken)
    _write(design, {file: arm for file, arm in arms.items() if not file.exists()})
    return {file.stem: file for file in arms}


def _write(design: Design, arms: dict[Path, dict[str, Any]]) -> None:
    try:
        for file, arm in arms.items():
            write_yaml(file, arm)
            design.read_arm(file.stem, file)
    except InputError as error:
        for file in arms:
            file.unlink(missing_ok=True)
        remedy = " Set it in study.yaml, or start --from an arm that has one." * ("needs a `kind`" in error.problem)
        raise InputError(f"{error.problem}{remedy} Nothing was written.") from None


def _axis(text: str) -> tuple[str, list[Any]]:
    key, _, listed = text.partition("=")
    try:
        values = YAML(typ="safe", pure=True).load(f"[{listed}]")
    except (YAMLError, RecursionError):
        values = None
    if not values or not isinstance(values, list) or not key.replace(".", "_").isidentifier():
        raise InputError(
            f"`{text}` should be KEY=A,B,C. Put double quotes around a value that holds a comma or a colon."
        )
    return key, list({repr(value): value for value in values}.values())


def _labelled(values: list[Any]) -> list[tuple[str, Any]]:
    labels = [file_name(value if isinstance(value, str) else cell_text(value))[-32:].strip("-.") for value in values]
    labels = [
        f"-{label}" if isinstance(v, int | float) and v < 0 else label for label, v in zip(labels, values, strict=True)
    ]
    if len(set(labels)) < len(labels):
        labels = [f"{number}-{label}" for number, label in enumerate(labels, 1)]
    return list(zip(labels, values, strict=True))
