"""What a bundle holds, and the rules that both its writer and its reader go by."""

from pathlib import PurePosixPath

from fleetable.core.records import Record

FORMAT = 1
MANIFEST = "bundle.json"
JOURNAL = "journal.db"
STUDY = "study/"
"""The study's folder is under this prefix."""

MAX_FILES = 200_000
MAX_BYTES = 20_000_000_000
_LONGEST_NAME = 255


class Manifest(Record):
    """What a bundle says of itself. It is for people to read, and no verdict rests on it."""

    format: int
    fleetable: str
    python: str
    version: str
    """The version of the study, as in its lock."""
    files: int
    trials: int
    hidden: list[str]
    """The names of the headers and variables whose values were replaced by their digests."""


def fault_in_name(name: str) -> str | None:
    """Say why a bundle can't hold this path, which starts from the study's folder, or give None if it can."""
    parts = name.casefold().split("/")
    if {"", ".", ".."} & set(parts) or "\\" in name or "\0" in name:
        return "it is no plain path within the study"
    if any(len(part.encode(errors="replace")) > _LONGEST_NAME for part in parts):
        return "its name is too long"
    if ".git" in parts:
        return "git would run the hooks and settings in it"
    if parts[-1] == ".env":
        return "a .env holds keys"
    if parts[0] == ".fleetable" and not PurePosixPath(name).is_relative_to(".fleetable/shipped"):
        return "that folder is the journal's"
    return None
