"""The lowest scopes of a budget: the tokens that a trial, and each agent in it, may use."""

import asyncio


class Allowance:
    """A cap on tokens that shortens replies to fit, where the ledger would stop the run.

    Its state depends on the order of concurrent calls, so it is read only inside a step.
    """

    __slots__ = ("capped", "held", "limit", "settled", "used")

    def __init__(self, limit: int | None = None, parent: "Allowance | None" = None, used: int = 0) -> None:
        self.limit = limit or 0
        self.used = used
        self.held = 0
        self.settled: asyncio.Event = parent.settled if parent else asyncio.Event()
        self.capped: tuple[Allowance, ...] = parent.capped if parent else ()
        """This allowance and those above it, as far as they have a limit."""
        if limit is not None:
            self.capped = (self, *self.capped)

    def scope(self, limit: int | None, used: int = 0) -> "Allowance":
        """Give a smaller allowance, whose use counts against this one too."""
        return self if limit is None else Allowance(limit, self, used)

    @property
    def left(self) -> int | None:
        """The tokens that are left under the tightest limit, or None if there is no limit."""
        if not self.capped:
            return None
        return min(scope.limit - scope.used for scope in self.capped)

    async def hold(self, prompt: int, output: int) -> int:
        """Set tokens aside for a call, and say how many of them the reply may use: zero if none are left."""
        while (left := self.left) is not None:
            output = min(output, left - prompt)
            if output <= 0:
                return 0
            if all(scope.used + scope.held + prompt + output <= scope.limit for scope in self.capped):
                for scope in self.capped:
                    scope.held += prompt + output
                break
            self.settled.clear()
            await self.settled.wait()
        return output

    def settle(self, held: int, used: int) -> None:
        """Give back what a call held, and charge what it used."""
        for scope in self.capped:
            scope.held -= held
            scope.used += used
        self.settled.set()
