"""What the gateway adds to a call that it makes for a client."""

from typing import Any, Protocol

from fleetable.models.calls import Request
from fleetable.models.protocols.reader import Reader


class Relay(Protocol):
    """A call that is made for someone else, who words the request and follows the reply."""

    headers: dict[str, str]
    unread_images: int
    """How many images the request holds whose size is not known here."""
    started: bool
    """Whether part of a reply has been passed on, so the call can't be tried again."""

    def body(self, request: Request) -> dict[str, Any]: ...

    async def watch(self, reader: Reader, data: bytes, *, streamed: bool) -> None:
        """This is called with each stream event's data, or with a whole reply, once the reader has taken it in."""
