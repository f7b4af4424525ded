"""The `limits` section of an arm."""

from pydantic import Field

from fleetable.core.settings import Settings


class Limits(Settings):
    usd: float | None = Field(default=None, ge=0)
    tokens: int | None = Field(default=None, ge=0)
    concurrency: int = Field(default=64, ge=1)
    trial_tokens: int | None = Field(default=None, ge=1)
    trial_seconds: float | None = Field(default=None, gt=0)
    turns: int = Field(default=30, ge=1)
    retries: int = Field(default=4, ge=0)
    tool_seconds: float = Field(default=120, gt=0)
    tool_output: int = Field(default=16_000, ge=200)
