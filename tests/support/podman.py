"""A real Podman that shares nothing with the machine's own."""

import os
import shutil
import subprocess
from contextlib import contextmanager

from tests.support.skips import skip_for_good
from tests.support.studies import need

IMAGE = "localhost/busybox"
LIMITS = ["--memory=100m", "--pids-limit=50", "--ulimit=nofile=8192", "--ulimit=nproc=16384"]


@contextmanager
def own_podman(home):
    """Variables for a Podman of the tests' own, with one image made from the host's static busybox."""
    need("podman")
    need("busybox")
    if os.geteuid():
        skip_for_good("the tests set Podman up only as root")
    (home / "containers.conf").write_text(
        '[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\n'
    )
    (home / "storage.conf").write_text(
        f'[storage]\ndriver = "vfs"\ngraphroot = "{home}/graph"\nrunroot = "/run/fleetable-{os.getpid()}"\n'
    )
    variables = {
        "CONTAINERS_CONF": str(home / "containers.conf"),
        "CONTAINERS_STORAGE_CONF": str(home / "storage.conf"),
    }
    (home / "root/bin").mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), home / "root/bin")
    for name in set(subprocess.check_output(["busybox", "--list"], text=True).split()) - {"busybox"}:
        (home / "root/bin" / name).symlink_to("busybox")
    archive = shutil.make_archive(str(home / "root"), "tar", home / "root")
    subprocess.run(
        ["podman", "import", "--change", "ENV PATH=/bin", archive, IMAGE],
        env=os.environ | variables,
        check=True,
        capture_output=True,
    )
    if subprocess.run(
        ["podman", "run", "--rm", "--network=none", *LIMITS, IMAGE, "true"], env=os.environ | variables
    ).returncode:
        skip_for_good("this machine can't run containers")
    yield variables
    subprocess.run(["podman", "rm", "--all", "--force"], env=os.environ | variables, capture_output=True)
    shutil.rmtree(f"/run/fleetable-{os.getpid()}", ignore_errors=True)
