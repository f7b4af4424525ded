"""Claude on Amazon Bedrock, through InvokeModel."""

import base64
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import quote

import msgspec

from fleetable.core.errors import Stopped
from fleetable.core.extras import require
from fleetable.core.messages import decode_object
from fleetable.models.transports.cloud import CloudTransport
from fleetable.models.transports.direct import first_variable

_ANTHROPIC_VERSION = "bedrock-2023-05-31"


class Bedrock(CloudTransport):
    async def open(self) -> None:
        self._credentials: Any = None
        key = self.find_key()
        self.set_headers({"Authorization": f"Bearer {key}"} if key else {})
        await self.ask_library(lambda: self._read_profile(needs_credentials=not key and not self.signs_in_by_header))
        if not self._region and (self._credentials or not self.base_url):
            raise Stopped(f"{self.model.name} needs a region. Set AWS_REGION, then run the same command.")
        self.base_url = self.base_url or f"https://bedrock-runtime.{self._region}.amazonaws.com"
        # Bedrock reads beta features from the body.
        self._betas = self.headers.pop("anthropic-beta", "")

    def route(self, body: dict[str, Any], headers: dict[str, str]) -> str:
        body.setdefault("anthropic_version", _ANTHROPIC_VERSION)
        betas = f"{self._betas},{headers.pop('anthropic-beta', '')}".replace(",", " ").split()
        if betas:
            body.setdefault("anthropic_beta", betas)
        method = "invoke-with-response-stream" if body.pop("stream", False) else "invoke"
        return self.url(f"/model/{quote(body.pop('model'), safe=':')}/{method}")

    async def sign(self, url: str, payload: bytes) -> dict[str, str]:
        if self._credentials is None:
            return self.headers
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        request = AWSRequest("POST", url, self.headers, payload)
        SigV4Auth(await self._current_credentials(), "bedrock", self._region).add_auth(request)
        return dict(request.headers.items())

    def events(self, content_type: str, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes] | None:
        if content_type == "application/vnd.amazon.eventstream":
            return _event_stream(chunks)
        return super().events(content_type, chunks)

    def how_to_sign_in(self) -> str:
        return "Run `aws sso login`, or set AWS_PROFILE, AWS's access keys or AWS_BEARER_TOKEN_BEDROCK"

    def _read_profile(self, *, needs_credentials: bool) -> None:
        session = require("botocore.session", "bedrock").Session()
        self._region = first_variable("AWS_REGION") or session.get_config_variable("region")
        if needs_credentials:
            self._credentials = session.get_credentials()
            if self._credentials is None:
                raise require("botocore.exceptions", "bedrock").NoCredentialsError()

    async def _current_credentials(self) -> Any:
        from botocore.credentials import RefreshableCredentials

        async with self.signing_in:
            if isinstance(self._credentials, RefreshableCredentials) and self._credentials.refresh_needed():
                current = await self.ask_library(self._credentials.get_frozen_credentials)
            else:
                current = self._credentials.get_frozen_credentials()
        self.secrets.add(current.secret_key, current.token or "")  # AWS quotes the headers of a badly signed request.
        return current


async def _event_stream(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Yield the Messages events inside AWS's binary frames."""
    from botocore.eventstream import EventStreamBuffer, ParserError

    frames = EventStreamBuffer()
    async for chunk in chunks:
        frames.add_data(chunk)
        try:
            for frame in frames:
                if frame.headers.get(":message-type") != "event":
                    yield _as_error_event(frame.headers, frame.payload)
                elif frame.headers.get(":event-type") == "chunk":
                    yield base64.b64decode(decode_object(frame.payload)["bytes"])
        except ParserError as error:
            raise ValueError(str(error)) from None


def _as_error_event(headers: dict[str, str], payload: bytes) -> bytes:
    kind = headers.get(":exception-type") or headers.get(":error-code")
    message = headers.get(":error-message") or payload.decode(errors="replace")
    return msgspec.json.encode({"type": "error", "error": {"type": kind, "message": message}})
