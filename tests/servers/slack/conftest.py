import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from fleetable.servers.slack import thread
from fleetable.servers.slack.app import serve
from fleetable.servers.slack.config import Config
from tests.support.slack import ENV, Slack, until


@pytest.fixture
async def slack(monkeypatch):
    for name, value in ENV.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("SLACK_APP_TOKEN", raising=False)
    monkeypatch.setattr(thread, "TICK_SECONDS", 0.02)
    monkeypatch.setattr(thread, "RETRY_SECONDS", 0.02)
    async with Slack() as slack:
        yield slack


@pytest.fixture
def configure(tmp_path, server):
    def write(script, **settings):
        server.script = script
        (tmp_path / "coworker.yaml").write_text(
            json.dumps({"model": server.model(max_tokens=20), **settings}, indent=1)
        )

    return write


@pytest.fixture
def coworker(tmp_path, slack, configure):
    """`fleetable slack`, in this process."""

    @asynccontextmanager
    async def run(script, port=0, **settings):
        configure(script, **settings)
        said = []
        serving = asyncio.create_task(serve(Config(tmp_path), port, f"{slack.url}/api", said.append))
        try:
            await until(lambda: said or (serving.done() and serving.result()))
            slack.events_url = said[0].split()[-1]
            yield
        finally:
            serving.cancel()
            await asyncio.wait([serving])

    return run
