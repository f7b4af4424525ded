"""Values that go to a server and nowhere else."""

import os
import re
from collections.abc import Mapping
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import BaseModel, PlainSerializer

from fleetable.core import known_secrets
from fleetable.core.errors import Stopped
from fleetable.core.hashing import digest

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_DIGEST = re.compile(r"digest:[0-9a-f]{24}")
_NAMES_A_SECRET = re.compile("auth|key|token|secret", re.IGNORECASE)
_SHORTEST = 8
"""Blanking a shorter value would spoil ordinary text."""


class Secrets:
    """The secret values that one connection uses, so that they can be removed from what it says back.

    Its keys are blanked everywhere. Other variables that it uses, such as a region, are ordinary text elsewhere.
    """

    def __init__(self, key: str | None = None) -> None:
        self._values: list[str] = []
        self.add(key or "")

    def add(self, *values: str) -> None:
        """Know these keys or tokens as secrets, here and in the whole process."""
        self._values += [value for value in values if value not in self._values]
        known_secrets.remember(*values)

    def fill(self, values: Mapping[str, str]) -> dict[str, str]:
        """Replace each `${NAME}` with that environment variable, and remember them as secret."""
        if hidden := [name for name, value in values.items() if _DIGEST.fullmatch(value)]:
            raise Stopped(f"The bundle that this study came from left out the value of `{hidden[0]}`. Fill it in.")
        filled = {name: _VARIABLE.sub(lambda found: self._variable(found[1]), value) for name, value in values.items()}
        self.add(*(value.rpartition(" ")[2] for name, value in filled.items() if _NAMES_A_SECRET.search(name)))
        return filled

    def scrub(self, text: str) -> str:
        """Blank the secrets in a text. Servers quote a wrong key back in their errors."""
        for value in self._values:
            if len(value) >= _SHORTEST:
                text = text.replace(value, known_secrets.BLANK)
        return text

    def _variable(self, name: str) -> str:
        self._values.append(_variable(name))
        return self._values[-1]


def fill_variables(text: str) -> str:
    """Replace each `${NAME}` with that environment variable."""
    return _VARIABLE.sub(lambda found: _variable(found[1]), text)


def _variable(name: str) -> str:
    if name not in os.environ:
        raise Stopped(f"The study uses ${{{name}}}. Set that variable, then run the same command.")
    return os.environ[name].strip()


def hide(value: str) -> str:
    """The digest that stands for a value. A bundle's files hold such digests, which stand for themselves."""
    return value if _DIGEST.fullmatch(value) else f"digest:{digest(value)}"


def _digests(values: dict[str, str]) -> dict[str, str]:
    return {name: hide(value) for name, value in values.items()}


_AS_DIGESTS = PlainSerializer(_digests)
Hidden = Annotated[dict[str, str], _AS_DIGESTS]
"""These values are stored as digests, which are safe to keep and still show a change."""


def hidden_sections(settings: BaseModel) -> list[dict[str, str]]:
    """The values of a section's `Hidden` fields."""
    fields = type(settings).model_fields
    return [getattr(settings, name) for name, field in fields.items() if _AS_DIGESTS in field.metadata]


def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def without_credentials(url: str, *, may_have_variables: bool = False) -> str:
    """Check that a URL is well formed and safe to store. The form of one with variables is known only later."""
    if not is_web_address(url) and not (may_have_variables and _VARIABLE.search(url)):
        raise ValueError("should be a URL, as in http://127.0.0.1:8000/v1.")
    parts = urlsplit(url)
    if "@" in parts.netloc or re.search(r"(key|token|secret)=", parts.query, re.IGNORECASE):
        raise ValueError("must not hold credentials, since it is stored. Send them in `headers`, as ${VARIABLE}.")
    return url
