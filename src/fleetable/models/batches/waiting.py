"""How a caller waits for a batch. A study's runner has its own way, since it knows what its other trials are doing."""

import asyncio
from contextvars import ContextVar


class Waiter:
    """The plain way, for work outside a study's runner."""

    async def wait(self, answer: asyncio.Future[bool], *, may_leave: bool) -> None:
        """Wait for `answer`, which says whether the call got a reply.

        With `may_leave`, this may raise instead, and have the call made again once that is known.
        """
        await asyncio.shield(answer)

    def expects_more_calls(self) -> bool:
        """Say whether other work is under way that may soon have a call for the same batch."""
        return False


WAITER = ContextVar("waiter", default=Waiter())  # noqa: B039
