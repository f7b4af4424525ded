"""Google's two hosts: the Gemini API, which takes a key, and Vertex AI, which also serves Claude."""

from typing import Any
from urllib.parse import quote

from fleetable.core.errors import Stopped
from fleetable.core.extras import require
from fleetable.core.network import ca_bundle
from fleetable.models.transports.cloud import CloudTransport
from fleetable.models.transports.direct import Transport, first_variable

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_ANTHROPIC_VERSION = "vertex-2023-10-16"


class Gemini(Transport):
    OTHER_KEY_VARIABLES = ("GOOGLE_API_KEY",)

    async def open(self) -> None:
        await super().open()
        self.base_url = self.base_url.removesuffix("/v1beta")

    def route(self, body: dict[str, Any], headers: dict[str, str]) -> str:
        return self.url(f"/v1beta/models/{_take_model(body)}:{_take_gemini_method(body)}")


class Vertex(CloudTransport):
    async def open(self) -> None:
        location = first_variable("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION") or "global"
        project = first_variable("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID")
        self.base_url = (self.base_url or _vertex_host(location)).removesuffix("/v1")
        self._credentials: Any = None
        token = self.find_key()
        self.set_headers({"Authorization": f"Bearer {token}"} if token else {})
        if not token and not self.signs_in_by_header:
            project_of_credentials = await self.ask_library(self._find_credentials)
            project = project or project_of_credentials
        if not project:
            raise Stopped(f"{self.model.name} needs a project. Set GOOGLE_CLOUD_PROJECT, then run the same command.")
        self._publishers = f"/v1/projects/{project}/locations/{location}/publishers"

    def route(self, body: dict[str, Any], headers: dict[str, str]) -> str:
        model = _take_model(body)
        if self.protocol == "gemini":
            return self.url(f"{self._publishers}/google/models/{model}:{_take_gemini_method(body)}")
        body.setdefault("anthropic_version", _ANTHROPIC_VERSION)
        method = "streamRawPredict" if body.get("stream") else "rawPredict"
        return self.url(f"{self._publishers}/anthropic/models/{model}:{method}")

    async def sign(self, url: str, payload: bytes) -> dict[str, str]:
        if self._credentials is None:
            return self.headers
        async with self.signing_in:
            if not self._credentials.valid:
                await self.ask_library(lambda: self._credentials.refresh(self._token_client))
                self.secrets.add(self._credentials.token)
        headers = dict(self.headers)
        self._credentials.apply(headers)
        return headers

    def how_to_sign_in(self) -> str:
        return "Run `gcloud auth application-default login` or set GOOGLE_APPLICATION_CREDENTIALS"

    def _find_credentials(self) -> str | None:
        """Find the application's default credentials, and give their project."""
        session = require("requests", "vertex").Session()
        session.verify = ca_bundle() or True
        self._token_client = require("google.auth.transport.requests", "vertex").Request(session)
        auth = require("google.auth", "vertex")
        self._credentials, project = auth.default(scopes=[_SCOPE], request=self._token_client)
        return project


def _vertex_host(location: str) -> str:
    if location == "global":
        return "https://aiplatform.googleapis.com"
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{location}-aiplatform.googleapis.com"


def _take_model(body: dict[str, Any]) -> str:
    return quote(body.pop("model").removeprefix("models/"), safe="@")


def _take_gemini_method(body: dict[str, Any]) -> str:
    return "streamGenerateContent?alt=sse" if body.pop("stream", False) else "generateContent"
