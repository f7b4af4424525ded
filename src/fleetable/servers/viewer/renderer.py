"""The renderer adds what surrounds every page. Templates escape all that they are given, and none marks a value as safe."""

import time
from typing import Any

import jinja2

from fleetable.access.grants import read_grants
from fleetable.apps.funnel.history import funnel_folder, journal, read_verdicts
from fleetable.core.hashing import digest
from fleetable.core.outcomes import BLAME, LOST
from fleetable.journal.browse import count_results, read_runs
from fleetable.report import numbers
from fleetable.report.names import abbreviated
from fleetable.servers.viewer.filters import FILTERS
from fleetable.servers.viewer.visit import Page, ViewerState, Visit, link
from fleetable.study.run.real_work import is_real_work


class PageRenderer:
    def __init__(self, state: ViewerState) -> None:
        self._state = state
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__ or ""),
            autoescape=True,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._templates.globals |= {
            "words": numbers,
            "link": link,
            "abbreviated": abbreviated,
            "LOST": LOST,
            "BLAME": BLAME,
            "viewer": state,
        }
        self._templates.filters |= FILTERS
        for name in self._templates.list_templates():  # now, so that no page's first visit is slow
            self._templates.get_template(name)

    def render(self, page: Page, visit: Visit, pulse: str) -> str:
        around: dict[str, Any] = {"visit": visit, "pulse": pulse, "tabs": self._tabs()}
        if self._state.live:
            snapshot = visit.snapshot
            asked = read_grants(visit.connection, state="waiting")
            around |= {"snapshot": snapshot, "study": snapshot.comparison, "design": snapshot.design}
            around |= {"waiting": sum(grant.status() == "waiting" for grant in asked)}
        return self._templates.get_template(f"{page.template}.html").render(around | page.values)

    def failure(self, problem: str) -> str:
        return self._templates.get_template("failure.html").render(failure=problem, tabs=self._tabs())

    def pulse(self, visit: Visit) -> str:
        """Digest all that a page may show. An open page reloads when this changes, as it always does during a run."""
        signs: list[Any] = []
        if live := self._state.live:
            signs += [grant.status() for grant in read_grants(visit.connection)]
            signs += [visit.snapshot.made, live.problem, live.running and time.time()]
        if self._state.has_funnel:
            with journal(funnel_folder(self._state.root)) as connection:
                signs += [read_runs(connection), count_results(connection), read_verdicts(connection)]
        return digest(signs)

    def _tabs(self) -> dict[str, str]:
        tabs = {}
        if live := self._state.live:
            tabs = {
                "/": "Study",
                "/items": "Items",
                "/label": "Label",
                "/disputes": "Disputes",
                "/requests": "Requests",
            }
            if is_real_work(live.snapshot.design.settings):
                tabs["/steer"] = "Steer"
            if live.snapshot.versions:
                tabs["/harness"] = "Harness"
        if self._state.has_funnel:
            tabs |= {"/funnel": "Funnel", "/verify": "Verify"}
        return tabs
