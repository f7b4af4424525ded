"""Imports of the optional parts."""

import importlib
import importlib.util
from typing import Any

from fleetable.core.errors import InputError


def require(module: str, extra: str) -> Any:
    """Import a module, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise _missing(f"`{module}` ({error})", extra) from None


def require_installed(module: str, extra: str) -> None:
    """Check for a module that only another process imports."""
    if importlib.util.find_spec(module) is None:
        raise _missing(f"`{module}`", extra)


def _missing(what: str, extra: str) -> InputError:
    return InputError(f"This needs {what}. Install it with: pip install 'fleetable[{extra}]'")
