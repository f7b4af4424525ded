"""What the part of a model's name before the slash stands for."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from fleetable.core.prompts import prompt_version
from fleetable.core.registry import Registry

PROTOCOLS = ("chat", "responses", "messages", "gemini")


class ChosenModel(Protocol):
    """The settings by which a provider may choose a protocol."""

    @property
    def model_id(self) -> str: ...
    @property
    def base_url(self) -> str | None: ...
    @property
    def seed(self) -> int | None: ...
    @property
    def stop(self) -> list[str]: ...
    @property
    def extra_body(self) -> dict[str, Any]: ...


class Provider(NamedTuple):
    """A vendor. Its protocol says how a call is worded, and its transport says where it goes and how it is signed."""

    protocol: str | Callable[[ChosenModel], str]
    """The protocol's name, such as `chat`, `responses` or `messages`, or a function that chooses one for a model."""
    base_url: str
    """Where calls go, unless a model's settings name another address."""
    key_env: str | None = None
    """The environment variable that holds its key."""
    catalogue: str | None = None
    """The vendor's name in genai-prices. Without one, its models have no known price."""
    calls_at_once: int | None = None
    """Where a server queues calls without saying so, waiting here keeps the queue out of the timeout."""
    transport: str = "fleetable.models.transports.direct:Transport"
    """The `module:Class` of a `Transport`. It is imported at the first call."""
    batches: str | None = None
    """The `module:Class` of its `BatchApi`, if it has a batch endpoint."""


def _needs_chat(model: ChosenModel) -> bool:
    """Responses takes no seed or stop sequences, and an `extra_body` is taken to be written for chat completions."""
    return model.seed is not None or bool(model.stop or model.extra_body)


def _is_claude(model: ChosenModel) -> bool:
    return "claude" in model.model_id.lower()


def _openai_protocol(model: ChosenModel) -> str:
    """OpenAI's current models take tools only through Responses, which many compatible servers lack."""
    if model.base_url or _needs_chat(model) or prompt_version() < 2:
        return "chat"
    return "responses"


def _vertex_protocol(model: ChosenModel) -> str:
    return "messages" if _is_claude(model) else "gemini"


def _azure_protocol(model: ChosenModel) -> str:
    if _is_claude(model):
        return "messages"
    return "chat" if _needs_chat(model) else "responses"


_OPENAI = "https://api.openai.com/v1"
_OPENAI_BATCHES = "fleetable.models.batches.openai:OpenAIBatches"
_TRANSPORTS = "fleetable.models.transports"

PROVIDERS = Registry(
    "vendor",
    "fleetable.providers",
    {
        "openai": Provider(_openai_protocol, _OPENAI, "OPENAI_API_KEY", "openai", batches=_OPENAI_BATCHES),
        "openai-chat": Provider("chat", _OPENAI, "OPENAI_API_KEY", "openai", batches=_OPENAI_BATCHES),
        "openai-responses": Provider("responses", _OPENAI, "OPENAI_API_KEY", "openai", batches=_OPENAI_BATCHES),
        "anthropic": Provider(
            "messages",
            "https://api.anthropic.com",
            "ANTHROPIC_API_KEY",
            "anthropic",
            batches="fleetable.models.batches.anthropic:AnthropicBatches",
        ),
        "gemini": Provider(
            "gemini",
            "https://generativelanguage.googleapis.com",
            "GEMINI_API_KEY",
            "google",
            transport=f"{_TRANSPORTS}.google:Gemini",
            batches="fleetable.models.batches.gemini:GeminiBatches",
        ),
        "vertex": Provider(_vertex_protocol, "", None, "google", transport=f"{_TRANSPORTS}.google:Vertex"),
        "bedrock": Provider("messages", "", "AWS_BEARER_TOKEN_BEDROCK", "aws", transport=f"{_TRANSPORTS}.aws:Bedrock"),
        "azure": Provider(_azure_protocol, "", "AZURE_OPENAI_API_KEY", "azure", transport=f"{_TRANSPORTS}.azure:Azure"),
        "openrouter": Provider("chat", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "openrouter"),
        "ollama": Provider(
            "chat", "http://127.0.0.1:11434/v1", calls_at_once=4, transport=f"{_TRANSPORTS}.local:Ollama"
        ),
        "local": Provider("chat", "", calls_at_once=4, transport=f"{_TRANSPORTS}.local:InProcess"),
    },
    "For any OpenAI-compatible server, write openai/MODEL and set `base_url`. "
    "To run a model from Hugging Face on this machine, write local/OWNER/MODEL.",
)
