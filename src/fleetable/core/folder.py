"""A study's folder, and the files that the study names."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from fleetable.core.errors import InputError, suggest
from fleetable.core.files import read_text, write_whole
from fleetable.core.hashing import digest, digest_path
from fleetable.core.user_code import UserCode

T = TypeVar("T")

MAX_TEXT = 4_000_000
_UNTRUSTED = "untrusted"

_CURRENT: "ContextVar[Folder | None]" = ContextVar("folder", default=None)


class Untrusted(InputError):
    """A command that only reads a study would have to run code that came from a bundle."""


class Folder:
    """Reads each file once, so that what runs is what was hashed."""

    def __init__(self, root: Path, state: Path | None = None, *, reads_env: bool = False) -> None:
        self.root = root
        self.state = state or root / ".fleetable"
        self.env_file = root / ".env" if reads_env else None
        """Only a study's or a funnel's is read. Another folder may be someone else's repository."""
        self.code = UserCode(root)
        self._digests: dict[str, str] = {}
        self._made: dict[Hashable, Any] = {}

    @contextmanager
    def as_current(self) -> Iterator[None]:
        """Validate settings inside this, so that a `file.py:Class` in them is found here."""
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    def path(self, name: str) -> Path:
        """Where a file or folder that the study names is. It must exist."""
        copy = shipped_name(name)
        if copy and (self.state / copy).exists():
            return self.state / copy
        path = self.root / Path(name).expanduser()
        if not self.is_trusted and not path.resolve().is_relative_to(self.root.resolve()):
            raise InputError("the study came from a bundle, and names this path outside its folder.", path)
        if not path.exists():
            near = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
            hint = suggest(path.name, near)
            raise InputError(f"there is no such file or folder (paths start from the study). {hint}", path)
        return path

    @cached_property
    def is_trusted(self) -> bool:
        """False for a study from a bundle, until its user asks for something that runs its code."""
        return not (self.state / _UNTRUSTED).exists()

    def distrust(self) -> None:
        write_whole(self.state / _UNTRUSTED, "This study came from a bundle, and none of its code has run here.\n")
        self.is_trusted = False

    def trust(self) -> None:
        if not self.is_trusted:
            (self.state / _UNTRUSTED).unlink(missing_ok=True)
            self.is_trusted = True

    def check_trust(self, code: str) -> None:
        """Call this before running any code that the study names."""
        if not self.is_trusted:
            remedy = f"Read it. If you trust it, `fleetable replay {self.root}` runs it, and then every command may."
            raise Untrusted(f"This needs the code in {code}, which came from a bundle and has not run. {remedy}")

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` returned the first time that this key was asked for."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def text(self, name: str) -> str:
        return self.once(("text", name), lambda: read_text(self.path(name), MAX_TEXT).strip())

    def defines_class(self, file: str, name: str) -> bool:
        """Whether a Python file defines this class. If so, validating settings that name the class runs the file."""
        return self.code.defines_class(self.path(file), name)

    def digests(self, names: Iterable[str]) -> dict[str, str]:
        """The digest of each name. One that starts with `?`, such as an image, counts only if it is an existing path."""
        found = {}
        for name in names:
            plain = name.removeprefix("?")
            if plain and (plain == name or (plain.startswith((".", "/")) and (self.root / plain).exists())):
                found[plain] = self.digest(plain)
        return found

    def digest(self, name: str) -> str:
        """The digest of a file or folder. That of a Python file covers the files beside it that it imports."""
        if name not in self._digests:
            path = self.path(name)
            if path.is_dir() and self.root.resolve().is_relative_to(path.resolve()):
                raise InputError("this folder holds the study itself, with its targets. Name a subfolder.", path)
            try:
                self._digests[name] = self.code.digest(path) if path.suffix == ".py" else digest_path(path)
            except OSError as error:
                raise InputError(f"the file can't be read ({error.strerror}).", error.filename) from None
        return self._digests[name]


def current_folder() -> Folder | None:
    """The folder whose settings are being validated, if there is one."""
    return _CURRENT.get()


def shipped_name(name: str) -> str:
    """Where a cluster's node or a bundle keeps its copy of a file from outside the study's folder, relative to its state."""
    return f"shipped/{digest(name)}/{Path(name).name}" if name.startswith(("/", "~")) or "../" in name else ""
