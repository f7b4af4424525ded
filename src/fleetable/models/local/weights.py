"""From the name of a local model to a GGUF file on disk."""

import logging
import os
from fnmatch import fnmatch
from pathlib import Path

from filelock import FileLock

from fleetable.core.errors import InputError, describe
from fleetable.core.extras import require

log = logging.getLogger(__name__)

_SOURCES = ["config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "model*.safetensors"]


def find_weights(name: str, root: Path) -> Path:
    """`name` is a GGUF file, or a Hugging Face repository with an optional `:file` or `:quantisation`."""
    repository, _, choice = name.partition(":")
    if name.endswith(".gguf") and not choice:
        if not (path := root / Path(name).expanduser()).is_file():
            raise InputError("no such model file.", path)
        return path.resolve()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fleetable" / "models"
    path = cache / f"{name.replace('/', '--').replace(':', '--')}.gguf"
    if not path.exists():
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                _fetch(repository, choice, path)
    return path


def _fetch(repository: str, choice: str, path: Path) -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    hub = require("huggingface_hub", "local")
    log.info("Downloading %s, once.", repository)
    try:
        files = hub.list_repo_files(repository)
        is_gguf = any(file.endswith(".gguf") for file in files)
        # `snapshot_download` would list the files again, by commit, which a mirror of the main branch may not answer.
        wanted = [_choose(files, choice, repository)] if is_gguf else _sources(files, repository)
        downloaded = [Path(hub.hf_hub_download(repository, file)) for file in wanted]
    except InputError:
        raise
    except Exception as error:
        cause = describe(error).partition("\n")[0]
        raise InputError(
            f"local/{repository} can't be downloaded: {cause} Check its name, the network and HF_TOKEN."
        ) from None
    draft = path.with_suffix(".part")
    draft.unlink(missing_ok=True)
    if is_gguf:
        draft.symlink_to(downloaded[0])
    else:
        require("gguf", "local")
        from fleetable.models.local.convert import convert

        log.info("Converting it to GGUF, once.")
        convert(downloaded[0].parent, draft)
    draft.replace(path)


def _sources(files: list[str], repository: str) -> list[str]:
    """Name the files from which a model is converted."""
    found = [file for file in files if "/" not in file and any(fnmatch(file, pattern) for pattern in _SOURCES)]
    if not any(file.endswith(".safetensors") for file in found):
        raise InputError(f"local/{repository} has no GGUF or safetensors weights. Name a repository that has.")
    return found


def _choose(files: list[str], choice: str, repository: str) -> str:
    whole = [f for f in files if f.endswith(".gguf") and "mmproj" not in f and not fnmatch(f, "*-0*-of-0*")]
    for wanted in [choice] if choice else ["Q4_K_M", "Q8_0", ""]:
        found = [file for file in whole if wanted.casefold() in file.casefold()]
        if len(found) == 1:
            return found[0]
    raise InputError(f"Name one file, as in local/{repository}:FILE. It has: {', '.join(whole) or 'only split files'}.")
