"""A folder as one text file, so that git can hold its databases and repositories, and a person can read them.

Each entry is a header, `==== KIND PATH`, and then its content. The folder's own location is written as `{ROOT}`.
A journal is kept as SQL. Other binary files keep their exact bytes, since a lock or a repository holds their digests.
"""

import base64
import os
import re
import sqlite3
import zlib
from contextlib import closing

ROOT = "{ROOT}"
HEADER = re.compile(r"^==== (\w+) (.+)\n", re.MULTILINE)
LEFT_OUT = ("*.db-wal", "*.db-shm", "__pycache__", "report", "*.sample", ".git/logs")
"""A journal's dump includes its write-ahead log. The rest is made anew or never read."""


def pack(root):
    entries = []
    for path in sorted(root.rglob("*")):
        name = path.relative_to(root)
        if any(part.match(pattern) for part in (name, *name.parents) for pattern in LEFT_OUT):
            continue
        if path.is_dir() and any(path.iterdir()):
            continue
        kind, content = _describe(path)
        assert not HEADER.search(content), f"{name} holds a line that reads as a header"
        entries.append(f"==== {kind} {name}\n{content}\n")
    return "".join(entries).replace(str(root), ROOT)


def unpack(text, root):
    parts = HEADER.split(text.replace(ROOT, str(root)))[1:]
    for kind, name, content in zip(parts[0::3], parts[1::3], parts[2::3], strict=True):
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        _restore(path, kind, content.removesuffix("\n"))


def _describe(path):
    if path.is_symlink():
        return "link", os.readlink(path)
    if path.is_dir():
        return "folder", ""
    if path.name == "journal.db":
        return "sqlite", _dump(path)
    data = path.read_bytes()
    if _is_text(data):
        return "text", data.decode()
    return "zlib", base64.b64encode(zlib.compress(data)).decode()


def _restore(path, kind, content):
    if kind == "link":
        path.symlink_to(content)
    elif kind == "folder":
        path.mkdir()
    elif kind == "sqlite":
        with closing(sqlite3.connect(path)) as database:
            database.executescript(content)
    elif kind == "zlib":
        path.write_bytes(zlib.decompress(base64.b64decode(content)))
    else:
        path.write_text(content, "utf-8")


def _is_text(data):
    return not re.search("[\0\r\ufffd]", data.decode(errors="replace"))


def _dump(path):
    """Python's own dump writes blobs in hexadecimal, which nobody can read, and which would hide a machine's paths."""
    with closing(sqlite3.connect(path)) as database:
        statements = ["PRAGMA journal_mode = wal", "BEGIN"]
        schema = "SELECT type, name, sql FROM sqlite_schema WHERE sql NOT NULL ORDER BY type != 'table'"
        for kind, name, definition in database.execute(schema).fetchall():
            statements.append(definition)
            if kind == "table":
                for row in database.execute(f"SELECT * FROM {name}"):
                    statements.append(f"INSERT INTO {name} VALUES({', '.join(map(_literal, row))})")
    return "".join(f"{statement};\n" for statement in [*statements, "COMMIT"])


def _literal(value):
    if value is None:
        return "NULL"
    if isinstance(value, bytes):
        return f"CAST({_literal(value.decode())} AS BLOB)" if _is_text(value) else f"X'{value.hex()}'"
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return repr(value)
