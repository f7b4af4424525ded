"""The one check that a cap on money can be enforced."""

from collections.abc import Iterable

from fleetable.core.errors import InputError
from fleetable.journal.budget import HasCaps
from fleetable.models.prices import tariff_for
from fleetable.models.settings import ModelSettings


class UnknownPrice(InputError):
    """A budget caps money, and a model that would spend from it has no price."""


def check_prices(budget: HasCaps, models: Iterable[ModelSettings], section: str = "limits") -> None:
    """The runtime does this for every model that it opens. Call it earlier to refuse before any work starts."""
    if budget.usd is None:
        return
    for model in models:
        if tariff_for(model) is None:
            raise UnknownPrice(
                f"`{section}.usd` can't be enforced: {model.name} has no known price. Set `model.price`, "
                f"as in {{input: 3, output: 15}} USD per million tokens, or cap `{section}.tokens` instead."
            )
