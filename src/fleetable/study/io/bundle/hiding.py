"""Keeps secrets out of a bundle's files."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from fleetable.core import known_secrets
from fleetable.core.env_file import using_env_file
from fleetable.core.errors import InputError, Stopped
from fleetable.core.secrets import Secrets, hidden_sections, hide
from fleetable.core.yamlfile import read_yaml, write_yaml
from fleetable.study.spec.design import Design

_CHUNK = 4_000_000
_LONGEST_SECRET = 20_000


def learn_secrets(design: Design) -> None:
    """Know the keys that the study would use here, and every variable that is named as a secret."""
    with using_env_file(design.folder.env_file):
        known_secrets.remember_environment()
        for arm in design.arms.values():
            for part in arm.settings.parts():
                known_secrets.remember(os.environ.get(getattr(part, "api_key_env", None) or "", ""))
        for name, value in _hidden_values(design):
            with suppress(Stopped):  # a variable that is not set here can't get out from here
                Secrets().fill({name: value})


def written_out(design: Design) -> set[tuple[str, str]]:
    """The headers and MCP variables whose values stand in the study's files, in place of a `${VARIABLE}`."""
    return {(name, value) for name, value in _hidden_values(design) if "${" not in value and hide(value) != value}


def without_values(path: Path, values: set[tuple[str, str]], draft: Path) -> Path:
    """The file itself, or else a `draft` of it with these values as digests, which leaves every identity as it is."""
    data = read_yaml(path).data
    if (hidden := _hidden(data, "", values)) == data:
        return path
    write_yaml(draft, hidden)
    return draft


def refuse_secrets(path: Path, shown_as: Path) -> None:
    """Blanking a secret in a file would change the file's digest, and so cut the study off from its trials."""
    with path.open("rb") as file:
        tail = ""
        while chunk := file.read(_CHUNK):
            text = tail + chunk.decode("latin-1")
            if known_secrets.scrub(text) != text:
                problem = "this file holds a key from the environment or from .env, so no bundle was written."
                raise InputError(f"{problem} Have the study read the key from its variable.", shown_as)
            tail = text[-_LONGEST_SECRET:]


def _hidden_values(design: Design) -> Iterator[tuple[str, str]]:
    for settings in (design.settings, *(arm.settings for arm in design.arms.values())):
        for part in settings.parts():
            for section in hidden_sections(part):
                yield from section.items()


def _hidden(data: Any, key: str, values: set[tuple[str, str]]) -> Any:
    """`key` is dotted, as an arm may write it too."""
    if isinstance(data, dict):
        return {name: _hidden(part, f"{key}.{name}", values) for name, part in data.items()}
    if isinstance(data, list):
        return [_hidden(part, key, values) for part in data]
    if not isinstance(data, str) or ".sandbox.env." in key:  # agents see those, and identities hold them as they are
        return data
    is_hidden = any(data == value and key.endswith((f".headers.{name}", f".env.{name}")) for name, value in values)
    return hide(data) if is_hidden else data
