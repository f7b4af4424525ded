import os
import subprocess
from pathlib import Path

import pytest

from tests.support.podman import IMAGE
from tests.support.server import Say, in_order
from tests.support.studies import need, sums

DOCKER = Path(__file__).parents[2] / ".tools/docker-cli/bin"


@pytest.fixture
def sandbox(request, monkeypatch, tmp_path):
    """The settings for one back end. Docker's client talks to Podman's service, since no Docker engine is assumed."""
    kind = getattr(request, "param", "bubblewrap")
    if kind in ("bubblewrap", "none"):
        need("bwrap")
        yield {"kind": kind}
        return
    for name, value in request.getfixturevalue("podman").items():
        monkeypatch.setenv(name, value)
    if kind == "podman":
        yield {"kind": kind, "image": IMAGE}
        return
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{DOCKER}")
    need("docker")
    monkeypatch.setenv("DOCKER_HOST", address := f"unix:///run/fleetable-{os.getpid()}/api.sock")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    with subprocess.Popen(
        ["podman", "--log-level=info", "system", "service", "--time=0", address], stderr=subprocess.PIPE, text=True
    ) as service:
        next(line for line in service.stderr if "listening" in line)
        yield {"kind": kind, "image": IMAGE}
        service.kill()


@pytest.fixture
def shell(study, sandbox):
    """A study whose agent runs these commands, or makes these calls, one a turn."""

    def make(*steps, box=None, **settings):
        replies = [Say(calls=[("bash", {"command": step})]) if isinstance(step, str) else step for step in steps]
        tools = ["bash", "read_file", "write_file", "edit_file"]
        return study(
            in_order(*replies, "1"), tools=tools, sandbox=sandbox | (box or {}), **{"items": sums(1)} | settings
        )

    return make
