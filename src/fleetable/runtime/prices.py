"""The one check that a cap on money can be enforced."""

from collections.abc import Iterable

from fleetable.core.errors import InputError
from fleetable.core.setting_names import setting_example, setting_name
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
            usd, tokens = setting_name(f"{section}.usd"), setting_name(f"{section}.tokens")
            example = setting_example("model.price", "{input: 3, output: 15}")
            raise UnknownPrice(
                f"{usd} can't be enforced: {model.name} has no known price. Set {setting_name('model.price')}, "
                f"as in {example} USD per million tokens, or cap {tokens} instead."
            )
