"""The options of a fork, as Python code gives them."""

from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from fleetable.api import arguments
from fleetable.core.settings import validated

if TYPE_CHECKING:
    from fleetable.apps.forks.fork import Fork


class ForkOptions(TypedDict, total=False):
    """These are the flags of `fleetable fork`."""

    epoch: int
    turn: int
    agent: str
    message: str
    result: str
    call: int
    with_arm: str
    find: bool
    success: float
    n: int
    scorer: str


def planned_fork(study: Path, arm: str, item: str | int, options: ForkOptions) -> "Fork":
    from fleetable.apps.forks.load import load_fork
    from fleetable.apps.forks.request import ForkRequest

    arguments.check("item", item, str | int, "an item's id")
    return load_fork(study, validated(ForkRequest, {"arm": arm, "item": str(item), **options}))
