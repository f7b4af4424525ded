"""Signing in to an MCP server, through the SDK's OAuth client. Tokens stay in this process's memory."""

import asyncio
import logging
from contextlib import AsyncExitStack

from aiohttp import web
from mcp.client.auth import AuthorizationCodeResult, OAuthClientProvider
from mcp.shared.auth import OAuthClientInformationFull, OAuthClientMetadata, OAuthToken

from fleetable.core.secrets import Secrets

log = logging.getLogger(__name__)


class _TokenStore:
    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._tokens: OAuthToken | None = None
        self._client: OAuthClientInformationFull | None = None

    async def get_tokens(self) -> OAuthToken | None:
        return self._tokens

    async def set_tokens(self, tokens: OAuthToken) -> None:
        self._tokens = tokens
        self._secrets.add(tokens.access_token, tokens.refresh_token or "")

    async def get_client_info(self) -> OAuthClientInformationFull | None:
        return self._client

    async def set_client_info(self, client_info: OAuthClientInformationFull) -> None:
        self._client = client_info


async def sign_in(url: str, secrets: Secrets, stack: AsyncExitStack) -> OAuthClientProvider:
    """When the server asks for it, a person opens a link, and their browser comes back to a port on loopback."""
    returns: asyncio.Queue[AuthorizationCodeResult] = asyncio.Queue()

    async def back(request: web.BaseRequest) -> web.Response:
        if "code" not in request.query:
            return web.Response(status=400, text="Not signed in.")
        returns.put_nowait(
            AuthorizationCodeResult(
                code=request.query["code"], state=request.query.get("state"), iss=request.query.get("iss")
            )
        )
        return web.Response(text="You can close this page.")

    async def show(link: str) -> None:
        log.info("To sign in, open: %s", link)

    runner = web.ServerRunner(web.Server(back, access_log=None))
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    client = {
        "client_name": "fleetable",
        "redirect_uris": [f"http://127.0.0.1:{runner.addresses[0][1]}/callback"],
        "token_endpoint_auth_method": "none",
    }
    return OAuthClientProvider(url, OAuthClientMetadata.model_validate(client), _TokenStore(secrets), show, returns.get)
