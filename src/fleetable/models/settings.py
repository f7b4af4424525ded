"""The `model` section of an arm."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, PlainValidator, field_validator, model_validator

from fleetable.core.hashing import digest
from fleetable.core.registry import Registry
from fleetable.core.secrets import Hidden, fill_variables, without_credentials
from fleetable.core.settings import Settings, VariableName, at_key
from fleetable.models.providers import PROTOCOLS, PROVIDERS, Provider

ANTHROPIC_MAX_TOKENS = 4096
"""The Messages API has no default, so this is sent when `max_tokens` is unset."""

LONGEST_UNSTREAMED = 21_333
"""A reply of more tokens may take over ten minutes, by the rule of Anthropic's SDK, and networks drop idle connections."""

MAX_PRICE = 10_000_000
MAX_REPLY_TOKENS = 100_000_000
"""With these two limits, the cost of a call fits the ledger's columns."""

_SEEDS_PER_EPOCH = 100_003
"""The agents of a parallel fleet take the seeds that follow their epoch's."""

_CLAUDE_ON_BEDROCK = re.compile(r"claude|:(application-inference-profile|provisioned-model)/", re.IGNORECASE)
"""These two kinds of ARN don't say which model they stand for."""

_OWN_FIELDS = (
    "model",
    "messages",
    "input",
    "tools",
    "stream",
    "n",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "contents",
)
_OWN_GEMINI_FIELDS = ("maxOutputTokens", "max_output_tokens", "candidateCount", "candidate_count")


class Price(Settings):
    """USD per million tokens. An unset cache price is the input price."""

    input: float = Field(ge=0, le=MAX_PRICE)
    """A million input tokens cost this many US dollars."""
    output: float = Field(ge=0, le=MAX_PRICE)
    """A million output tokens, reasoning included, cost this many US dollars."""
    cached: float | None = Field(default=None, ge=0, le=MAX_PRICE)
    """A million tokens that are read from the prompt cache cost this much. By default it is the input price."""
    cache_write: float | None = Field(default=None, ge=0, le=MAX_PRICE)
    """A million tokens that are written to the prompt cache cost this much. By default it is the input price."""


def _effort_or_budget(value: Any) -> str | int:
    if type(value) not in (str, int):
        raise ValueError("should be an effort, such as low or high, or a number of thinking tokens.")
    return value


