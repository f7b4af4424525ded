"""llama.cpp's server, on a thread of this process."""

import os
import secrets
import threading
from pathlib import Path
from typing import Any

from fleetable.core.errors import InputError
from fleetable.core.extras import require
from fleetable.models.local.weights import find_weights
from fleetable.models.providers import PROVIDERS

CONTEXT = 8192
"""Tokens for each call."""

_servers: dict[Path, tuple[Any, str]] = {}
_starting = threading.Lock()


def serve(name: str, root: Path) -> tuple[str, str]:
    """The base URL and key of a server for this model. It stays up, so a notebook loads a model once."""
    path = find_weights(name, root)
    with _starting:
        if path not in _servers:
            key = secrets.token_urlsafe(24)
            _servers[path] = _start(path, name, key), key
    server, key = _servers[path]
    return f"{server.listening_address}/v1", key


def _start(path: Path, name: str, key: str) -> Any:
    llama = require("xllamacpp", "local")
    params = llama.CommonParams()
    params.model.path = str(path)
    params.model_alias = {name}
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [key]  # by default it has none, and answers any origin
    params.n_parallel = PROVIDERS.load("local").calls_at_once or 1
    params.n_ctx = CONTEXT * params.n_parallel
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = min(cores, 16)
    params.cache_ram_mib = 1024
    params.use_jinja = params.offline = True
    params.ui = params.warmup = params.endpoint_slots = False
    params.verbosity = 0
    try:
        return llama.Server(params)
    except RuntimeError as error:
        raise InputError(f"llama.cpp can't load this model ({error}). Is it a whole GGUF file?", path) from None
