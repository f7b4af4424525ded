"""Arm files for every combination of some values."""

import itertools
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from fleetable.core.errors import InputError
from fleetable.core.items import cell_text
from fleetable.core.yamlfile import read_yaml, write_yaml
from fleetable.study.spec.arms import CONTROL, arm_files, file_name, flatten
from fleetable.study.spec.design import Design

log = logging.getLogger(__name__)

MAX_ARMS = 256
NOTE = "Swept:"


def sweep(path: Path, axes: Sequence[str], start: str | None = None) -> dict[str, Path]:
    """Write an arm for each combination that is not the control, or none if one is at fault. Each axis is `KEY=A,B,C`.

    With `start`, the new arms also change what that arm does.
    """
    design = Design.load(path, [start or CONTROL])
    values = dict(map(_axis, axes))
    if len(values) < len(axes) or not values:
        raise InputError("Give each key once, as in fleet.n=1,4,16.")
    if (count := math.prod(map(len, values.values()))) > MAX_ARMS:
        raise InputError(f"That makes {count:,} arms, past the limit of {MAX_ARMS}.")
    arms = _combinations(design, design.arm(start or CONTROL).name, values)
    for file, arm in arms.items():
        if file.exists() and read_yaml(file).data != arm:
            raise InputError("this arm exists, with other settings, and nothing was written. Rename it.", file)
    _write(design, {file: arm for file, arm in arms.items() if not file.exists()})
    return {file.stem: file for file in arms if file.exists()}


def _combinations(design: Design, start: str, values: dict[str, list[Any]]) -> dict[Path, dict[str, Any]]:
    root = design.file.path.parent
    start_file = arm_files(root)[start]
    inherited = read_yaml(start_file).data if start_file else {}
    inherited = {key: value for key, value in inherited.items() if key not in ("note", *values)}
    arms = {}
    for chosen in itertools.product(*map(_labelled, values.values())):
        labels = [f"{key}={label}" for key, (label, _) in zip(values, chosen, strict=True)]
        changes = {key: value for key, (_, value) in zip(values, chosen, strict=True)}
        name = "+".join(labels if start == CONTROL else [start, *labels])
        arms[root / "arms" / f"{name}.yaml"] = {"note": f"{NOTE} {', '.join(labels)}"} | inherited | changes
    return arms


def _write(design: Design, arms: dict[Path, dict[str, Any]]) -> None:
    for file, arm in arms.items():
        try:
            write_yaml(file, arm)
            if design.read_arm(file.stem, file).id == design.arms[CONTROL].id:
                file.unlink()
                log.info("%s is not written, since the control has these settings.", file.stem)
        except InputError as error:
            for written in arms:
                written.unlink(missing_ok=True)
            remedy = " Set it in study.yaml, or start --from an arm that has one." if _lacks_a_kind(design, arm) else ""
            raise InputError(f"{error.problem}{remedy} Nothing was written.") from None


def _lacks_a_kind(design: Design, arm: dict[str, Any]) -> bool:
    """Whether an arm that may do so sets a key of a plug-in, and neither it nor the study says which plug-in."""
    varied = {key.partition(".")[0] for key in design.settings.vary}
    keys = flatten(arm).keys() | flatten(design.file.data).keys()
    return any(
        any(key.startswith(f"{section}.") for key in keys) and not keys & {section, f"{section}.kind"}
        for section in varied & {"fleet", "context"}
    )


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
    """Each value with a label for a file's name. Labels that would be the same are numbered."""
    labels = list(map(_label, values))
    if len(set(labels)) < len(labels):
        labels = [f"{number}-{label}" for number, label in enumerate(labels, 1)]
    return list(zip(labels, values, strict=True))


def _label(value: Any) -> str:
    label = file_name(value if isinstance(value, str) else cell_text(value))[-32:].strip("-.")
    return f"-{label}" if isinstance(value, int | float) and value < 0 else label
