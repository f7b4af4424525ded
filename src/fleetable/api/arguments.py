"""Checks of the arguments that users pass. Each error names its argument."""

import os
import reprlib
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path
from types import UnionType
from typing import Any

from fleetable.core.errors import InputError


def check(name: str, value: object, kind: type | UnionType, expected: str) -> None:
    if not isinstance(value, kind):
        raise wrong(name, value, expected)


def wrong(name: str, value: object, expected: str) -> InputError:
    return InputError(f"`{name}` should be {expected}, not {reprlib.repr(value)}.")


def path(name: str, value: Any) -> Path:
    check(name, value, str | os.PathLike, "a path")
    return Path(value).expanduser()


def whole_numbers(name: str, value: Any) -> list[int]:
    """One whole number may stand for a list of them."""
    numbers: list[Any] = list(value) if isinstance(value, Iterable) else [value]
    if not all(isinstance(number, Integral) for number in numbers):
        raise wrong(name, value, "a whole number, or a list of them")
    return list(map(int, numbers))


def check_arm_names(arms: Iterable[object]) -> None:
    for arm in arms:
        check("arms", arm, str, 'names, each as an argument of its own, as in `run("terse", "polite")`')
