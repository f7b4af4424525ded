"""The one check that a cap on money can be enforced, and the pricing of stored usage."""

from collections.abc import Iterable

from fleetable.core.errors import InputError
from fleetable.core.setting_names import setting_example, setting_name
from fleetable.core.usage import Usage
from fleetable.journal.budget import HasCaps
from fleetable.models.prices import tariff_for
from fleetable.models.settings import ModelSettings


class UnknownPrice(InputError):
    """A budget caps money, and a model that would spend from it has no price."""


def cost_at_todays_price(models: Iterable[ModelSettings], usage: Usage | None, recorded: float | None) -> float | None:
    """Price the sum of some calls' usage. The recorded cost stands where the sum can't tell what each call cost.

    That is so if the models' prices differ, if a price rises with a prompt's size, or if the vendor gave the cost.
    """
    tariffs = set()
    for model in models:
        if model.vendor == "openrouter" and recorded is not None:
            return recorded
        tariffs.add(tariff_for(model))
    if usage is None or len(tariffs) != 1:
        return recorded
    tariff = tariffs.pop()
    if tariff is None:
        return None
    return recorded if tariff.steps and usage.prompt > tariff.steps[0] else tariff.cost(usage)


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
