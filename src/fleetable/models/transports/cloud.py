"""What the clouds share: without a key, each one's own library signs in."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from fleetable.core.errors import FleetableError, describe, shorten
from fleetable.core.threads import call
from fleetable.models.failures import Failure
from fleetable.models.transports.direct import Transport

T = TypeVar("T")


class CloudTransport(Transport):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.signing_in = asyncio.Lock()
        """A thousand calls that find a token expired must renew it only once."""

    async def ask_library(self, function: Callable[[], T]) -> T:
        """Run a part of the cloud's library, which may block on the network, and may fail in ways of its own."""
        try:
            return await call(function)
        except FleetableError:
            raise
        except Exception as error:
            detail = self.secrets.scrub(" ".join(describe(error).split()))
            raise Failure("credentials", f"signing in failed: {shorten(detail, 500)}") from None
