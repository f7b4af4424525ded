"""What surrounds every page. Templates escape all that they are given, and none marks a value as safe."""

import time
from typing import Any

import jinja2

from fleetable.access.grants import read_grants
from fleetable.apps.funnel.history import funnel_folder, journal, read_verdicts
from fleetable.core.hashing import digest
from fleetable.core.outcomes import BLAME
from fleetable.journal.browse import count_results, read_runs
from fleetable.servers.viewer.visit import Page, ViewerState, Visit, link
from fleetable.servers.viewer.wording import FILTERS
from fleetable.study.analysis import words


class Frame:
    def __init__(self, site: ViewerState) -> None:
        self._site = site
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__ or ""),
            autoescape=True,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._templates.globals |= {"words": words, "link": link, "BLAME": BLAME, "site": site}
        self._templates.filters |= FILTERS
        for name in self._templates.list_templates():  # now, so that no page's first visit is slow
            self._templates.get_template(name)

    def render(self, page: Page, visit: Visit, pulse: str) -> str:
        around: dict[str, Any] = {"visit": visit, "pulse": pulse, "tabs": self._tabs()}
        if self._site.live:
            snapshot, asked = visit.snapshot, read_grants(visit.connection, state="waiting")
            around |= {"snapshot": snapshot, "study": snapshot.comparison, "design": snapshot.design}
            around |= {"waiting": sum(grant.status() == "waiting" for grant in asked)}
        return self._templates.get_template(f"{page.template}.html").render(around | page.values)

    def failure(self, problem: str) -> str:
        return self._templates.get_template("failure.html").render(failure=problem, tabs=self._tabs())

    def pulse(self, visit: Visit) -> str:
        """An open page fetches itself again when this changes, and it always does while a study runs."""
        signs: list[Any] = []
        if live := self._site.live:
            signs += [grant.status() for grant in read_grants(visit.connection)]
            signs += [visit.snapshot.made, live.problem, live.running and time.time()]
        if self._site.has_funnel:
            with journal(funnel_folder(self._site.root)) as connection:
                signs += [read_runs(connection), count_results(connection), read_verdicts(connection)]
        return digest(signs)

    def _tabs(self) -> dict[str, str]:
        tabs = {}
        if live := self._site.live:
            tabs = {
                "/": "Study",
                "/items": "Items",
                "/label": "Label",
                "/disputes": "Disputes",
                "/requests": "Requests",
            }
            tabs |= {"/harness": "Harness"} if live.snapshot.versions else {}
        return tabs | ({"/funnel": "Funnel", "/verify": "Verify"} if self._site.has_funnel else {})
