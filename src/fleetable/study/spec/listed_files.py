"""The files that a study's `files:` names."""

import glob
from pathlib import Path

from fleetable.core.folder import Folder
from fleetable.core.settings import at_key

_OUR_OWN = ("study.yaml", "study.yml", "study.lock", "arms", "report", "labels.jsonl", "label-samples.json")
"""These change as a study is used, so a wide pattern must not freeze them."""


def matching(pattern: str, folder: Folder) -> list[str]:
    """Name the files that a pattern matches. A folder stands for all files in it, and `**` for any depth."""

    def find() -> list[str]:
        paths = set()
        for match in glob.glob(pattern, root_dir=folder.root, recursive=True):
            inside = glob.glob(f"{glob.escape(match)}/**", root_dir=folder.root, recursive=True)
            paths.update(Path(name) for name in (match, *inside) if (folder.root / name).is_file())
        kept = (path for path in paths if path.parts[0] not in _OUR_OWN and "__pycache__" not in path.parts)
        return sorted(path.as_posix() for path in kept)

    found = folder.once(("files", pattern), find)
    if not found:
        raise at_key("files", f"`{pattern}` matches no file. Patterns start from the study's folder.")
    return found
