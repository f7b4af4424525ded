"""Which commit each checkout was brought to, and when. No step holds that, and a fork must find the same one."""

import time
from pathlib import Path

from fleetable.sandbox.errors import SandboxError


def note_head(log: Path, head: str) -> str:
    log.parent.mkdir(exist_ok=True)
    with log.open("a") as file:
        file.write(f"{time.time()} {head}\n")
    return head


def head_at(log: Path, moment: float) -> str:
    """Find the last head that was noted by this moment."""
    notes = [line.split() for line in log.read_text().splitlines()] if log.exists() else []
    heads = [note[1] for note in notes if len(note) == 2 and float(note[0]) <= moment]
    if not heads:
        raise SandboxError("the trial has no record of the commit that this checkout stood at")
    return heads[-1]
