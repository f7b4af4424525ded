"""The bytes of images, which the journal holds once each, by digest."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial

from sqlalchemy import Connection, select

from fleetable.core.errors import Stopped
from fleetable.core.images import Image
from fleetable.journal.rows import direct, insert_new
from fleetable.journal.schema import images as table
from fleetable.journal.writer import Writer

Connect = Callable[[], AbstractContextManager[Connection]]


def put_images(writer: Writer, images: Iterable[Image]) -> None:
    """Store images with the writer's next commit. One that can't be read came from the journal."""
    for image in images:
        if image.is_readable:
            writer.put(_insert_missing, (image.digest, image.data))


def _insert_missing(connection: Connection, rows: list[tuple[str, bytes]]) -> None:
    """Asking first saves sending a server the same megabytes for every arm and epoch."""
    for digest, data in dict(rows).items():
        if not direct(connection, "SELECT 1 FROM images WHERE digest = ?", (digest,)):
            insert_new(table)(connection, [(digest, data)])


def read_image(connection: Connection, digest: str) -> bytes | None:
    return connection.scalar(select(table.c.body).where(table.c.digest == digest))


def image_of_marker(connect: Connect, marker: str) -> Image | None:
    """Find the stored image that a text names, as a sheet of labels does."""
    start = marker.strip("[]").split()[-1]
    with connect() as connection:
        digest = connection.scalar(select(table.c.digest).where(table.c.digest >= start, table.c.digest < f"{start}g"))
    if digest is None:
        return None
    image = Image.of(_read(connect, digest))
    image.read_with(partial(_read, connect, digest))
    return image


def link_images(connect: Connect, images: Iterable[Image]) -> None:
    """Let images that were decoded from a step read their bytes from the journal, if and when they need them."""
    for image in images:
        if not image.is_readable:
            image.read_with(partial(_read, connect, image.digest))


def _read(connect: Connect, digest: str) -> bytes:
    with connect() as connection:
        data = read_image(connection, digest)
    if data is None:
        raise Stopped(f"The journal has no image {digest}. An image is stored with the first message that holds it.")
    return data
