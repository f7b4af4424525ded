"""What the part of a model's name before the slash stands for."""

from typing import NamedTuple

from fleetable.core.registry import Registry


class Provider(NamedTuple):
    """A vendor that speaks one of the known protocols."""

    protocol: str
    """One of `PROTOCOLS`."""
    base_url: str
    key_env: str | None = None
    """The environment variable that holds its key."""
    catalogue: str | None = None
    """The vendor's name in genai-prices. Without one, its models have no known price."""
    calls_at_once: int | None = None
    """Where a server queues calls without saying so, waiting here keeps the queue out of the timeout."""


PROTOCOLS = ("chat", "responses", "messages")

PROVIDERS = Registry(
    "vendor",
    "fleetable.providers",
    {
        "openai": Provider("chat", "https://api.openai.com/v1", "OPENAI_API_KEY", "openai"),
        "openai-responses": Provider("responses", "https://api.openai.com/v1", "OPENAI_API_KEY", "openai"),
        "anthropic": Provider("messages", "https://api.anthropic.com", "ANTHROPIC_API_KEY", "anthropic"),
        "openrouter": Provider("chat", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "openrouter"),
        "ollama": Provider("chat", "http://127.0.0.1:11434/v1", calls_at_once=4),
        "local": Provider("chat", "", calls_at_once=4),
    },
    "For any OpenAI-compatible server, write openai/MODEL and set `base_url`.",
)
