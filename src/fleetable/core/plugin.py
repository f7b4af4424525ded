"""Sections of a study file whose `kind` names a plug-in, and the typed options of plug-ins that are plain classes."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any, ClassVar, Self, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from fleetable.core.errors import InputError, suggest
from fleetable.core.folder import Folder, current_folder
from fleetable.core.registry import InstalledPlugin, Registry, import_attribute, is_file_reference, source_of
from fleetable.core.settings import Settings, at_key, first_problem

T = TypeVar("T")


class Plugin(Settings):
    """Settings whose `kind` picks a subclass. The subclass's fields are the other keys of the section."""

    registry: ClassVar[Registry]
    function_adapter: ClassVar[str]
    """The `module:Class` of the `FunctionPlugin` that stands in when the kind names a function."""

    is_self_contained: ClassVar[bool] = False
    """Whether none of its own keys can name a file, a program or a server, so that a model may set them freely."""
    needs_local_sandbox: ClassVar[bool] = False
    """Whether its sandbox talks to the process that runs the trial, so that a cluster must keep the two together."""
    is_imported: ClassVar[bool] = False
    """Whether it does no work of its own, and only reads what another tool produced."""

    kind: str
    """This names a built-in kind, an installed one, or your own as `file.py:name`. A function gets the further keys as
    keyword arguments."""

    @classmethod
    def choose(cls, data: Any) -> Self:
        """Validate a section, or a kind alone, with the class that the kind names."""
        if isinstance(data, cls):
            return data
        if isinstance(data, str):
            data = {"kind": data}
        kind = data.get("kind") if isinstance(data, dict) else None
        if not isinstance(kind, str):
            raise ValueError(f"needs a `kind`: {', '.join(cls.registry.names())}, or file.py:name.")
        if kind not in cls.registry:
            raise at_key("kind", cls.registry.unknown(kind))
        return cls._class_of(kind).model_validate(data)

    def input_files(self) -> Iterable[str]:
        """The study's files and folders that this plug-in reads, for the lock to cover. Each may be a template."""
        return ()

    def files(self) -> Iterator[str]:
        yield from source_of(self.kind)
        yield from self.input_files()
        yield from super().files()

    def plugins(self) -> Iterator[tuple[Registry, str]]:
        yield self.registry, self.kind

    @classmethod
    def _class_of(cls, kind: str) -> type[Self]:
        folder = current_folder()
        # A function's file is not run yet, so that results can be read where its imports are not installed.
        if is_file_reference(kind) and not (folder and _names_a_class(kind, folder)):
            return import_attribute(cls.function_adapter)
        found = cls.registry.load(kind, folder)
        if not isinstance(found, type):
            return import_attribute(cls.function_adapter)
        if not issubclass(found, cls):
            raise at_key("kind", f"{kind} should be a function, or a subclass of `fleetable.{cls.__name__}`.")
        return found


class FunctionPlugin(Plugin):
    """Stands in for a user's function. The keys that are not fields are its keyword arguments.

    List it last among a class's bases, because pydantic takes the configuration of the last.
    """

    model_config = ConfigDict(extra="allow")

    @property
    def arguments(self) -> dict[str, Any]:
        return self.model_extra or {}

    def function(self, folder: Folder) -> Callable[..., Any]:
        found = self.registry.load(self.kind, folder)
        if isinstance(found, type) and issubclass(found, Plugin):
            raise InputError(f"{self.kind} is a class that its file only imports. Name the file that defines it.")
        return found

    def check_call(self, folder: Folder, first: str) -> None:
        """Refuse a function that can't be called with `first` and the keyword arguments."""
        self.function(folder)
        self.registry.check_call(self.kind, folder, first, self.arguments)


def installed_plugins(*sections: Settings) -> list[InstalledPlugin]:
    """Each plug-in that these settings take from another package, with its distribution and version."""
    named = {pair for section in sections for part in section.parts() for pair in part.plugins()}
    return sorted(filter(None, (registry.installed(name) for registry, name in named)))


def with_options(kind: type[T], options: Mapping[str, Any], other_keys: Iterable[str] = ()) -> T:
    """Build a dataclass from the keys of a study file. A fault raises `ValueError`, as a validator should."""
    known = [field.name for field in dataclasses.fields(kind)]  # pyright: ignore[reportArgumentType]
    for key in options:
        if key not in known:
            raise at_key(key, f"unknown key. {suggest(key, [*known, *other_keys])}")
    try:
        return _adapter(kind).validate_python({key: value for key, value in options.items() if value is not None})
    except ValidationError as error:
        location, problem = first_problem(error)
        if not location:
            raise ValueError(problem) from None
        raise at_key(str(location[0]), problem.partition("`: ")[2]) from None


_adapter = cache(TypeAdapter)


def _names_a_class(reference: str, folder: Folder) -> bool:
    file, _, name = reference.rpartition(":")
    return folder.defines_class(file, name)
