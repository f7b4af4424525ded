"""The text of a folder of files, or of a table with `title` and `text`."""

import io
import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fleetable.core.errors import InputError, describe
from fleetable.core.extras import require
from fleetable.core.files import read_text
from fleetable.core.items import cell_text
from fleetable.core.tables import FORMATS, missing_column, read_table

log = logging.getLogger(__name__)

MAX_BYTES = 50_000_000
MAX_WARNINGS = 5
_MEDIA = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".ico", ".mp3", ".mp4", ".woff", ".woff2", ".ttf")
"""Pages of documentation keep such files beside them, so they are left out with no warning."""


class Document(NamedTuple):
    id: str
    title: str
    text: str


def read_documents(source: Path) -> Iterator[Document]:
    if source.is_dir():
        return _folder(source)
    if source.suffix.lower() in FORMATS:
        return _table(source)
    return iter([_file(source, source.name)])


def _table(path: Path) -> Iterator[Document]:
    seen: Counter[str] = Counter()
    for line, row in read_table(path, ["text"]):
        if row.get("text") is None:
            raise missing_column("text", row, path, line)
        title = cell_text(row.get("title")).strip()
        id = cell_text(row.get("id")).strip() or title or f"document {seen.total() + 1}"
        seen[id] += 1
        yield Document(id if seen[id] == 1 else f"{id} #{seen[id]}", title or id, cell_text(row["text"]))


def _folder(root: Path) -> Iterator[Document]:
    problems: list[InputError] = []
    for path in sorted(root.rglob("*")):
        name = path.relative_to(root)
        # A link could lead to the targets, and the lock doesn't cover what it points to.
        if (
            path.is_file()
            and not path.is_symlink()
            and not any(part.startswith((".", "__pycache__")) for part in name.parts)
            and path.suffix.lower() not in _MEDIA
        ):
            try:
                yield _file(path, name.as_posix())
            except InputError as error:
                problems.append(error)
    for problem in problems[:MAX_WARNINGS]:
        log.warning("Left out of the corpus: %s", problem)
    if len(problems) > MAX_WARNINGS:
        log.warning("%d more files were left out of the corpus.", len(problems) - MAX_WARNINGS)


def _file(path: Path, id: str) -> Document:
    if path.suffix.lower() == ".pdf" and path.stat().st_size <= MAX_BYTES:
        return Document(id, path.stem, pdf_text(path.read_bytes(), path))
    text = read_text(path, MAX_BYTES)
    if path.suffix.lower() in (".html", ".htm"):
        text = html_text(text)
    first = text.lstrip().partition("\n")[0]
    return Document(id, first[2:].strip() if first.startswith("# ") else path.stem, text)


def html_text(html: str) -> str:
    return require("markdownify", "documents").markdownify(
        html, heading_style="ATX", strip=["img"], escape_underscores=False
    )


def pdf_text(data: bytes, source: Path | str) -> str:
    pypdf = require("pypdf", "documents")
    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # Its remarks name no file.
    try:
        return "\n\n".join(page.extract_text() for page in pypdf.PdfReader(io.BytesIO(data)).pages)
    except Exception as error:
        raise InputError(f"the PDF can't be read ({describe(error)}).", source) from None
