"""The one look-up for plug-ins: by a built-in name, by `file.py:name`, or by an installed package's entry point."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from fleetable.core.errors import InputError, suggest
from fleetable.core.folder import Folder
from fleetable.core.user_code import describe_with_place

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


class InstalledPlugin(NamedTuple):
    """A plug-in that comes from a package other than fleetable."""

    group: str
    name: str
    distribution: str
    version: str


@dataclass(frozen=True, eq=False)
class Registry:
    """All plug-ins of one sort, such as scorers. Each is imported when it is first used."""

    noun: str
    """What messages call one of them."""
    group: str
    """The entry-point group in which packages list theirs."""
    builtin: Mapping[str, Any] = field(default_factory=dict)
    """Each built-in name's object, or the `module:attribute` that holds it. These win over entry points."""
    hint: str = "Your own is file.py:name."
    """What to tell someone whose name is unknown."""
    _imported: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    def __contains__(self, name: str) -> bool:
        if name in self.builtin or name in self._imported or is_file_reference(name):
            return True
        return self._entry_point(name) is not None

    def names(self) -> list[str]:
        """The names of the built-in and the installed plug-ins."""
        return list(dict.fromkeys([*self.builtin, *(entry.name for entry in self._entry_points())]))

    def unknown(self, name: str, also: Iterable[str] = ()) -> str:
        """The message for a name that is not here. `also` lists further names that the caller would accept."""
        return f"unknown {self.noun} `{name}`. {suggest(name, [*also, *self.names()])} {self.hint}"

    def load(self, name: str, folder: Folder | None = None) -> Any:
        """The function or class of this name. Only `file.py:name` needs the study's folder."""
        if is_file_reference(name):
            if folder is None:
                raise InputError(f"the {self.noun} {name} is in a file, and only a study can name one.")
            return _from_file(name, folder)
        if name not in self._imported:
            self._imported[name] = self._from_builtin(name) if name in self.builtin else self._from_package(name)
        return self._imported[name]

    def check_call(self, name: str, folder: Folder, first: str, options: Mapping[str, Any]) -> None:
        """Refuse a function that can't be called with one positional argument and these keyword arguments."""
        signature = inspect.signature(self.load(name, folder))
        try:
            signature.bind(first, **options)
        except TypeError as error:
            raise InputError(
                f"{name}{signature} is called with `{first}` and the keys beside its `kind`: {error}."
            ) from None

    def installed(self, name: str) -> InstalledPlugin | None:
        """The package that provides a plug-in. Built-in ones have none, and the lock covers files by their digest."""
        if name in self.builtin or is_file_reference(name):
            return None
        entry = self._entry_point(name)
        if entry is None or entry.dist is None:
            return None
        return InstalledPlugin(self.group, name, entry.dist.name, entry.dist.version)

    def _from_builtin(self, name: str) -> Any:
        target = self.builtin[name]
        return import_attribute(target) if isinstance(target, str) else target

    def _from_package(self, name: str) -> Any:
        entry = self._entry_point(name)
        if entry is None:
            raise InputError(self.unknown(name))
        try:
            return entry.load()
        except (Exception, SystemExit) as error:
            raise InputError(
                f"the {self.noun} `{name}` from {_package(entry)} failed to import. {describe_with_place(error)}. "
                "Install what it needs, or another version of it."
            ) from None

    def _entry_point(self, name: str) -> "EntryPoint | None":
        found = [entry for entry in self._entry_points() if entry.name == name]
        if len({entry.value for entry in found}) > 1:
            packages = " and ".join(sorted(map(_package, found)))
            raise InputError(f"{packages} each provide a {self.noun} named `{name}`. Uninstall one.")
        return found[0] if found else None

    def _entry_points(self) -> "Iterable[EntryPoint]":
        from importlib.metadata import entry_points  # slow to import, and most studies use only built-in names

        return entry_points(group=self.group)


def is_file_reference(name: str) -> bool:
    return ".py:" in name


def source_of(name: str) -> list[str]:
    """The file in `file.py:name`, or nothing for a name of another form."""
    return [name.rpartition(":")[0]] if is_file_reference(name) else []


def import_attribute(target: str) -> Any:
    """Import `module:attribute`."""
    module, _, attribute = target.partition(":")
    return getattr(import_module(module), attribute)


def _from_file(reference: str, folder: Folder) -> Any:
    file, _, name = reference.rpartition(":")
    folder.check_trust(file)
    module = folder.once(("module", file), lambda: folder.code.module(folder.path(file)))
    found = vars(module).get(name)
    if not callable(found):
        known = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(f"the file has no function or class `{name}`. {suggest(name, known)}", folder.path(file))
    return found


def _package(entry: "EntryPoint") -> str:
    return f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.module
