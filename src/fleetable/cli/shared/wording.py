"""A command that writes its own study speaks of its flags, and not of that study's keys."""

import logging
import re
from collections.abc import Awaitable
from pathlib import Path
from typing import TypeVar

from fleetable.core.errors import FleetableError

T = TypeVar("T")

_KEY = re.compile(
    r"`(?:limits\.|model\.|fleet\.)?"
    r"(usd|tokens|trial_tokens|turns|price|max_tokens|base_url|api_key_env|tool_mode|max_workers"
    r"|api|base|token_env)(?:\.\w+)?`"
)
_OTHERS = {"`fleet.n`": "--agents", "`name`:": "The model's name", "{input: 3, output: 15}": "3,15"}


def as_flags(text: str) -> str:
    for key, flag in _OTHERS.items():
        text = text.replace(key, flag)
    return _KEY.sub(lambda found: "--" + found[1].replace("_", "-"), text)


async def speaking_of_flags(job: Awaitable[T], folder: Path) -> T:
    """Rewords the warnings and errors of work whose study is in `folder`."""
    for handler in logging.getLogger("fleetable").handlers:
        handler.addFilter(_reword)
    try:
        return await job
    except FleetableError as error:
        error.args = (as_flags(re.sub(rf"^{re.escape(str(folder / 'study.yaml'))}(:\d+)?: ", "", str(error))),)
        raise


def _reword(record: logging.LogRecord) -> bool:
    record.msg, record.args = as_flags(record.getMessage()), None
    return True
