"""Imports the Python files of a study.

Python keeps one table of modules for the whole process. A study needs one for each of its directories, because
`v1/helper.py` and `v2/helper.py` are different modules with one name. So each file gets an `__import__` that puts its
own directory's modules into `sys.modules` before Python looks there. Modules keep their plain names, which pickles need.
"""

import ast
import builtins
import importlib
import importlib.util
import sys
import threading
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

from fleetable.core.errors import InputError, describe
from fleetable.core.hashing import digest, digest_bytes
from fleetable.core.opened_files import OpenedFiles, watch_opens

_IMPORTING = threading.RLock()


class UserCode:
    """The Python files of one study. Each is read once and run once, so what runs is what was hashed."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.opened = OpenedFiles(root)
        self._sources: dict[Path, bytes] = {}
        self._directories: dict[Path, _Directory] = {}

    def module(self, path: Path) -> ModuleType:
        """Import a file, or raise an `InputError` with the file and line at which that failed."""
        path = path.resolve()
        watch_opens(_opened_by)
        try:
            with _IMPORTING:
                return self.directory(path.parent).import_file(path)
        except SyntaxError as error:
            raise _syntax_error(error, error.filename or path) from None
        except (Exception, SystemExit) as error:
            file, line = place_of(error) or (path, None)
            raise InputError(f"the file failed to import. {describe(error)}", file, line) from None

    def digest(self, path: Path) -> str:
        """The digest of a file and of the files beside it that it imports."""
        # Git may rewrite line ends on checkout, and Python doesn't see them.
        return digest(sorted(digest_bytes(self.source(file).replace(b"\r\n", b"\n")) for file in self.reached(path)))

    def defines_class(self, path: Path, name: str) -> bool:
        """Whether a `class` statement in the file defines this name. The file is not run."""
        return any(isinstance(node, ast.ClassDef) and node.name == name for node in self._parse(path).body)

    def source(self, path: Path) -> bytes:
        path = path.resolve()
        if path not in self._sources:
            self._sources[path] = path.read_bytes()
        return self._sources[path]

    def directory(self, path: Path) -> "_Directory":
        path = path.resolve()
        if path not in self._directories:
            self._directories[path] = _Directory(self, path)
        return self._directories[path]

    def reached(self, path: Path) -> set[Path]:
        """A file, and the files beside it that it imports."""
        found = {path}
        pending = [path]
        while pending:
            for name in self._imported_names(pending.pop()):
                module = path.with_name(f"{name}.py")
                files = {module} if module.is_file() else set(path.with_name(name).rglob("*.py"))
                pending += files - found
                found |= files
        return found

    def _imported_names(self, path: Path) -> set[str]:
        names: set[str] = set()
        for node in ast.walk(self._parse(path)):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.add(node.module)
        return {_top_level(name) for name in names}

    def _parse(self, path: Path) -> ast.Module:
        try:
            return ast.parse(self.source(path))
        except SyntaxError as error:
            raise _syntax_error(error, path) from None


class _Directory:
    """The modules of one directory. While it imports one of them, it is a finder on `sys.meta_path`."""

    def __init__(self, code: UserCode, path: Path) -> None:
        self.code = code
        self.path = path
        self.modules: dict[str, ModuleType] = {}
        self.builtins = vars(builtins) | {"__import__": self._import}
        self._importlib = ModuleType("importlib")
        vars(self._importlib).update(
            import_module=self._import_module, __getattr__=lambda name: getattr(importlib, name)
        )
        self._wanted = ""

    def import_file(self, path: Path) -> ModuleType:
        if str(self.path) not in sys.path:
            sys.path.append(str(self.path))  # for a library or a child process that imports a module by its name
        if path.stem.isidentifier() and not path.with_suffix("").is_dir() and not _is_taken(path):
            return self._import_module(path.stem)
        name = f"_fleetable_{digest(str(path))}"
        if name not in self.modules:
            spec = self._spec(name, path)
            sys.modules[name] = importlib.util.module_from_spec(spec)
            _Loader(name, path, self).exec_module(sys.modules[name])
        return self.modules[name]

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if _top_level(name) != self._wanted:
            return None
        package = self.path.joinpath(*name.split("."))
        module = package.with_suffix(".py")
        if module.is_file() and not (package / "__init__.py").is_file():
            return self._spec(name, module)
        return self._spec(name, package / "__init__.py") if package.is_dir() else None

    def _spec(self, name: str, file: Path) -> ModuleSpec:
        spec = importlib.util.spec_from_file_location(name, file, loader=_Loader(name, file, self))
        assert spec
        return spec

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        importer = globals or {}
        top = _top_level((importer.get("__package__") or "") if level else name)
        if importer.get("__file__") == str(self.path / f"{top}.py"):
            top = ""  # `import calendar` in calendar.py means the library
        with self._resolving(top):
            module = builtins.__import__(name, globals, locals, fromlist, level)
        # `importlib.import_module` doesn't call `__import__`, so users' files get one that does the same.
        return self._importlib if module is importlib else module

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        with self._resolving(_top_level(importlib.util.resolve_name(name, package))):
            return importlib.import_module(name, package)

    def _resolving(self, top: str) -> AbstractContextManager[None]:
        """Make a name mean this directory's module, or else the study root's, or else an installed one."""
        for directory in (self, self.code.directory(self.code.root)):
            if directory.has(top):
                return directory.providing(top)
        return nullcontext()

    @contextmanager
    def providing(self, top: str) -> Iterator[None]:
        """Inside this, Python's own import takes the module or package `top` from this directory."""
        with _IMPORTING, self._in_sys_modules(top):
            outer = self._wanted
            self._wanted = top
            sys.meta_path.insert(0, self)
            try:
                yield
            finally:
                sys.meta_path.remove(self)
                self._wanted = outer

    @contextmanager
    def _in_sys_modules(self, top: str) -> Iterator[None]:
        """The modules stay there afterwards, unless they would hide a library from the rest of the process."""
        if top in self.modules and sys.modules.get(top) is self.modules[top]:
            yield
            return
        hides_a_library = _is_taken(self.path / f"{top}.py")
        displaced = _remove_from_sys_modules(top)
        sys.modules.update({name: module for name, module in self.modules.items() if _top_level(name) == top})
        try:
            yield
        finally:
            if hides_a_library:
                _remove_from_sys_modules(top)
                sys.modules.update(displaced)

    def has(self, top: str) -> bool:
        if not top.isidentifier():
            return False
        package = self.path / top
        if top in self.modules or package.with_suffix(".py").is_file() or (package / "__init__.py").is_file():
            return True
        # As in Python itself, a folder with no `__init__.py` gives way to an installed module of its name.
        return package.is_dir() and any(package.rglob("*.py")) and not _is_installed(top)


