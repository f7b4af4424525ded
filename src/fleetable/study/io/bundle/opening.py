"""`import` of a bundle. Anyone may have written it, so nothing in it is trusted, and none of it runs."""

import shutil
import stat
import tempfile
import zipfile
import zlib
from pathlib import Path

import msgspec

from fleetable.core.errors import InputError, describe, shorten
from fleetable.core.folder import Folder
from fleetable.journal.portable import read_portable
from fleetable.study.io.bundle import layout
from fleetable.study.io.bundle.layout import Manifest

_ALWAYS_ALLOWED = 1_000_000_000
_MAX_RATIO = 100
"""Past the bytes that are always allowed, a bundle may unpack to this many times its own size."""
_MAX_MANIFEST = 1_000_000
_FIELDS = {"format": int, "fleetable": str, "python": str, "version": str, "files": int, "trials": int, "hidden": list}


def is_bundle(path: Path) -> bool:
    """Whether the file starts as a bundle does, even if the rest was lost on the way."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"PK") and layout.MANIFEST.encode() in start:
        return True
    try:
        with zipfile.ZipFile(path) as archive:  # someone may have unpacked it and packed it again
            return layout.MANIFEST in archive.namelist()
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return False


def open_bundle(path: Path, target: Path) -> Manifest:
    """Make a new folder with the bundle's study, marked as untrusted. After a fault, nothing of it is left."""
    if target.is_file() or (target.exists() and any(target.iterdir())):
        raise InputError("name a new or empty folder for the study, and then the bundle.", target)
    existed = target.exists()
    try:
        target.mkdir(parents=True, exist_ok=True)
        return _unpack(path, target)
    except BaseException as error:
        shutil.rmtree(target, ignore_errors=True)
        if existed:
            target.mkdir(exist_ok=True)
        if isinstance(error, zipfile.BadZipFile | zlib.error | EOFError | ValueError | TypeError | RuntimeError):
            raise InputError(f"the bundle is damaged ({describe(error)}). Get it again.", path) from None
        if isinstance(error, OSError):
            raise InputError(f"the bundle can't be unpacked ({describe(error)}).", path) from None
        raise


def _unpack(path: Path, target: Path) -> Manifest:
    folder = Folder(target.absolute())
    with zipfile.ZipFile(path) as archive:
        _check_members(archive.infolist(), path, target)
        manifest = _read_manifest(archive, path)
        folder.distrust()  # this comes first, in case the process is killed
        with tempfile.TemporaryDirectory(dir=folder.state) as drafts:
            journal = Path(drafts, layout.JOURNAL)
            _write(archive, archive.getinfo(layout.JOURNAL), journal)
            for member in archive.infolist():
                if member.filename.startswith(layout.STUDY):
                    _write(archive, member, target / member.filename.removeprefix(layout.STUDY))
            try:
                manifest.trials = read_portable(journal, folder.state)
            except InputError as error:
                raise InputError(error.problem, path) from None
    return manifest


def _check_members(members: list[zipfile.ZipInfo], path: Path, target: Path) -> None:
    """`zipfile` reads no more of a member than its stated size, so the stated sizes can be relied on."""
    size = sum(member.file_size for member in members)
    allowed = min(layout.MAX_BYTES, max(_ALWAYS_ALLOWED, _MAX_RATIO * path.stat().st_size))
    if len(members) > layout.MAX_FILES or size > allowed:
        raise InputError(f"it unpacks past the limits of {layout.MAX_FILES:,} files and {allowed:,} bytes.", path)
    if 2 * size > shutil.disk_usage(target).free:
        raise InputError(f"opening it takes up to {2 * size:,} bytes, and the disk lacks them. Free some space.", path)
    for member in members:
        if fault := _fault_in(member):
            raise InputError(f"it holds `{shorten(member.filename, 200)}`, which is refused since {fault}.", path)
    names = {member.filename for member in members}
    for name in (layout.MANIFEST, layout.JOURNAL, f"{layout.STUDY}study.yaml"):
        if name not in names:
            raise InputError(f"the bundle has no {name}. Make it with `fleetable export --format bundle`.", path)


def _fault_in(member: zipfile.ZipInfo) -> str | None:
    if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
        return "it is a link or a device"
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return "its kind of compression has no bound on memory"
    if member.filename in (layout.MANIFEST, layout.JOURNAL, layout.STUDY, f"{layout.STUDY}.fleetable/"):
        return None
    if not member.filename.startswith(layout.STUDY):
        return "it is outside the study"
    return layout.fault_in_name(member.filename.removeprefix(layout.STUDY).removesuffix("/"))


def _read_manifest(archive: zipfile.ZipFile, path: Path) -> Manifest:
    with archive.open(layout.MANIFEST) as file:
        text = file.read(_MAX_MANIFEST)
    try:
        found = msgspec.json.decode(text, type=dict)
        if msgspec.convert(found.get("format"), int) > layout.FORMAT:
            raise InputError("a newer fleetable wrote this bundle. Upgrade fleetable.", path)
        return Manifest(**{name: msgspec.convert(found.get(name), kind) for name, kind in _FIELDS.items()})
    except msgspec.MsgspecError as error:
        raise InputError(f"its {layout.MANIFEST} can't be read ({error}). Get the bundle again.", path) from None


def _write(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> None:
    """Of a member's permissions, only whether it may be executed is kept. No file is ever written over."""
    if member.is_dir():
        path.mkdir(parents=True, exist_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with archive.open(member) as source, path.open("xb") as file:
        shutil.copyfileobj(source, file)
    if member.external_attr >> 16 & stat.S_IXUSR:
        path.chmod(path.stat().st_mode | 0o111)
