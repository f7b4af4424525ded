"""The gateway as a server of its own."""

import asyncio
import uuid
from collections.abc import Callable
from pathlib import Path

from fleetable.agent.context.cliff import Cliff
from fleetable.agent.settings import Limits
from fleetable.agent.trial import MAIN
from fleetable.core.folder import Folder
from fleetable.core.loopback import serving
from fleetable.gateway.server import Gateway
from fleetable.journal.budget import Budget
from fleetable.journal.steps import Steps
from fleetable.models.calls import Request
from fleetable.models.settings import ModelSettings
from fleetable.runtime.client import ModelClient
from fleetable.runtime.jobs import new_job
from fleetable.runtime.runtime import open_runtime
from fleetable.runtime.tally import Tally

PREFIX = "served-"
"""This starts the id under which each conversation's steps are kept."""


async def serve(
    model: ModelSettings,
    limits: Limits,
    context: Cliff | None,
    folder: Path,
    port: int,
    token: str,
    ready: Callable[[str], None],
) -> None:
    """Serve until cancelled. `ready` is given the server's address once it listens."""
    async with open_runtime(Folder(folder), Budget.of(limits), [model]) as runtime:
        await runtime.model(model)

        def open_client(_: Request) -> ModelClient:
            steps = Steps(new_job(runtime, PREFIX + uuid.uuid4().hex), MAIN)
            return ModelClient(runtime, steps, model, Tally(), limits.retries)

        async with serving(Gateway(model, token, open_client, context).runner(), port) as url:
            ready(url)
            await asyncio.Event().wait()
