"""On this page, a person sends messages to a running swarm or research."""

from fleetable.servers.viewer.visit import NotFound, Page, Redirect, Visit
from fleetable.study.run import steering
from fleetable.study.run.real_work import is_real_work


def page(visit: Visit) -> Page:
    design = visit.snapshot.design
    if not is_real_work(design.settings):
        raise NotFound("Only a swarm or research can be steered.")
    values = {"told": steering.messages(design), "has_ended": steering.has_ended(design)}
    return Page("steer", values | {"longest": steering.MAX_MESSAGE})


def send(visit: Visit) -> Redirect:
    steering.tell(visit.snapshot.design, visit.text("message"))
    return Redirect("/steer")
