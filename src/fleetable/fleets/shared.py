"""State that a fleet's agents share. It lives in memory, and the journal holds each change in order."""

import asyncio
import inspect
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar, get_type_hints

import msgspec
from msgspec import Raw, Struct

from fleetable.journal.branch import current
from fleetable.journal.steps import Step

S = TypeVar("S")
T = TypeVar("T")
P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])

CHANGE = "change:"
"""This starts the kind of each step that changed shared state. The name of the state follows it."""
_OPERATION = "__fleetable_operation__"


def operation(name: str) -> Callable[[F], F]:
    """Give a method of shared state the name that the journal stores, so that the method can be renamed later.

    A method without this decorator is stored under its own name.
    """

    def mark(method: F) -> F:
        setattr(method, _OPERATION, name)
        return method

    return mark


class Change(Struct):
    """One change to shared state, as the journal stores it."""

    order: int
    method: str
    arguments: list[Any]
    result: Raw
    time: float


class Shared(Generic[S]):
    """An object whose methods run as steps. They take and return what JSON can hold, and read no clock or randomness.

    A resumed fleet finds every recorded change already made, while its agents still catch up. So the fleet's own code
    looks at the state only through these methods, until all of its tasks have ended.
    """

    def __init__(self, name: str, state: S, recorded: Iterable[Change]) -> None:
        self._name = name
        self._state = state
        self._order = 0
        self._waiting: dict[asyncio.Future[float], Callable[[], Any]] = {}
        for change in recorded:
            apply(state, change.method, change.arguments)
            self._order = change.order

    async def change(self, method: Callable[Concatenate[S, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a method that changes the state. It must not raise after it has changed anything."""
        signature = _signature(method)
        arguments = _arguments(method, args, kwargs)
        branch = current()

        async def effect() -> Change:  # It has no `await`, so the change commits with its step.
            result = Raw(msgspec.json.encode(apply(self._state, signature.name, arguments)))
            self._order += 1
            for wait, is_ready in self._waiting.items():
                if not wait.done() and is_ready():
                    wait.set_result(branch.clock)
            return Change(self._order, signature.name, arguments, result, time.time())

        change = await branch.steps.run(CHANGE + self._name, (signature.name, arguments), effect, Change)
        return msgspec.json.decode(change.result, type=signature.result)

    async def read(self, method: Callable[Concatenate[S, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a method that changes nothing."""
        return await self._look(method, _arguments(method, args, kwargs), until_true=False)

    async def wait(self, method: Callable[Concatenate[S, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Wait until a method that changes nothing has a true result. It runs after every change, so keep it quick."""
        return await self._look(method, _arguments(method, args, kwargs), until_true=True)

    async def _look(self, method: Callable[..., Any], arguments: list[Any], *, until_true: bool) -> Any:
        signature = _signature(method)
        branch = current()

        def look() -> Any:
            return method(self._state, *arguments)

        async def effect() -> tuple[Raw, float]:
            changed_at = 0.0
            found = look()
            while until_true and not found:
                wait: asyncio.Future[float] = asyncio.Future()
                self._waiting[wait] = look
                try:
                    changed_at = await branch.pause(wait)
                finally:
                    del self._waiting[wait]
                await branch.steps.wait_for_turn()
                found = look()
            return Raw(msgspec.json.encode(found)), changed_at

        kind = f"wait:{self._name}" if until_true else f"read:{self._name}"
        seen, changed_at = await branch.steps.run(kind, (signature.name, arguments), effect, tuple[Raw, float])
        branch.clock = max(branch.clock, changed_at)
        return msgspec.json.decode(seen, type=signature.result)


class Count:
    """Shared state that numbers agents, in an order that a later run finds again."""

    last = 0

    @operation("next")
    def next(self) -> int:
        self.last += 1
        return self.last


def recorded_changes(steps: Iterable[Step]) -> dict[str, list[Change]]:
    """Return the changes to each shared state by its name, in the order in which they were made."""
    found: defaultdict[str, list[Change]] = defaultdict(list)
    for step in steps:
        if step.kind.startswith(CHANGE) and step.state == "done":
            found[step.kind.removeprefix(CHANGE)].append(msgspec.json.decode(step.result, type=Change))
    return {name: sorted(changes, key=lambda change: change.order) for name, changes in found.items()}


def apply(state: object, name: str, arguments: list[Any]) -> Any:
    """Call the operation of this name. Arguments pass through JSON on the first run too, so every run gets the same."""
    method = _method_named(type(state), name)
    types = _signature(method).parameters
    return method(state, *(msgspec.convert(value, kind) for value, kind in zip(arguments, types, strict=False)))


class _Signature(NamedTuple):
    name: str
    parameters: list[Any]
    result: Any


@cache
def _signature(method: Callable[..., Any]) -> _Signature:
    hints = get_type_hints(method)
    parameters = list(inspect.signature(method).parameters)[1:]
    return _Signature(
        name=getattr(method, _OPERATION, method.__name__),
        parameters=[hints.get(parameter, Any) for parameter in parameters],
        result=hints.get("return", Any),
    )


@cache
def _method_named(state_class: type, name: str) -> Callable[..., Any]:
    for base in state_class.__mro__:
        for attribute, method in vars(base).items():
            if getattr(method, _OPERATION, None) == name:
                return getattr(state_class, attribute)  # A subclass may override it.
    return getattr(state_class, name)


def _arguments(method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    if kwargs:
        bound = inspect.signature(method).bind(None, *args, **kwargs)
        bound.apply_defaults()
        args = bound.args[1:]
    return msgspec.json.decode(msgspec.json.encode(args))
