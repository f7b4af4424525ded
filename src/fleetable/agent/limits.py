"""The `limits` section of an arm."""

from pydantic import Field

from fleetable.core.settings import Settings


class Limits(Settings):
    usd: float | None = Field(default=None, ge=0)
    """This caps all that the study ever spends, in US dollars, over every run and process. It needs known prices, and
    is not frozen."""
    tokens: int | None = Field(default=None, ge=0)
    """This caps all the tokens that the study ever uses. It is not frozen."""
    concurrency: int = Field(default=64, ge=1)
    """At most this many trials run at once. It is not frozen."""
    trial_tokens: int | None = Field(default=None, ge=1)
    """One trial may use this many tokens, with its whole fleet."""
    trial_seconds: float | None = Field(default=None, gt=0)
    """One trial may take this many seconds. Queues, retries and downtime don't count."""
    turns: int = Field(default=30, ge=1)
    """One agent may make this many model calls."""
    retries: int = Field(default=4, ge=0)
    """A model call that fails is tried again this many times."""
    tool_seconds: float = Field(default=120, gt=0)
    """A tool call may take this many seconds, after which the model is told that it timed out."""
    tool_output: int = Field(default=16_000, ge=200)
    """A tool's result that has more characters than this loses its middle."""
