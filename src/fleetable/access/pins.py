"""tools.lock: what each MCP server said of its tools when it was frozen. A description is part of the prompt."""

import json
import logging
from collections.abc import Mapping

from filelock import FileLock

from fleetable.core.errors import InputError
from fleetable.core.files import read_text, write_whole
from fleetable.core.folder import Folder

log = logging.getLogger(__name__)


def unchanged(folder: Folder, server: str, label: str, digests: Mapping[str, str], *, accept: bool = False) -> set[str]:
    """The names of the tools that are as they were pinned. A new server, or any with `accept`, is pinned as it is."""
    path = folder.root / "tools.lock"
    with FileLock(folder.state / "locks" / "tools"):
        try:
            pins = json.loads(read_text(path, 10_000_000)) if path.exists() else {}
            if accept or server not in pins:
                pins |= {server: dict(digests)}
                write_whole(path, json.dumps(pins, indent=2, sort_keys=True) + "\n")
            same = {name for name, digest in digests.items() if pins[server].get(name) == digest}
        except (ValueError, TypeError, AttributeError):
            raise InputError(
                "this file can't be read. Restore it from git, or delete it and run `fleetable freeze`.", path
            ) from None
    if changed := sorted(digests.keys() - same):
        log.warning(
            "%s changed or added %s since it was frozen, so that is withheld. Read it, then freeze again.",
            label,
            ", ".join(changed),
        )
    return same
