"""Long names, made short where there is little room. Those of a sweep's arms differ only in a few characters."""

import re
import textwrap
from collections.abc import Sequence

from fleetable.core.errors import shorten


def abbreviated(names: Sequence[str], limit: int) -> dict[str, str]:
    """Shorten names in the first way that keeps them all apart. If none does, they stay whole."""
    for cut in (_without_prefixes, _values_alone, _without_the_middle, shorten):
        short = {name: name if len(name) <= limit else cut(name, limit) for name in names}
        if len(set(short.values())) == len(short) and all(len(name) <= limit for name in short.values()):
            return short
    return {name: name for name in names}


def wrapped(names: Sequence[str], width: int = 28) -> dict[str, str]:
    """Fit names into a few lines each, for a plot. A sweep's name breaks between its settings."""
    return {
        name: textwrap.fill(short.replace("+", "+ "), width).replace("+ ", "+")
        for name, short in abbreviated(names, 2 * width).items()
    }


def _without_prefixes(name: str, _: int) -> str:
    """`model.temperature=1+fleet.n=2` becomes `temperature=1+n=2`."""
    return re.sub(r"[^+=]*\.(?=[^+=.]*=)", "", name)


def _values_alone(name: str, _: int) -> str:
    return re.sub(r"[^+=]*=", "…=", name)


def _without_the_middle(name: str, limit: int) -> str:
    head = limit // 4
    return f"{name[:head]}…{name[head + 1 - limit :]}"
