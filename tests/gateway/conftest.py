import asyncio
import queue
import threading

import pytest

from fleetable.agent.settings import Limits
from fleetable.gateway.serve import serve
from fleetable.models.settings import ModelSettings
from tests.gateway.test_serve import TOKEN


@pytest.fixture
def gateway(server, tmp_path):
    loop, tasks = asyncio.new_event_loop(), []
    threading.Thread(target=loop.run_forever, daemon=True).start()

    async def start(*arguments):
        tasks.append(asyncio.create_task(serve(*arguments)))

    async def stop():
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def open_one(protocol="chat", context=None, limits=None, **model):
        ready, limits = queue.Queue(), Limits(**{"retries": 1} | (limits or {}))
        upstream = ModelSettings(**server.model(protocol, **model))
        asyncio.run_coroutine_threadsafe(start(upstream, limits, context, tmp_path, 0, TOKEN, ready.put), loop)
        return ready.get(timeout=60)

    yield open_one
    asyncio.run_coroutine_threadsafe(stop(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
