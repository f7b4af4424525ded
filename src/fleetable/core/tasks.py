"""Running coroutines."""

import asyncio
import contextvars
import threading
from collections.abc import Coroutine, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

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
    """Run to the end on a loop of its own, also from inside a notebook's loop. Ctrl-C cancels it cleanly."""
    result: Future[T] = Future()
    running: Future[asyncio.Task[Any]] = Future()

    async def main() -> T:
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
            task = running.result()
            task.get_loop().call_soon_threadsafe(task.cancel)
            result.exception()
        raise
