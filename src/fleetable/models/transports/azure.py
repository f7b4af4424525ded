"""Microsoft Foundry and Azure OpenAI. A model's name is that of its deployment."""

import time
from typing import Any

from fleetable.core.errors import Stopped
from fleetable.core.extras import require
from fleetable.core.network import ca_bundle
from fleetable.models.transports.cloud import CloudTransport
from fleetable.models.transports.direct import first_variable

_SCOPE = "https://ai.azure.com/.default"
_RENEW_BEFORE_SECONDS = 120


class Azure(CloudTransport):
    OTHER_KEY_VARIABLES = ("ANTHROPIC_FOUNDRY_API_KEY",)

    async def open(self) -> None:
        resource = self.base_url or first_variable("AZURE_OPENAI_ENDPOINT")
        if not resource:
            raise Stopped(
                f"{self.model.name} needs its resource's address, as in https://NAME.services.ai.azure.com. "
                "Set AZURE_OPENAI_ENDPOINT, then run the same command."
            )
        is_claude = self.protocol == "messages"
        resource = resource.rstrip("/").removesuffix("/v1").removesuffix("/openai").removesuffix("/anthropic")
        self.base_url = resource + ("/anthropic" if is_claude else "/openai/v1")
        self._credential: Any = None
        self._token: Any = None
        key = self.find_key()
        if is_claude:
            self.set_headers(self.codec.headers(key))
        else:
            self.set_headers({"api-key": key} if key else {})
        if not key and not self.signs_in_by_header:
            self._credential = await self.ask_library(_default_credential)

    async def sign(self, url: str, payload: bytes) -> dict[str, str]:
        if self._credential is None:
            return self.headers
        async with self.signing_in:
            if self._token is None or self._token.expires_on - time.time() < _RENEW_BEFORE_SECONDS:
                self._token = await self.ask_library(lambda: self._credential.get_token(_SCOPE))
                self.secrets.add(self._token.token)
        return self.headers | {"Authorization": f"Bearer {self._token.token}"}

    def how_to_sign_in(self) -> str:
        return f"{super().how_to_sign_in()}, or unset it and run `az login`"


def _default_credential() -> Any:
    return require("azure.identity", "azure").DefaultAzureCredential(connection_verify=ca_bundle() or True)
