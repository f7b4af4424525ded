"""These are the viewer's routes. A page is a plain function of a visit, and runs on a thread."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from fleetable.core.errors import FleetableError, InputError, describe
from fleetable.core.loopback import serving
from fleetable.core.outdated import Outdated
from fleetable.core.threads import call
from fleetable.servers.viewer.auth import add_headers, require_token
from fleetable.servers.viewer.ledgers import LEDGERS
from fleetable.servers.viewer.pages import (
    approvals,
    fleet,
    forks,
    funnel,
    harness,
    hits,
    images,
    items,
    labels,
    pair,
    shared,
    steer,
    study,
    trial,
)
from fleetable.servers.viewer.renderer import PageRenderer
from fleetable.servers.viewer.visit import Content, NotFound, Page, Redirect, ViewerState, Visit

log = logging.getLogger(__name__)

MAX_FORM_BYTES = 200_000

View = Callable[[Visit], Page | Redirect | Content]

PAGES: dict[str, View] = {
    "/": lambda visit: study.page(visit) if visit.viewer.live else funnel.page(visit),
    "/plot": study.plot,
    "/items": items.page,
    "/item": pair.page,
    "/hits": hits.page,
    "/image/{digest}": images.image,
    "/trial/{trial}": trial.page,
    "/trial/{trial}/step": trial.step,
    "/trial/{trial}/fork": forks.form,
    "/trial/{trial}/forks": forks.listed,
    "/trial/{trial}/continuation": forks.continuation,
    "/trial/{trial}/fleet": fleet.page,
    "/trial/{trial}/board": shared.board,
    "/trial/{trial}/changes": shared.changes,
    **{f"/trial/{{trial}}/{one.title.lower()}": partial(shared.ledger, kind) for kind, one in LEDGERS.items()},
    "/label": labels.page,
    "/disputes": labels.disputes,
    "/requests": approvals.page,
    "/steer": steer.page,
    "/harness": harness.page,
    "/funnel": funnel.page,
    "/candidates": funnel.candidates,
    "/why": funnel.fate,
    "/verify": funnel.verify,
}
FORMS: dict[str, View] = {
    "/label": labels.give,
    "/disputes": labels.settle,
    "/requests": approvals.answer,
    "/steer": steer.send,
    "/verify": funnel.give,
    "/trial/{trial}/fork": forks.send,
}


class Viewer:
    def __init__(self, path: Path) -> None:
        self._state = ViewerState(path)
        self._renderer = PageRenderer(self._state)

    def app(self, token: str) -> web.Application:
        app = web.Application(middlewares=[require_token(token)], client_max_size=MAX_FORM_BYTES)
        app.on_response_prepare.append(add_headers)
        app.add_routes([web.get(path, self._handler(view)) for path, view in PAGES.items()])
        app.add_routes([web.post(path, self._handler(view)) for path, view in FORMS.items()])
        app.add_routes(
            [web.get("/pulse", self._handler(None)), web.static("/static", Path(__file__).with_name("static"))]
        )
        app.add_routes([web.get("/{other:.*}", self._handler(_no_such_page))])
        return app

    def _handler(self, view: View | None) -> Handler:
        """With no view, the handler gives the pulse alone."""

        async def handle(request: web.Request) -> web.Response:
            query = {key: value for key, value in request.query.items() if key != "token"}
            try:
                form = {key: value for key, value in (await request.post()).items() if isinstance(value, str)}
            except (ValueError, LookupError):
                return web.Response(status=400, text="The form can't be read. Send it as UTF-8.")
            given = query | form | dict(request.match_info)
            return await asyncio.to_thread(self._answer, view, request.path, given, query)

        return handle

    def _answer(self, view: View | None, path: str, given: dict[str, str], query: dict[str, str]) -> web.Response:
        try:
            return self._draw(view, partial(Visit, self._state, path, given, query))
        except Exception as error:
            if not isinstance(error, FleetableError):
                log.warning("%s failed. %s", path, describe(error))
                return _html(500, self._renderer.failure(describe(error)))
            status, problem = _status_of(error), describe(error)
        if path in FORMS and view is FORMS[path]:
            with suppress(FleetableError):  # The page may be at fault too.
                return self._draw(PAGES[path], partial(Visit, self._state, path, given, query, refusal=problem), status)
        return _html(status, self._renderer.failure(problem))

    def _draw(self, view: View | None, begin: Callable[[ExitStack], Visit], status: int = 200) -> web.Response:
        with ExitStack() as cleanup:
            visit = begin(cleanup)
            pulse = self._renderer.pulse(visit)  # first, or a change while the page is drawn could go unseen
            match view(visit) if view else Content(pulse.encode(), "text/plain"):
                case Redirect(to):
                    return web.Response(status=303, headers={"Location": to})
                case Content(body, kind):
                    return web.Response(body=body, content_type=kind)
                case page:
                    return _html(status, self._renderer.render(page, visit, pulse))


def _status_of(error: Exception) -> int:
    if isinstance(error, NotFound):
        return 404
    if isinstance(error, Outdated):
        return 409
    return 400 if isinstance(error, InputError) else 500


def _html(status: int, text: str) -> web.Response:
    return web.Response(status=status, body=text.encode(errors="replace"), content_type="text/html", charset="utf-8")


def _no_such_page(_: Visit) -> Page:
    raise NotFound("There is no such page.")


async def serve(path: Path, port: int, token: str, ready: Callable[[str], None]) -> None:
    viewer = await call(Viewer, path)  # on a thread, so that Ctrl-C need not wait for a large study
    async with serving(viewer.app(token), port) as url:
        ready(url)
        await asyncio.Event().wait()
