"""One module for each wire protocol, each with the names that `Codec` lists."""

from importlib import import_module
from typing import Any, Protocol, cast

from fleetable.models.calls import Request
from fleetable.models.protocols.reader import Reader
from fleetable.models.settings import ModelSettings


class Codec(Protocol):
    PATH: str

    def headers(self, key: str | None) -> dict[str, str]: ...

    def encode(self, request: Request, model: ModelSettings) -> dict[str, Any]: ...

    def ask_for_reasoning(self, body: dict[str, Any], model: ModelSettings) -> None:
        """Add to a body the request for a summary of the model's reasoning, which vendors otherwise leave out."""

    def reader(self) -> Reader: ...


def codec(protocol: str) -> Codec:
    return cast(Codec, import_module(f"{__name__}.{protocol}"))
