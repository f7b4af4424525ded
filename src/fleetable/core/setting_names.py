"""What a message calls a setting: its key in a file, or the flag that gave it.

A message for the user asks for the name by the setting's location, as in `setting_name("limits.usd")`. Text that a
model reads must not, since it has to be the same wherever the setting came from.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple


class Flag(NamedTuple):
    name: str
    example: str = ""
    """A sample value, for a flag whose values are not written as they are in YAML."""


# This is process-wide, not a context variable: a process runs one command, and the journal's threads word errors too.
_flags: Mapping[str, Flag] = {}


@contextmanager
def named_by_flags(flags: Mapping[str, Flag]) -> Iterator[None]:
    """Within this block, messages name the setting at each of these dotted locations by its flag."""
    global _flags
    previous = _flags
    _flags = flags
    try:
        yield
    finally:
        _flags = previous


def current_flags() -> Mapping[str, Flag]:
    return _flags


def setting_name(location: str, key: str | None = None) -> str:
    """The flag that gave this setting or its section. Without one, it is `key` or else the location, in backticks."""
    section = location
    while section:
        if section in _flags:
            return _flags[section].name
        section = section.rpartition(".")[0]
    return f"`{key or location}`"


def setting_example(location: str, in_yaml: str) -> str:
    """A sample value of this setting, in the form that the user would type."""
    flag = _flags.get(location)
    return flag.example if flag and flag.example else in_yaml