class _Loader(SourceFileLoader):
    """Uses no cached bytecode, which is checked by size and whole seconds and so could outlive a quick edit."""

    def __init__(self, name: str, file: Path, directory: _Directory) -> None:
        super().__init__(name, str(file))
        self._directory = directory
        self.opened = directory.code.opened

    def get_code(self, fullname: str) -> CodeType:
        file = Path(self.path)
        source = self._directory.code.source(file) if file.is_file() else b""  # a package needs no `__init__.py`
        return compile(source, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._directory.builtins
        self._directory.modules[self.name] = module
        try:
            super().exec_module(module)
        except BaseException:
            del self._directory.modules[self.name]
            raise


def _opened_by(frame: FrameType) -> OpenedFiles | None:
    loader = frame.f_globals.get("__loader__")
    return loader.opened if isinstance(loader, _Loader) else None


def place_of(error: BaseException) -> tuple[Path, int] | None:
    """The last line of a user's file, or else of a plug-in's package, that an exception passed through."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    frames = list(traceback.walk_tb(error.__traceback__))
    own = [(frame, line) for frame, line in frames if isinstance(frame.f_globals.get("__loader__"), _Loader)]
    if not own:
        packages = (_package_of(frame) for frame, _ in frames)
        plugin = next((name for name in packages if name != "fleetable" and name not in sys.stdlib_module_names), None)
        own = [(frame, line) for frame, line in frames if _package_of(frame) == plugin]
    if not own:
        return None
    frame, line = own[-1]
    return Path(frame.f_code.co_filename), line


def describe_with_place(error: BaseException) -> str:
    """One line about an exception from a user's code, with the name of the file and the line that raised it."""
    place = place_of(error)
    return f"{describe(error)} ({place[0].name}:{place[1]})" if place else describe(error)


def _package_of(frame: FrameType) -> str:
    return _top_level(frame.f_globals.get("__name__", ""))


def _top_level(name: str) -> str:
    return name.partition(".")[0]


def _is_taken(file: Path) -> bool:
    """Whether the file has the name of a standard module, or of a library that is already imported."""
    module = sys.modules.get(file.stem)
    if module is None or is_users(module):
        return file.stem in sys.stdlib_module_names
    imported = Path(getattr(module, "__file__", None) or "")  # a notebook may have imported this very file
    return imported not in (file, file.with_suffix("") / "__init__.py")


def _is_installed(top: str) -> bool:
    module = sys.modules.get(top)
    if module is not None:
        return not is_users(module)
    spec = importlib.util.find_spec(top)
    return spec is not None and spec.origin is not None


def is_users(module: ModuleType) -> bool:
    """Whether a study imported this module from its own files."""
    return isinstance(getattr(module, "__loader__", None), _Loader)


def _remove_from_sys_modules(top: str) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if _top_level(name) == top}


def _syntax_error(error: SyntaxError, file: Path | str) -> InputError:
    return InputError(f"broken Python: {error.msg}.", file, error.lineno)
