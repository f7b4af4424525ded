"""A lab's own systems can fetch the shortlist and return verdicts over HTTP. No score is served."""

import asyncio
import hmac
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from fleetable.apps.funnel.candidate import VerifierVerdict
from fleetable.apps.funnel.history import funnel_folder
from fleetable.apps.funnel.verification import verdicts
from fleetable.core.errors import FleetableError, InputError
from fleetable.core.items import Row, cell_text
from fleetable.core.loopback import serving
from fleetable.core.threads import call

MAX_REQUEST_BYTES = 4_000_000
_SHAPE = 'Send {"candidate": "…", "verdict": "verified", "usd": 120}, or a list of those.'


def application(path: Path, token: str) -> web.Application:
    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        offered = request.headers.get("Authorization", "").partition(" ")[2]
        if not hmac.compare_digest(offered.encode(errors="replace"), token.encode()):
            return web.json_response({"error": "Send the token as `Authorization: Bearer TOKEN`."}, status=401)
        try:
            return await handler(request)
        except FleetableError as error:
            return web.json_response({"error": str(error)}, status=400 if isinstance(error, InputError) else 503)

    async def shortlist(_: web.Request) -> web.Response:
        return web.json_response({"candidates": await call(verdicts.shortlist, path)})

    async def record(request: web.Request) -> web.Response:
        try:
            body = msgspec.json.decode(await request.read(), type=dict[str, Any] | list[dict[str, Any]])
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise InputError(_SHAPE) from None
        given = [_read(Row(one)) for one in (body if isinstance(body, list) else [body])]
        await call(verdicts.record_verdicts, path, given)
        return web.json_response({"recorded": len(given)})

    app = web.Application(middlewares=[guarded], client_max_size=MAX_REQUEST_BYTES)
    app.add_routes([web.get("/shortlist", shortlist), web.post("/verdicts", record)])
    return app


def _read(body: Row) -> tuple[str, VerifierVerdict]:
    def field(name: str, alias: str) -> Any:
        return body.get(name, body.get(alias))

    id = cell_text(field("candidate", "id"))
    if not id:
        raise InputError(_SHAPE)
    given = field("verdict", "verified"), field("usd", "cost"), field("note", "notes"), body.get("by")
    return id, verdicts.required(verdicts.read_verdict(*given))


async def serve(path: Path, port: int, token: str, ready: Callable[[str], None]) -> None:
    funnel_folder(path)
    async with serving(application(path, token), port) as url:
        ready(url)
        await asyncio.Event().wait()
