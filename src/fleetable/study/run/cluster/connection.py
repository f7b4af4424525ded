"""Joining a Ray cluster, or starting one that reaches nothing outside this machine."""

import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fleetable.core.errors import Stopped, describe
from fleetable.core.extras import require

LOCAL = "local"
_STORE_BYTES = 200 << 20


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Connect to Ray, and give its module."""
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_IGNORE_UNHANDLED_ERRORS": "1"}
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    with tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as home:  # short, for its sockets
        if address == LOCAL:
            # Without this file, Ray asks the cloud vendors' metadata addresses where it runs, even with statistics off.
            Path(home, "ray_bootstrap_config.yaml").write_text("{}")
            quiet |= {"RAY_TMPDIR": home, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
            quiet |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
            options |= {"include_dashboard": False, "object_store_memory": _STORE_BYTES}
        with _environment(quiet):
            ray = require("ray", "ray")  # it reads some of these as it is imported
            try:
                with _environment({"HOME": home} if address == LOCAL else {}):
                    ray.init(address, **options)
            except (ConnectionError, ValueError, RuntimeError) as error:
                raise Stopped(
                    f"Ray at {address} can't be used: {describe(error)}\nMend that, and the same command goes on."
                ) from None
            try:
                yield ray
            finally:
                ray.shutdown()


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
