"""The viewer answers only the token's holder, and in a browser only its own pages."""

import hmac
import re
from html import escape

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
"""Any port is accepted, since `ssh -L` may forward another."""
_ASK = """<!doctype html><html lang="en"><title>fleetable</title>
<meta name="viewport" content="width=device-width, initial-scale=1"><meta name="color-scheme" content="light dark">
<h1>The viewer needs its token</h1><p>Open the link that <code>fleetable view</code> printed, or paste the token here.</p>
{}<form>{}<input name="token" type="password" aria-label="Token" autofocus> <button>Open</button></form></html>"""
_WRONG = '<p role="alert"><b>That token is wrong.</b> A viewer that is started again prints a new one.</p>'


def require_token(token: str) -> Middleware:
    # A browser sends a cookie to every port of its host, so it must not be a token that opens other servers too.
    key = hmac.new(token.encode(errors="replace"), b"viewer", "sha256").hexdigest()

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        origin = request.headers.get("Origin")
        address = _LOOPBACK.fullmatch(host)
        if not address:
            return web.Response(status=403, text="The viewer answers only as 127.0.0.1 or localhost.")
        if origin not in (None, f"http://{host}"):
            return web.Response(status=403, text="The viewer takes no request from another site's page.")
        cookie = f"fleetable{(address[2] or '').replace(':', '-')}"
        in_link = _same(request.query.get("token", ""), token)
        if not (in_link or _same(request.headers.get("Authorization", "").partition(" ")[2], token)):
            if not _same(request.cookies.get(cookie, ""), key):
                return _ask_for_token(request)
            if request.method not in ("GET", "HEAD") and origin is None:
                return web.Response(status=403, text="A change needs an Origin header, or the token itself.")
        response = await handler(request)
        if in_link:
            response.set_cookie(cookie, key, httponly=True, samesite="Lax")
        return response

    return check


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)
    if response.content_type == "image/svg+xml":  # matplotlib draws with inline styles
        response.headers["Content-Security-Policy"] = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def _ask_for_token(request: web.Request) -> web.Response:
    """The form leads on to the page that was asked for."""
    kept = ((name, value) for name, value in request.query.items() if name != "token")
    fields = "".join(f'<input type="hidden" name="{escape(name)}" value="{escape(value)}">' for name, value in kept)
    page = _ASK.format(_WRONG if "token" in request.query else "", fields)
    return web.Response(status=401, body=page.encode(errors="replace"), content_type="text/html", charset="utf-8")


def _same(offered: str, secret: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), secret.encode(errors="replace"))
