"""Calls to users' functions, which may block."""

import asyncio
import contextvars
import inspect
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await an async function, or run a plain one on a thread of its own.

    A pool would not do: a few stuck functions would fill it, and would keep the process from exiting.
    """
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    return await _run(partial(function, *args, **kwargs), _start_thread)


class OwnThread:
    """Runs an object's plain methods on one thread, as a SQLite connection and many other libraries require."""

    def __init__(self) -> None:
        self._work: queue.SimpleQueue[Callable[[], None] | None] | None = None

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if inspect.iscoroutinefunction(function):
            return await function(*args, **kwargs)
        if self._work is None:
            self._work = queue.SimpleQueue()
            _start_thread(partial(_work_through, self._work))
        try:
            return await _run(partial(function, *args, **kwargs), self._work.put)
        except asyncio.CancelledError:  # The function may be stuck, so the next one gets a new thread.
            self.close()
            raise

    def close(self) -> None:
        if self._work:
            self._work.put(None)
            self._work = None


def _start_thread(work: Callable[[], None]) -> None:
    threading.Thread(target=work, daemon=True).start()


def _work_through(waiting: queue.SimpleQueue[Callable[[], None] | None]) -> None:
    for work in iter(waiting.get, None):
        work()


async def _run(function: Callable[[], Any], submit: Callable[[Callable[[], None]], None]) -> Any:
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function())
        except (SystemExit, StopIteration) as error:  # asyncio can carry neither
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)

    submit(partial(contextvars.copy_context().run, work))
    result = await asyncio.wrap_future(future)
    return await result if inspect.isawaitable(result) else result
