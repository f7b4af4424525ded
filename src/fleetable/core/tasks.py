"""Running coroutines."""

import asyncio
import contextvars
import logging
import threading
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from fleetable.core import interrupt

log = logging.getLogger(__name__)

T = TypeVar("T")


async def gather(coroutines: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
    """Let all finish, then raise the first failure in the order given, so timing can't change what happens."""
    if len(coroutines) == 1:
        return [await coroutines[0]]
    results: list[Any] = await asyncio.gather(*coroutines, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run to the end on a loop of its own, also from inside a notebook's loop.

    The first Ctrl-C cancels it once the calls in flight have finished. The second cancels it at once.
    """
    state = interrupt.Interrupt()
    result: Future[T] = Future()
    running: Future[asyncio.Task[Any]] = Future()

    async def main() -> T:
        interrupt.CURRENT.set(state)
        running.set_result(asyncio.current_task())  # pyright: ignore[reportArgumentType]
        return await coroutine

    def work() -> None:
        try:
            result.set_result(asyncio.run(main()))
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="fleetable", daemon=True).start()
    try:
        return result.result()
    except KeyboardInterrupt:
        if not result.done():
            _wind_down(running.result(), state, result)
        raise


def _wind_down(task: asyncio.Task[Any], state: interrupt.Interrupt, result: Future[Any]) -> None:
    def cancel(_: object = None) -> None:
        if not task.cancelling():  # a second cancellation would cut short the journal's last commit
            task.cancel()

    def drain() -> None:
        state.is_asked = True
        if state.in_flight:
            log.info("Waiting for the calls in flight (%d). Press Ctrl-C again to stop at once.", state.in_flight)
        asyncio.ensure_future(state.drain()).add_done_callback(cancel)

    def on_the_loop(action: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # the job ended just now, and its loop is closed
            task.get_loop().call_soon_threadsafe(action)

    try:
        on_the_loop(drain)
        result.exception()
    except KeyboardInterrupt:
        on_the_loop(cancel)
        result.exception()
