"""The images in a row: those in the columns of `dataset.images`, and content parts in `input` or `messages`."""

from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from fleetable.core.content_parts import IMAGE_TYPES, image_source
from fleetable.core.errors import InputError, Stopped, shorten
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest_bytes
from fleetable.core.images import BadImage, Image, is_data_url, read_image_file
from fleetable.core.items import Row, cell_value
from fleetable.core.templates import is_template
from fleetable.study.spec.data.settings import DatasetSettings

_PART_TYPES = ("text", "input_text", *IMAGE_TYPES)


def column_sources(dataset: DatasetSettings, row: Row) -> list[Any]:
    """List the paths, data URLs and bytes in the image columns. A cell holds one of them, a list, or nothing."""
    found = []
    for column in dataset.image_columns:
        cell = row[column]
        if isinstance(cell, str) and cell.lstrip().startswith("["):
            cell = cell_value(cell) or cell.strip("[] ")
        found += cell if isinstance(cell, list) else [cell]
    return [source for source in found if source and not (isinstance(source, str) and source.isspace())]


def plain_input(dataset: DatasetSettings, row: Row) -> str | None:
    """Give the row's prompt if it is one cell of text. Each trial asks several times, so the usual case is quick."""
    cell = row[dataset.sole_column] if dataset.sole_column else None
    if isinstance(cell, str) and cell.strip() and not cell.startswith("[") and not is_data_url(cell):
        return cell
    return None


def input_parts(dataset: DatasetSettings, row: Row) -> list[dict[str, Any]]:
    """The content parts in the input's cell. The list is empty if the cell holds anything else."""
    if not dataset.input or not dataset.reads_input_parts or is_template(dataset.input):
        return []
    cell = row[dataset.input]
    if isinstance(cell, str):
        if is_data_url(cell):
            return [{"type": "image", "image": cell}]
        cell = cell_value(cell) if cell.startswith("[") else None
    if isinstance(cell, dict) and cell.keys() == {"bytes", "path"}:
        return [{"type": "image", "image": cell}]
    if not isinstance(cell, list) or not all(isinstance(part, dict) and "type" in part for part in cell):
        return []
    return cell if any(part["type"] in _PART_TYPES for part in cell) else []


def image_files(dataset: DatasetSettings, row: Row) -> list[str]:
    """Name the files that hold a row's images. A trial depends on their bytes, as it does on the row's cells."""
    try:
        if plain_input(dataset, row):
            return []
        parts = input_parts(dataset, row)
        if dataset.messages:
            parts = [*parts, *_parts_within(cell_value(row[dataset.messages]))]
        if not parts and not dataset.images:
            return []
        sources = [image_source(part) for part in parts if part.get("type") in IMAGE_TYPES]
        return list(filter(None, map(_file_name, [*column_sources(dataset, row), *sources])))
    except KeyError:  # The study's checks name the missing column, with its file and line.
        return []


def _parts_within(messages: Any) -> Iterator[dict[str, Any]]:
    for message in messages if isinstance(messages, list) else ():
        if isinstance(message, list):
            yield from _parts_within(message)
        elif isinstance(message, dict) and isinstance(message.get("content"), list):
            yield from (part for part in message["content"] if isinstance(part, dict))


def _file_name(source: Any) -> str | None:
    if isinstance(source, dict) and not source.get("bytes"):
        source = source.get("path")
    if not isinstance(source, str) or is_data_url(source) or source.lstrip().startswith(("http://", "https://")):
        return None
    return source.strip().removeprefix("file://")


def load_image(dataset: DatasetSettings, source: Any) -> Image:
    if name := _file_name(source):
        if len(name) > 1000:
            raise InputError("an image should be a path or a data URL. Put `data:image/png;base64,` before base64.")
        path = Folder(dataset.root).path(name)
        status = path.stat()
        return _from_file(path, status.st_mtime_ns, status.st_size)
    if isinstance(source, dict) and source.get("bytes"):  # Hugging Face's form
        data = source["bytes"]
        return Image.from_base64(data) if isinstance(data, str) else Image.of(data)
    if isinstance(source, bytes) or (isinstance(source, str) and is_data_url(source)):
        return Image.of(source)
    raise InputError(
        f"`{shorten(str(source), 80)}` is not an image's path or data URL. "
        "A study must freeze what it shows, so download an image from the web and name its file."
    )


@lru_cache(maxsize=4096)
def _from_file(path: Path, modified: int, size: int) -> Image:
    """The image keeps no bytes, so that a large data set doesn't fill the memory."""
    try:
        image = Image.of(path)
    except BadImage as error:
        raise InputError(error.problem, path) from None
    image.read_with(partial(_read_unchanged, path, image.digest))
    return image


def _read_unchanged(path: Path, digest: str) -> bytes:
    data = read_image_file(path)
    if digest_bytes(data) != digest:
        raise Stopped(f"{path} changed during the run. Put it back, or accept it with `fleetable freeze`.")
    return data