class ModelSettings(Settings):
    name: str
    """This names the model as `VENDOR/MODEL`, and is split at its first slash."""
    base_url: str | None = None
    """Calls go to this address, written as the vendor's own SDK takes it. Any `${NAME}` is filled from the environment."""
    api_key_env: VariableName | None = None
    """The key is read from this environment variable, in place of the vendor's usual one."""
    temperature: float | None = Field(default=None, ge=0)
    """The model samples at this temperature. It is not sent unless you set it."""
    top_p: float | None = Field(default=None, gt=0, le=1)
    """The model samples from the likeliest tokens that make up this much probability. It is not sent unless you set it."""
    seed: int | None = None
    """The server samples with this seed, to which epoch n adds 100,003 × n. Only chat completions and Gemini take one."""
    max_tokens: int | None = Field(default=None, gt=0, le=MAX_REPLY_TOKENS)
    """A reply may have this many tokens. If it is unset, Anthropic gets 4,096, and a cap on the budget sends a limit of
    its own."""
    stop: list[Annotated[str, Field(min_length=1)]] = []
    """A reply ends at any of these sequences. The Responses protocol takes none."""
    reasoning: Annotated[Any, PlainValidator(_effort_or_budget)] = None
    """This is an effort such as `low` or `high`, or `none`. Claude, Gemini and OpenRouter also take a number of
    thinking tokens."""
    stream: bool = False
    """With `true`, replies are streamed. If it is unset, a call is streamed when its limit is above 21,333 tokens, or
    when it has `reasoning` and no limit."""
    batch: bool = False
    """With `true`, calls go to the vendor's batch endpoint, at half the price."""
    tool_mode: Literal["native", "hint", "text", "constrained"] = "native"
    """With `native`, tools are offered in the API's field, and `hint` adds a line to the system prompt. With `text`
    they are offered in the system prompt alone, and `constrained` also holds the reply to a JSON schema."""
    cache: bool = True
    """With `true`, Claude's prompts are marked for its cache."""
    timeout: float = Field(default=600, gt=0)
    """One attempt may take this many seconds. If it is unset, a stream may last an hour, as long as it is never silent
    for 600 seconds."""
    price: Price | None = None
    """Costs are worked out from this price. By default it comes from the list of genai-prices, and a cost with no known
    price is null."""
    headers: Hidden = {}
    """These HTTP headers are sent with each call. Any `${NAME}` is filled from the environment, and only digests are
    stored."""
    extra_body: dict[str, Any] = {}
    """These fields are added to each request as they are. They can't replace one that the budget or the journal depends
    on."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str) else data

    @field_validator("name")
    @classmethod
    def _known_vendor(cls, name: str) -> str:
        vendor, _, model = name.partition("/")
        if not model:
            raise ValueError(f"should be VENDOR/MODEL, as in openai/{name}. Vendors: {', '.join(PROVIDERS.names())}.")
        if vendor not in PROVIDERS:
            raise ValueError(PROVIDERS.unknown(vendor))
        provider = PROVIDERS.load(vendor)
        if not (isinstance(provider, Provider) and (provider.protocol in PROTOCOLS or callable(provider.protocol))):
            raise ValueError(f"the vendor `{vendor}` should be a fleetable.Provider of {', '.join(PROTOCOLS)}.")
        return name

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_many(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    @field_validator("base_url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        return without_credentials(url, may_have_variables=True).rstrip("/")

    @field_validator("extra_body")
    @classmethod
    def _no_own_fields(cls, body: dict[str, Any]) -> dict[str, Any]:
        config = body.get("generationConfig") or body.get("generation_config")
        own = [key for key in _OWN_FIELDS if key in body]
        if isinstance(config, dict):
            own += [key for key in _OWN_GEMINI_FIELDS if key in config]
        if own:
            raise ValueError(
                f"can't set `{own[0]}`: the budget and the journal depend on it. Use the study's own setting."
            )
        return body

    @model_validator(mode="after")
    def _fits_the_vendor(self) -> Self:
        if self.vendor == "local" and self.base_url:
            raise at_key("base_url", "a local/ model runs in this process. For a server, use openai/ or ollama/.")
        if self.vendor == "bedrock" and not _CLAUDE_ON_BEDROCK.search(self.model_id):
            raise at_key(
                "name",
                "bedrock/ serves only Claude. For a model on Bedrock's OpenAI-compatible endpoint, "
                "write openai/MODEL, and set `base_url` and `api_key_env`.",
            )
        if isinstance(self.reasoning, int) and self.protocol in ("chat", "responses") and self.vendor != "openrouter":
            raise at_key("reasoning", f"{self.vendor}/ takes an effort, such as low or high, not a number.")
        if self.seed is not None and self.protocol not in ("chat", "gemini"):
            raise at_key("seed", f"{self.vendor}/ takes no seed. Remove it.")
        if self.batch and not self.provider.batches:
            raise at_key(
                "batch", f"{self.vendor}/ has no batches here. Remove it, or use anthropic/, openai/ or gemini/."
            )
        if self.stop and self.protocol == "responses":
            raise at_key("stop", f"{self.vendor}/ takes no stop sequences. Remove them, or use openai-chat/.")
        return self

    def files(self) -> Iterator[str]:
        if self.vendor == "local" and self.model_id.endswith(".gguf") and ":" not in self.model_id:
            yield self.model_id

    def plugins(self) -> Iterator[tuple[Registry, str]]:
        yield PROVIDERS, self.vendor

    def identity(self) -> dict[str, Any]:
        """Give the settings that can change a reply or its cost. Which variable holds the key can't."""
        return {key: value for key, value in self.plain().items() if key != "api_key_env"}

    def changed(self, **settings: Any) -> "ModelSettings":
        """Make a validated copy with these changes. `model_copy` would keep the cached `key`."""
        return ModelSettings.model_validate({name: getattr(self, name) for name in self.model_fields_set} | settings)

    def for_epoch(self, epoch: int) -> "ModelSettings":
        """Give each epoch a seed of its own, since with one seed they would all be one sample."""
        if self.seed is None or epoch == 0:
            return self
        return self.changed(seed=(self.seed + epoch * _SEEDS_PER_EPOCH) % 2**31)

    @cached_property
    def key(self) -> str:
        return digest(self.identity())

    @cached_property
    def sampling(self) -> str:
        keys = ("tool_mode", "temperature", "top_p", "seed", "max_tokens", "stop", "reasoning")
        return " ".join(f"{key}={value}" for key, value in self.plain().items() if key in keys)

    @property
    def vendor(self) -> str:
        return self.name.partition("/")[0]

    @property
    def model_id(self) -> str:
        return self.name.partition("/")[2]

    @property
    def provider(self) -> Provider:
        return PROVIDERS.load(self.vendor)

    @property
    def protocol(self) -> str:
        """The protocol of this model's calls, under the prompt version in force."""
        protocol = self.provider.protocol
        return protocol if isinstance(protocol, str) else protocol(self)

    @cached_property
    def host(self) -> str:
        """The server's host name, where the settings give it."""
        return urlsplit(fill_variables(self.base_url or self.provider.base_url)).hostname or ""

    def streams(self, max_tokens: int | None) -> bool:
        """Say whether a call is streamed. Unless `stream` is stated, it is when its reply may be long."""
        if self.batch:
            return False
        if "stream" in self.model_fields_set:
            return self.stream
        if max_tokens is None:
            return self.reasoning not in (None, "none")
        return max_tokens > LONGEST_UNSTREAMED

    @property
    def output_limit(self) -> int | None:
        if self.max_tokens is None and self.protocol == "messages":
            return ANTHROPIC_MAX_TOKENS + (self.reasoning if isinstance(self.reasoning, int) else 0)
        return self.max_tokens
