"""The usual transport, which the others extend: a protocol's own path under a base URL, with a key in a header."""

import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import urlsplit

import aiohttp

from fleetable.core.errors import InputError, Stopped
from fleetable.core.secrets import Secrets, fill_variables, is_web_address
from fleetable.core.setting_names import setting_name
from fleetable.models import protocols
from fleetable.models.settings import ModelSettings
from fleetable.models.transports.events import server_sent_events

_SIGN_IN_HEADERS = ("authorization", "api-key")


class Transport:
    OTHER_KEY_VARIABLES: ClassVar[tuple[str, ...]] = ()
    """The variables that the vendor's SDK also reads a key from."""

    def __init__(self, model: ModelSettings, session: aiohttp.ClientSession, study_root: Path) -> None:
        self.model = model
        self.session = session
        self.study_root = study_root
        self.protocol = model.protocol
        self.codec = protocols.codec(self.protocol)
        self.secrets = Secrets()
        self.base_url = _filled_url(model) or model.provider.base_url
        self.headers: dict[str, str] = {}
        """The headers of every call. `open` sets them."""
        self.server_version = ""
        """The server's name and version, where its replies don't give them."""

    async def open(self) -> None:
        """Find the address and the credentials, once, before the first call."""
        key = self.find_key()
        if not key and self.model.provider.key_env and not self.model.base_url and not self.signs_in_by_header:
            raise self._missing_key(self.model.provider.key_env)
        self.set_headers(self.codec.headers(key))

    def route(self, body: dict[str, Any], headers: dict[str, str]) -> str:
        """Give a call's URL. A transport may move things between the URL, the body and the call's own headers."""
        return self.url(self.codec.PATH)

    async def sign(self, url: str, payload: bytes) -> dict[str, str]:
        """Give the headers of one attempt, with any credentials that expire."""
        return self.headers

    def events(self, content_type: str, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes] | None:
        """Split a streamed reply into the JSON of its events. A reply that is not a stream gives nothing."""
        return server_sent_events(chunks) if content_type == "text/event-stream" else None

    def how_to_sign_in(self) -> str:
        """Say what to do about refused credentials, as the start of a sentence."""
        variable = self.model.api_key_env or self.model.provider.key_env
        return f"Put a valid key in {variable or 'a variable named by ' + setting_name('model.api_key_env')}"

    def url(self, path: str) -> str:
        """Add a path to the base URL. Either may have a query."""
        base, _, query = self.base_url.partition("?")
        if not query:
            return base + path
        return f"{base}{path}{'&' if '?' in path else '?'}{query}"

    @property
    def signs_in_by_header(self) -> bool:
        return any(name.lower() in _SIGN_IN_HEADERS for name in self.model.headers)

    def find_key(self) -> str | None:
        """Read the key. A study that signs in through its own header doesn't also send the vendor's usual key."""
        if self.model.api_key_env:
            names = [self.model.api_key_env]
        elif self.signs_in_by_header:
            names = []
        else:
            names = [self.model.provider.key_env or "", *self.OTHER_KEY_VARIABLES]
        key = first_variable(*names)
        if self.model.api_key_env and not key:
            raise self._missing_key(self.model.api_key_env)
        self.secrets.add(key or "")
        return key

    def set_headers(self, own: dict[str, str]) -> None:
        """Set the headers of every call. The study's win over the transport's own."""
        self.headers = {"Content-Type": "application/json", **own, **self.secrets.fill(self.model.headers)}
        if not all(text.isprintable() for header in self.headers.items() for text in header):
            raise InputError(
                f"The key or a header of {self.model.name} holds a line break or control character. Remove it."
            )

    def _missing_key(self, variable: str) -> Stopped:
        return Stopped(f"{self.model.name} needs a key. Set {variable}, then run the same command.")


def first_variable(*names: str) -> str | None:
    """Give the value of the first of these environment variables that is set."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)


def _filled_url(model: ModelSettings) -> str | None:
    if not model.base_url:
        return None
    url = fill_variables(model.base_url).rstrip("/")
    if not is_web_address(url) or "@" in urlsplit(url).netloc:
        raise InputError(
            f"{setting_name('model.base_url')} is {model.base_url}, which should come out as a URL with no password, "
            "as in http://127.0.0.1:8000/v1. Correct the variable."
        )
    return url
