"""A folder is swapped for a link at the worst moment: after it was listed, and before it is used."""

import os
import shutil

import pytest

from fleetable.sandbox import live_files


@pytest.fixture
def folders(tmp_path):
    for name in ("live", "host", "private"):
        (tmp_path / name / "sub").mkdir(parents=True)
        (tmp_path / name / "sub/file").write_text(name)
    return tmp_path / "live", tmp_path / "host", tmp_path / "private"


@pytest.mark.parametrize("swapped", ["sub", "sub/file"])
def test_nothing_is_read_written_or_removed_through_a_link(folders, swapped):
    live, host, private = folders
    listed = live_files.listing(live)
    (shutil.rmtree if swapped == "sub" else os.unlink)(live / swapped)
    (live / swapped).symlink_to(host / swapped)
    assert live_files.read(live, "sub/file", 100) == b""
    (private / "copy").mkdir()
    live_files.copy(live, private / "copy", listed)
    assert not (private / "copy/sub/file").exists()
    live_files.copy(private, live, {"sub/file": live_files.listing(private)["sub/file"]})
    live_files.remove(live, ["sub/file", "sub"])
    assert (host / "sub/file").read_text() == "host"


def test_a_pipe_reads_as_empty_and_does_not_block(folders):
    os.mkfifo(folders[0] / "pipe")
    assert live_files.read(folders[0], "pipe", 100) == b""
