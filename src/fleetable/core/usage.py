"""What model calls consumed."""

from dataclasses import dataclass

from msgspec import Struct


class Usage(Struct, frozen=True, omit_defaults=True, gc=False):
    """Tokens, each counted once: `input` excludes the two cache counts, and `output` includes `reasoning`."""

    input: int = 0
    cached: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cached + self.cache_write

    @property
    def total(self) -> int:
        return self.prompt + self.output

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.cached + other.cached,
            self.cache_write + other.cache_write,
            self.output + other.output,
            self.reasoning + other.reasoning,
        )


@dataclass(slots=True)
class Spend:
    """A running total. One unknown part makes the whole unknown, never smaller."""

    calls: int = 0
    usage: Usage | None = Usage()
    usd: float | None = 0.0

    def add(self, usage: Usage | None, usd: float | None) -> None:
        self.calls += 1
        self.usage = None if self.usage is None or usage is None else self.usage + usage
        self.usd = None if self.usd is None or usd is None else self.usd + usd
