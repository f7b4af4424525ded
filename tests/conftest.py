import itertools
import logging
import os

import pytest
from hypothesis import settings

from fleetable.agent.tools import gate
from fleetable.models import model
from tests.support.podman import own_podman
from tests.support.postgres import Postgres
from tests.support.server import ScriptedServer
from tests.support.skips import pytest_make_collect_report, pytest_runtest_makereport  # noqa: F401
from tests.support.studies import Bench, add

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="Keep every journal in Postgres.")


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.close()


@pytest.fixture(scope="session")
def podman(tmp_path_factory):
    with own_podman(tmp_path_factory.mktemp("podman")) as variables:
        yield variables


@pytest.fixture(scope="session", autouse=True)
def _store(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "FLEETABLE_STORE", request.getfixturevalue("postgres").url if request.config.getoption("postgres") else ""
        )
        yield


@pytest.fixture(autouse=True)
def _isolated(monkeypatch):
    for name in list(os.environ):
        if name.endswith("_API_KEY") or name == "FLEETABLE_TOKEN":
            monkeypatch.delenv(name)
    monkeypatch.setattr(model, "FIRST_BACKOFF", 0.002)
    monkeypatch.setattr(gate, "FIRST_PAUSE", 0.002)
    for name, value in {"propagate": True, "handlers": []}.items():  # a command that runs in this process changes them
        monkeypatch.setattr(logging.getLogger("fleetable"), name, value)


@pytest.fixture
def servers():
    started = []

    def start(script=add):
        started.append(ScriptedServer(script, strict=True))
        return started[-1]

    yield start
    for server in started:
        server.close()
    assert not [words for server in started for words in server.refusals], "A vendor would refuse these requests."


@pytest.fixture
def server(servers):
    return servers()


@pytest.fixture
def study(tmp_path, server):
    """Makes a study of small sums. `model` adds to the scripted server's settings."""
    numbers = itertools.count()

    def make(script=None, *, model=None, protocol="chat", **settings):
        server.script = script or server.script
        return Bench(tmp_path / f"study{next(numbers)}", server.model(protocol, **model or {}), **settings)

    return make
