"""The base of every section of a study file."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from fleetable.core.errors import InputError, shorten, suggest
from fleetable.core.registry import Registry
from fleetable.core.setting_names import setting_name
from fleetable.core.templates import CHECK
from fleetable.core.yamlfile import Location


class Settings(BaseModel):
    """Frozen, validated settings. A default is left out of identities, so it must never change."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict) or cls.model_config.get("extra") == "allow":
            return data
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data:
            if key not in known:
                raise at_key(key, f"unknown key. {suggest(key, known)}")
        return {key: value for key, value in data.items() if value is not None}  # `key:` alone means unset

    def plain(self) -> dict[str, Any]:
        """The keys that differ from their defaults, in a form that is safe to store."""
        return self.model_dump(mode="json", exclude_defaults=True, by_alias=True)

    def files(self) -> Iterator[str]:
        """The files and folders that these settings name. Each may be a template over the item."""
        for section in self._sections():
            yield from section.files()

    def parts(self) -> Iterator["Settings"]:
        """These settings, and all sections within them."""
        yield self
        for section in self._sections():
            yield from section.parts()

    def plugins(self) -> Iterator[tuple[Registry, str]]:
        """The plug-ins that this section itself names, each with the registry that finds it."""
        return iter(())

    def templates(self) -> Iterator[str]:
        """The values here that are filled from each item."""
        for name, field in type(self).model_fields.items():
            if CHECK in field.metadata and getattr(self, name):
                yield getattr(self, name)

    @property
    def needs_sandbox(self) -> bool:
        """Whether this section runs commands. If so, the sandbox is tried before anything is spent."""
        return False

    def _sections(self) -> Iterator["Settings"]:
        values = (part for _, value in self for part in (value if isinstance(value, list) else [value]))
        return (part for part in values if isinstance(part, Settings))


class TextFile(Settings):
    """A text that is kept in a file, written as `{file: prompt.md}`."""

    file: str
    """The text is read from this file, whose path starts from the study's folder."""

    def files(self) -> Iterator[str]:
        yield self.file


def at_key(key: str, problem: str) -> PydanticCustomError:
    """An error, raised by the validator of a section, about one of its keys."""
    return PydanticCustomError("at_key", "{problem}", {"key": key, "problem": problem})


def key_at_fault(section: str, error: ValueError) -> str:
    """The dotted key that an error from `at_key` is about, or else the section itself."""
    context = error.context if isinstance(error, PydanticCustomError) else None
    return f"{section}.{context['key']}" if context else section


def first_problem(error: ValidationError) -> tuple[Location, str]:
    """The place and wording of the first thing that is wrong."""
    first = error.errors()[0]
    context = first.get("ctx", {})
    location = first["loc"]
    if first["type"] == "at_key":
        location, problem = (*location, *context["key"].split(".")), first["msg"]
    elif first["type"] == "missing":
        problem = "is required. Add it."
    elif first["type"] == "value_error":
        problem = str(context["error"])
    else:
        said = re.sub(r"^\w+ (?=should )", "", first["msg"]).partition(" after validation")[0]
        expected = "should be a section of `key: value` lines" if first["type"] == "model_type" else said
        problem = f"{expected}, not {shorten(repr(first['input']), 60)}."
    return location, f"{setting_name(dotted(location))}: {problem}" if location else problem


def listed(value: Any) -> Any:
    """Where a list is expected, one entry may stand alone."""
    return value if isinstance(value, list) else [value]


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("should be the name of an environment variable, not the key itself.")
    return name


VariableName = Annotated[str, AfterValidator(_variable_name)]
"""The name of the variable that holds a secret. Its error does not repeat the value, which may be the secret."""


def dotted(location: Location) -> str:
    """Write a location as users do, such as `scorers[0].kind`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")


S = TypeVar("S", bound=Settings)


def validated(section: type[S], values: dict[str, Any]) -> S:
    """Validate values that came from no file, such as a function's options or a command's flags."""
    try:
        return section.model_validate(values)
    except ValidationError as error:
        raise InputError(first_problem(error)[1]) from None


def text_or(section: type[S], value: Any) -> str | S:
    """Validate a value that may be text or a section, without the doubled errors of a union."""
    return value if isinstance(value, str) else section.model_validate(value)
