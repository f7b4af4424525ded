"""Which database holds a study's journal."""

import os
import re
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from fleetable.core.errors import InputError
from fleetable.core.files import write_whole
from fleetable.core.hashing import digest

VARIABLE = "FLEETABLE_STORE"
FILE = "journal.db"
_NOTE = "store"


def parse(text: str, folder: Path) -> URL:
    """Read a store's address.

    Studies can share a Postgres database, so each has a schema: `?schema=NAME`, or else one named for its folder.
    """
    try:
        url = make_url("sqlite://" if text == "sqlite" else text)
    except (ArgumentError, ValueError):
        url = URL.create("")
    if (kind := url.get_backend_name()) == "sqlite":
        return URL.create(kind, database=os.path.abspath(url.database or folder / FILE))
    if kind not in ("postgres", "postgresql"):
        raise InputError("A store is `sqlite`, or a URL such as postgresql://user@host/database.")
    schema = url.query.get("schema") or f"fleetable_{digest(str(folder.resolve()))[:12]}"
    if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", str(schema)):
        raise InputError("A store's `schema` takes small letters, digits and underscores.")
    return url.set(drivername="postgresql").update_query_dict({"schema": schema})


def present(folder: Path) -> URL | None:
    """Say where this folder's journal has been kept so far."""
    if (folder / _NOTE).exists():
        return parse((folder / _NOTE).read_text().strip(), folder)
    return parse("sqlite", folder) if (folder / FILE).exists() else None


def wanted(folder: Path) -> URL:
    """Say where the journal should be: in the store that the environment names, or else where it was."""
    before = present(folder)
    text = os.environ.get(VARIABLE, "").strip()
    if not text:
        return before or parse("sqlite", folder)
    url = parse(text, folder)
    # A schema that was named for the folder stays the same when the folder moves.
    if before and "schema=" not in text and "schema" in url.query and "schema" in before.query:
        return url.update_query_dict({"schema": before.query["schema"]})
    return url


def remember(folder: Path, url: URL) -> None:
    """Note in the folder where its journal is, unless that is the default file."""
    if url == parse("sqlite", folder):
        (folder / _NOTE).unlink(missing_ok=True)
    elif not (before := present(folder)) or shown(before) != shown(url):
        write_whole(folder / _NOTE, shown(url) + "\n")


def shown(url: URL) -> str:
    """Write the URL without its password."""
    return url._replace(password=None).difference_update_query(["password"]).render_as_string()
