"""What all work in one run shares: the journal, the budget, and the connections to models."""

import asyncio
import gc
import resource
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from sqlalchemy import URL

from fleetable.core.env_file import using_env_file
from fleetable.core.folder import Folder
from fleetable.core.prompts import defaulting_to_prompts
from fleetable.core.registry import import_attribute
from fleetable.journal import location
from fleetable.journal.budget import Budget
from fleetable.journal.ledger import Ledger
from fleetable.journal.provenance import settle_prompt_version
from fleetable.journal.store import Store
from fleetable.journal.writer import Writer
from fleetable.models.limiter import Limiter
from fleetable.models.model import Model
from fleetable.models.prices import tariff_for
from fleetable.models.settings import ModelSettings
from fleetable.runtime.prices import check_prices

if TYPE_CHECKING:
    import aiohttp

    from fleetable.models.batches.batcher import Batcher
    from fleetable.models.transports.direct import Transport

T = TypeVar("T")


class Runtime:
    """Every model call goes through one of these. `open_runtime` makes it."""

    def __init__(self, folder: Folder, writer: Writer, ledger: Ledger, http: "aiohttp.ClientSession") -> None:
        self.folder = folder
        self.store = writer.store
        self.writer = writer
        self.ledger = ledger
        self.http = http
        self.cleanup = AsyncExitStack()
        self.limiters: dict[tuple[str, str], Limiter] = {}
        self._shared: dict[Hashable, asyncio.Future[Any]] = {}

    def reading_from(self, folder: Folder | None) -> "Runtime":
        """This runtime, for work whose files are in another folder. With None, it is this runtime itself."""
        return folder.once(("runtime", self), lambda: _InOtherFolder(self, folder)) if folder else self

    async def shared(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        """Make a thing once for the whole run, however many trials ask for it at once."""
        if key not in self._shared:
            self._shared[key] = asyncio.ensure_future(make())
            self.cleanup.callback(self._shared[key].cancel)
        made = self._shared[key]
        return made.result() if made.done() else await asyncio.shield(made)

    async def model(self, settings: ModelSettings) -> Model:
        return await self.shared((settings.key, settings.api_key_env, settings.protocol), lambda: self._open(settings))

    async def _open(self, settings: ModelSettings) -> Model:
        from fleetable.models.endpoint import open_endpoint

        check_prices(self.ledger.budget, [settings])
        endpoint = await open_endpoint(settings, self.http, self.folder.root)
        # Vendors limit each model apart.
        limited = (endpoint.transport.base_url, settings.model_id)
        limiter = self.limiters.setdefault(limited, Limiter(settings.provider.calls_at_once))
        batcher = await self._batcher(endpoint.transport) if settings.batch else None
        return Model(settings, endpoint, limiter, self.ledger, tariff_for(settings), batcher)

    async def _batcher(self, transport: "Transport") -> "Batcher":
        """All arms and epochs that use one model share its batches."""
        from fleetable.models.batches.batcher import Batcher, route_of

        async def open_batcher() -> Batcher:
            api = import_attribute(str(transport.model.provider.batches))(transport)
            batcher = Batcher(api, self.writer, self.ledger)
            self.cleanup.push_async_callback(batcher.close)
            await batcher.open()
            return batcher

        return await self.shared(("batches", route_of(transport)), open_batcher)


class _InOtherFolder(Runtime):
    """It shares the journal, the budget and the models. What is made from files, such as an MCP server, is its own."""

    def __init__(self, runtime: Runtime, folder: Folder) -> None:
        super().__init__(folder, runtime.writer, runtime.ledger, runtime.http)
        self.cleanup = runtime.cleanup
        self.limiters = runtime.limiters
        self._runtime = runtime

    async def model(self, settings: ModelSettings) -> Model:
        return await self._runtime.model(settings)


@asynccontextmanager
async def open_runtime(
    folder: Folder, budget: Budget, models: Iterable[ModelSettings] = (), *, store_url: URL | None = None
) -> AsyncIterator[Runtime]:
    """Open the folder's journal under a budget.

    The prices of `models` are checked at once, and those of any other model before its first call.
    """
    from fleetable.core.network import open_session  # aiohttp is slow to import, and reading results never needs it

    check_prices(budget, models)
    _allow_many_connections()
    async with AsyncExitStack() as stack:
        stack.enter_context(_collecting_seldom())
        stack.enter_context(using_env_file(folder.env_file))
        store = Store(folder.state, url=store_url)
        stack.callback(store.close)
        stack.enter_context(defaulting_to_prompts(settle_prompt_version(store)))
        writer = Writer(store)
        ledger = Ledger(writer, budget)
        stack.callback(ledger.leave)
        stack.push_async_callback(writer.close)
        stack.push_async_callback(ledger.close)
        http = await stack.enter_async_context(open_session(limit=0))
        runtime = Runtime(folder, writer, ledger, http)
        await stack.enter_async_context(runtime.cleanup)
        yield runtime


@asynccontextmanager
async def open_temporary_runtime(budget: Budget, models: Iterable[ModelSettings] = ()) -> AsyncIterator[Runtime]:
    """Open a runtime for a test that must ask afresh. Its journal is a SQLite file that is deleted at the end."""
    with tempfile.TemporaryDirectory(prefix="fleetable-") as name:
        state = Path(name)
        url = location.parse("sqlite", state)
        async with open_runtime(Folder(Path.cwd(), state), budget, models, store_url=url) as runtime:
            yield runtime


def _allow_many_connections() -> None:
    """Each call in flight holds a descriptor, and the usual soft limit is 1,024 or less."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Calls in flight hold many young objects, and by default the collector would scan them over and over."""
    before = gc.get_threshold()
    gc.set_threshold(max(before[0], 50_000) if before[0] else 0)
    try:
        yield
    finally:
        if before[0] < 50_000:  # otherwise a run beside this one set it, and will put it back
            gc.set_threshold(*before)
