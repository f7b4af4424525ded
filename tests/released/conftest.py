import pytest

from tests.released.cases import environment


@pytest.fixture(autouse=True)
def _as_when_recorded(tmp_path, monkeypatch, server):
    for name, value in environment(server, tmp_path).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
