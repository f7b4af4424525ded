"""`export --format bundle`."""

import logging
import platform
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import msgspec

from fleetable.core.errors import InputError
from fleetable.core.files import write_whole
from fleetable.core.version import __version__
from fleetable.journal.portable import write_portable
from fleetable.study.io.bundle import contents, hiding, layout
from fleetable.study.io.bundle.layout import Manifest
from fleetable.study.spec import lock, lock_file
from fleetable.study.spec.data.settings import HUB
from fleetable.study.spec.data.sources import hub_copy_name, read_rows
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading
from fleetable.study.spec.unfrozen import unfrozen_reads

log = logging.getLogger(__name__)


def write_bundle(design: Design, out: IO[bytes], include: Sequence[str] = ()) -> Manifest:
    """Write the study with its journal. `include` has patterns of more files, such as a README."""
    frozen = lock.verify(design)
    hiding.learn_secrets(design)
    hidden = hiding.written_out(design)
    with tempfile.TemporaryDirectory(prefix="fleetable-") as name:
        drafts = Path(name)
        lock_file.write_lock(drafts, lock.stored(design) or frozen)
        settings = contents.settings_files(design)
        originals = contents.named_files(design, include) | settings
        files = originals | {lock_file.NAME: drafts / lock_file.NAME} | _copies_from_the_hub(design, drafts)
        for place, path in settings.items():
            files[place] = hiding.without_values(path, hidden, drafts / place)
        trials = write_portable(design.folder.state, drafts / layout.JOURNAL)
        members = {layout.JOURNAL: drafts / layout.JOURNAL} | {layout.STUDY + place: files[place] for place in files}
        _check_size(members, design)
        for place, path in files.items():
            if path.is_file():
                hiding.refuse_secrets(path, originals.get(place, design.folder.root / place))
        manifest = Manifest(
            format=layout.FORMAT,
            fleetable=__version__,
            python=platform.python_version(),
            version=frozen.version,
            files=sum(path.is_file() for path in files.values()),
            trials=trials,
            hidden=sorted({name for name, _ in hidden}),
        )
        with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            archive.writestr(layout.MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)))
            for member, path in members.items():
                archive.write(path, member)
    _warn_of_files_left_out(design, files)
    return manifest


def _copies_from_the_hub(design: Design, drafts: Path) -> dict[str, Path]:
    """The rows of a data set on the hub travel too, so that the bundle opens with no network and no token."""
    copies = {}
    for dataset in contents.datasets_of(design):
        if dataset.path.startswith(HUB):
            place = f".fleetable/{hub_copy_name(dataset)}"
            rows = read_rows(dataset.model_copy(update={"join": None}), design.folder)
            write_whole(drafts / place, msgspec.json.Encoder().encode_lines([dict(row) for _, _, row in rows]))
            copies[place] = drafts / place
    return copies


def _check_size(members: dict[str, Path], design: Design) -> None:
    if len(members) >= layout.MAX_FILES or sum(path.stat().st_size for path in members.values()) > layout.MAX_BYTES:
        limits = f"{layout.MAX_FILES:,} files and {layout.MAX_BYTES:,} bytes"
        raise InputError(f"the study is past a bundle's limits of {limits}. Copy its folder.", design.folder.root)


def _warn_of_files_left_out(design: Design, files: dict[str, Path]) -> None:
    with reading(design) as connection:
        read = unfrozen_reads(connection, design.arms.values())
    if left_out := sorted(read.keys() - files.keys()):
        log.warning(
            "The study's code read %s, which the study doesn't name, so the bundle lacks it. --include adds a file.",
            ", ".join(left_out),
        )
