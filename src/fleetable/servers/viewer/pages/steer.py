"""On this page, a person sends messages to a running swarm or research."""

import threading

from fleetable.servers.viewer.visit import NotFound, Page, Redirect, Visit
from fleetable.study.run import steering
from fleetable.study.run.real_work import is_real_work

_SENDING = threading.Lock()


def page(visit: Visit) -> Page:
    design = visit.snapshot.design
    if not is_real_work(design.settings):
        raise NotFound("Only a swarm or research can be steered.")
    values = {"told": steering.messages(design), "has_ended": steering.has_ended(design)}
    return Page("steer", values | {"longest": steering.MAX_MESSAGE})


def send(visit: Visit) -> Redirect:
    """A form that is sent twice leaves one message."""
    design, message = visit.snapshot.design, visit.text("message")
    with _SENDING:
        if visit.seen is None or message not in [told.text for told in steering.messages(design)[visit.seen :]]:
            steering.tell(design, message)
    return Redirect("/steer")
