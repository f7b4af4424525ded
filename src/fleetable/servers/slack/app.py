"""The Slack app runs on slack-bolt, over Socket Mode or the Events API."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web
from filelock import FileLock
from slack_bolt.adapter.aiohttp import to_aiohttp_response, to_bolt_request
from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp
from slack_bolt.authorization import AuthorizeResult
from slack_sdk.http_retry.builtin_async_handlers import AsyncRateLimitErrorRetryHandler
from slack_sdk.web.async_client import AsyncWebClient

from fleetable.core.errors import InputError, Stopped, describe
from fleetable.core.files import write_whole
from fleetable.core.loopback import serving
from fleetable.core.network import proxy_for, tls_context
from fleetable.servers.slack.config import Config
from fleetable.servers.slack.router import SlackRouter, open_router
from fleetable.servers.slack.thread import SLACK_ERRORS, refusal_of

PATH = "/slack/events"
PORT = 3000
RATE_RETRIES = 8


async def serve(config: Config, port: int | None, api_url: str | None, ready: Callable[[str], None]) -> None:
    """Serve until cancelled. With a port, or with no app token, events come by the Events API."""
    config.check()
    app_token = os.environ.get("SLACK_APP_TOKEN", "").strip() if port is None else ""
    token = _secret("SLACK_BOT_TOKEN", "the bot token, xoxb-…")
    secret = ""
    if not app_token:
        secret = _secret("SLACK_SIGNING_SECRET", "the app's signing secret, or SLACK_APP_TOKEN for Socket Mode")
    quiet = logging.getLogger("slack_bolt")
    quiet.setLevel(logging.ERROR)
    # Only a refusal for rate is retried here. After a broken connection, a message may have been posted already.
    retries: Any = [AsyncRateLimitErrorRetryHandler(RATE_RETRIES)]
    base_url = f"{(api_url or AsyncWebClient.BASE_URL).rstrip('/')}/"
    client = AsyncWebClient(token, base_url, ssl=tls_context(), retry_handlers=retries, logger=quiet)
    client.proxy = proxy_for(base_url)  # The SDK's own choice ignores NO_PROXY.
    write_whole(config.state / ".gitignore", "*\n")
    lock = FileLock(config.state / "slack.lock", blocking=False)
    try:
        lock.acquire()
    except TimeoutError:
        raise Stopped(f"Another `fleetable slack` is running in {config.root}.") from None
    try:
        me = await _startup_request("SLACK_BOT_TOKEN", client.auth_test())
        async with open_router(config, client, me["user_id"]) as router:
            app = _bolt(router, client, me, secret, quiet)
            async with (
                _by_socket(app, app_token) if app_token else _by_http(app, PORT if port is None else port) as how
            ):
                ready(how)
                await asyncio.Future()
    finally:
        lock.release()


def _bolt(router: SlackRouter, client: AsyncWebClient, me: Any, secret: str, logger: logging.Logger) -> AsyncApp:
    async def authorize() -> AuthorizeResult:
        """Bolt's own would ask Slack again, within the first event's three seconds."""
        return AuthorizeResult.from_auth_test_response(bot_token=client.token, auth_test_response=me)

    app = AsyncApp(
        name="slack_bolt.app",  # Bolt gives the logger of this name its own level
        client=client,
        authorize=authorize,
        logger=logger,
        signing_secret=secret,
        request_verification_enabled=bool(secret),  # a socket is opened with our token, and has no signatures
        process_before_response=True,
    )

    async def on_message(event: dict[str, Any]) -> None:
        await router.on_message(event.get("channel", ""), event)

    async def on_button(ack: Callable[[], Awaitable[Any]], body: dict[str, Any]) -> None:
        router.on_button(body)
        await ack()

    for event in ("app_mention", "message"):
        app.event(event)(on_message)
    for action in ("approve", "deny", "stop"):
        app.action(action)(on_button)
    return app


@asynccontextmanager
async def _by_socket(app: AsyncApp, token: str) -> AsyncIterator[str]:
    handler = AsyncSocketModeHandler(app, token)
    try:
        # The SDK would try a wrong token for ever.
        opened = await _startup_request("SLACK_APP_TOKEN", app.client.apps_connections_open(app_token=token))
        handler.client.wss_uri = opened["url"]
        handler.client.proxy = proxy_for(opened["url"].replace("ws", "http", 1))
        await handler.connect_async()
        yield "Connected to Slack by Socket Mode."
    finally:
        await handler.close_async()


@asynccontextmanager
async def _by_http(app: AsyncApp, port: int) -> AsyncIterator[str]:
    async def events(request: web.Request) -> web.Response:
        try:
            read = await to_bolt_request(request)
        except (ValueError, LookupError, AttributeError, TypeError, RecursionError):  # bolt parses before it verifies
            return web.Response(status=400)
        return await to_aiohttp_response(await app.async_dispatch(read))

    server = web.Application()
    server.router.add_post(PATH, events)
    async with serving(server, port) as url:
        yield f"Taking Slack's events at {url}{PATH}"


def _secret(name: str, what: str) -> str:
    value = os.environ.get(name, "").strip()
    if not value:
        raise InputError(f"Set {name} to {what}. See docs/coworker.md.")
    return value


async def _startup_request(name: str, request: Awaitable[Any]) -> Any:
    try:
        return await request
    except SLACK_ERRORS as error:
        if refusal := refusal_of(error):
            raise Stopped(f"Slack refused {name}: {refusal}.") from None
        raise Stopped(f"Slack can't be reached: {describe(error)}.") from None
