"""What goes to a model and what comes back, in no protocol's terms."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct, field

from fleetable.core.messages import Message, ToolSpec
from fleetable.core.outcomes import Ended
from fleetable.core.usage import Usage
from fleetable.models.prompt_memo import PromptMemo

Stop = Literal["end", "length", "refusal", "allowance"]
"""`allowance` is a reply cut off by a limit on the trial's tokens, not by `max_tokens`."""

OUTCOME_OF_STOP = {"length": "truncated", "refusal": "refused", "allowance": "token_limit"}
"""The outcome of a caller whose reply stopped early, by the reason for the stop."""


class Request(Struct, frozen=True, omit_defaults=True):
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    max_tokens: int | None = None
    schema: dict[str, Any] | None = None
    """A JSON schema that the reply must follow."""
    continues: bool = False
    """Whether a later request will extend this one, which makes it worth a cache write."""
    must_call: bool = False
    """Whether the reply must call one of the tools."""
    memo: PromptMemo | None = None
    """The client adds this to a long conversation once it has the request's digest."""


class WireCall(Struct, frozen=True):
    """A request as it is sent, apart from its credentials."""

    url: str
    payload: bytes
    headers: dict[str, str]
    streams: bool
    image_correction: int = 0
    """The most tokens that its images can count for, less the bytes that they take in the payload."""


class Stack(Struct, omit_defaults=True):
    """The serving stack that answered, as far as its reply tells."""

    protocol: str = ""
    model: str = ""
    server: str = ""
    provider: str = ""
    sampling: str = ""

    def __str__(self) -> str:
        return " | ".join(filter(None, (self.protocol, self.model, self.server, self.provider, self.sampling)))


class Reply(Struct, omit_defaults=True):
    message: Message
    stop: Stop = "end"
    usage: Usage | None = None
    usd: float | None = None
    seconds: float = 0
    """The time that the successful attempt took, without queues or retries."""
    stack: Stack = field(default_factory=Stack)
    tokens_left: int | None = None
    """What the caller's allowance held after this call."""
    prompt_cut: bool = False
    """Whether the usage shows that the server dropped part of the prompt."""
    guessed_tokens: int = 0
    """What an allowance was charged, when the server reported no usage."""
    tools: str = ""
    """The digest under which the journal holds the tools that were offered."""
    hour_cache_write: int = 0
    """How many of the usage's `cache_write` tokens were stored for an hour, which costs more."""
    limited_to: int = 0
    """The limit on its tokens, if an allowance set one below what was asked."""
    client_options: str = ""
    """In a study with shared steps, the digest of what a client of the gateway sent beside the request."""
    shared: bool = False
    """Whether it was taken from the baseline's trial. Its usage and cost are what it would have cost alone."""

    @property
    def ending(self) -> Ended | None:
        """How its caller ends, if the reply stopped early."""
        return None if self.stop == "end" else Ended(OUTCOME_OF_STOP[self.stop])

    @property
    def tokens(self) -> int:
        return self.usage.total if self.usage else self.guessed_tokens
