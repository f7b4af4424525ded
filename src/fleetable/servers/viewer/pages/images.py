"""An image's bytes, by its digest."""

from fleetable.core.images import Image
from fleetable.core.messages import images_in
from fleetable.journal.images import read_image
from fleetable.servers.viewer.pages.items import task_of
from fleetable.servers.viewer.visit import Content, NotFound, Visit


def image(visit: Visit) -> Content:
    """The journal holds what a model was shown. The images of an `item` that has yet to run are in the data set."""
    digest, design = visit.text("digest"), visit.snapshot.design
    if data := read_image(visit.connection, digest):
        return Content(data, Image.of(data).media_type)
    for item in design.items:
        if item.id == visit.given.get("item"):
            for found in images_in(task_of(design, item)):
                if found.digest == digest:
                    return Content(found.data, found.media_type)
    raise NotFound("There is no such image.")
