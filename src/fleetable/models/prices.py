"""What tokens cost. An unknown price is unknown, never zero."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from fleetable.core.usage import Usage
from fleetable.models.settings import ModelSettings


class Rates(NamedTuple):
    """USD per million tokens."""

    input: float
    cached: float
    cache_write: float
    output: float

    @property
    def hour_cache_write(self) -> float:
        """Anthropic charges twice the input price for a cache entry that lasts an hour."""
        return max(2 * self.input, self.cache_write)


@dataclass(frozen=True)
class Tariff:
    """Rates by size of prompt: a prompt longer than a step pays the next rates on all its tokens."""

    rates: tuple[Rates, ...]
    steps: tuple[int, ...] = ()

    def cost(self, usage: Usage, hour_cache_write: int = 0) -> float:
        rate = self.rates[bisect_left(self.steps, usage.prompt)]
        prompt = usage.input * rate.input + usage.cached * rate.cached + usage.cache_write * rate.cache_write
        prompt += min(hour_cache_write, usage.cache_write) * (rate.hour_cache_write - rate.cache_write)
        return (prompt + usage.output * rate.output) / 1e6

    def worst(self, prompt: int, output: int, *, hour_cache: bool = False) -> float:
        """Give the most that a call of this size can cost, whatever the cache does."""
        rate = self.rates[bisect_left(self.steps, prompt)]
        cache_write = rate.hour_cache_write if hour_cache else rate.cache_write
        return (prompt * max(rate.input, rate.cached, cache_write) + output * rate.output) / 1e6


def tariff_for(model: ModelSettings) -> Tariff | None:
    """Find a model's rates. In a batch, each is half of the usual one."""
    usual = _usual_tariff(model)
    if usual is None or not model.batch:
        return usual
    return Tariff(tuple(Rates(*(rate / 2 for rate in rates)) for rates in usual.rates), usual.steps)


def _usual_tariff(model: ModelSettings) -> Tariff | None:
    """Find a model's own `price`, zero for a local model, or the list price."""
    if price := model.price:
        return Tariff((_rates(price.input, price.cached, price.cache_write, price.output),))
    if model.vendor == "local":
        return Tariff((Rates(0, 0, 0, 0),))
    return _listed(model.provider.catalogue, model.model_id) if model.provider.catalogue else None


def _rates(input: float, cached: float | None, cache_write: float | None, output: float) -> Rates:
    return Rates(input, input if cached is None else cached, input if cache_write is None else cache_write, output)


@cache
def _listed(catalogue: str, model: str) -> Tariff | None:
    """Look up the list price. It is copied out once: the library's own sum takes longer than the rest of a call."""
    import genai_prices

    try:
        listed = genai_prices.calc_price(genai_prices.Usage(input_tokens=1), model, provider_id=catalogue).model_price
    except LookupError:
        return None
    prices = [getattr(listed, f"{name}_mtok", None) for name in ("input", "cache_read", "cache_write", "output")]
    steps = sorted({tier.start for price in prices for tier in getattr(price, "tiers", ())})

    def above(price: Any, step: int) -> Any:
        reached = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= step]
        return None if price is None else float(reached[-1] if reached else getattr(price, "base", price))

    if prices[0] is None or prices[3] is None:
        return Tariff((Rates(0, 0, 0, 0),)) if model.endswith(":free") else None
    return Tariff(tuple(_rates(*(above(price, step) for price in prices)) for step in (0, *steps)), tuple(steps))
