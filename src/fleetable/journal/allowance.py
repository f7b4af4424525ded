"""The lowest scopes of a budget: the tokens that a trial, and each agent in it, may use."""

import asyncio


class Allowance:
    """A cap on tokens that shortens replies to fit, where the ledger would stop the run.

    Its state depends on the order of concurrent calls, so it is read only inside a step.
    """

    __slots__ = ("_capped", "_held", "_limit", "_settled", "_used")

    def __init__(self, limit: int | None = None, parent: "Allowance | None" = None, used: int = 0) -> None:
        self._limit = limit or 0
        self._used = used
        self._held = 0
        self._settled: asyncio.Event = parent._settled if parent else asyncio.Event()
        self._capped: tuple[Allowance, ...] = parent._capped if parent else ()
        """This allowance and those above it, as far as they have a limit."""
        if limit is not None:
            self._capped = (self, *self._capped)

    def scope(self, limit: int | None, used: int = 0) -> "Allowance":
        """Give a smaller allowance, whose use counts against this one too."""
        return self if limit is None else Allowance(limit, self, used)

    @property
    def left(self) -> int | None:
        """The tokens that are left under the tightest limit, or None if there is no limit."""
        if not self._capped:
            return None
        return min(scope._limit - scope._used for scope in self._capped)

    async def hold(self, prompt: int, output: int) -> int:
        """Set tokens aside for a call, and say how many of them the reply may use: zero if none are left."""
        while (left := self.left) is not None:
            output = min(output, left - prompt)
            if output <= 0:
                return 0
            if all(scope._used + scope._held + prompt + output <= scope._limit for scope in self._capped):
                for scope in self._capped:
                    scope._held += prompt + output
                break
            self._settled.clear()
            await self._settled.wait()
        return output

    def settle(self, held: int, used: int) -> None:
        """Give back what a call held, and charge what it used."""
        for scope in self._capped:
            scope._held -= held
            scope._used += used
        self._settled.set()
