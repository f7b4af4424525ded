"""Models on this machine."""

from contextlib import suppress

import aiohttp
import msgspec

from fleetable.core.errors import shorten
from fleetable.core.threads import call
from fleetable.models.transports.direct import Transport


class InProcess(Transport):
    """llama.cpp, which is started in this process."""

    async def open(self) -> None:
        from fleetable.models.local.server import serve

        self.base_url, key = await call(serve, self.model.model_id, self.study_root)
        self.secrets.add(key)
        self.set_headers(self.codec.headers(key))


class _OllamaVersion(msgspec.Struct):
    version: str


class Ollama(Transport):
    async def open(self) -> None:
        """Also ask Ollama for its version, which its replies don't name."""
        await super().open()
        url = f"{self.base_url.removesuffix('/v1')}/api/version"
        timeout = aiohttp.ClientTimeout(total=10)
        with suppress(aiohttp.ClientError, TimeoutError, msgspec.DecodeError, UnicodeDecodeError):
            async with self.session.get(url, headers=self.headers, timeout=timeout, allow_redirects=False) as response:
                reply = msgspec.json.decode(await response.content.read(1000), type=_OllamaVersion)
            self.server_version = f"ollama {shorten(reply.version, 40)}"
