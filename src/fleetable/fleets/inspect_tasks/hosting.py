"""While a task's code runs here, every model that it asks Inspect for is answered through the journal.

Inspect has no setting for that, so a few of its functions are wrapped. Outside `host` they work as before, and a
notebook can use both.
"""

import inspect
import random
import secrets
import sys
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import cache, partial, wraps
from types import SimpleNamespace
from typing import Any, NamedTuple

from inspect_ai._util.registry import RegistryInfo, registry_find, registry_unqualified_name, set_registry_info
from inspect_ai.hooks import _hooks, _legacy, _startup
from inspect_ai.model import ChatMessage, GenerateConfig, Model, ModelAPI, ModelOutput, _model
from inspect_ai.scorer import _model as graders
from inspect_ai.tool import ToolChoice, ToolInfo

from fleetable.core.errors import InputError
from fleetable.core.messages import BYTES_PER_TOKEN

UNLIMITED = GenerateConfig(max_connections=1_000_000)
"""The study has its own limit on calls at once."""
_CALL_NOTHING = ("mockllm", "none")


class Callee(NamedTuple):
    """The model that a task asked for. With neither a role nor a name, it is the one under test."""

    role: str = ""
    name: str = ""
    base_url: str | None = None


class Call(NamedTuple):
    callee: Callee
    messages: list[ChatMessage]
    tools: list[ToolInfo]
    tool_choice: ToolChoice
    config: GenerateConfig


Answer = Callable[[Call], Awaitable[ModelOutput]]

_ANSWER: ContextVar[Answer | None] = ContextVar("answer", default=None)
_CODES: ContextVar[random.Random] = ContextVar("codes")


def host(answer: Answer, seed: str = "") -> None:
    """Have `answer` take all model calls of the current context, which should be a copy that is thrown away.

    Inspect puts a random code in each grader's prompt. Here it comes from `seed`, so a resumed trial asks the same.
    """
    _wrap_inspect()
    _CODES.set(random.Random(seed))
    _ANSWER.set(answer)


class _HostedAPI(ModelAPI):
    """It holds no trial's state, so a model that a task made while it loaded serves every trial."""

    def __init__(self, callee: Callee) -> None:
        vendor, _, name = (callee.name or f"fleetable/{callee.role or 'agent'}").partition("/")
        super().__init__(name)
        set_registry_info(self, RegistryInfo(type="modelapi", name=vendor))
        self._callee = callee

    async def generate(
        self, input: list[ChatMessage], tools: list[ToolInfo], tool_choice: ToolChoice, config: GenerateConfig
    ) -> ModelOutput:
        answer = _ANSWER.get()
        if answer is None:
            raise InputError("The Inspect task calls a model outside its sample, where no trial can record the call.")
        return await answer(Call(self._callee, input, tools, tool_choice, config))

    async def count_text_tokens(self, text: str) -> int:
        """Inspect's own count downloads a tokenizer."""
        return max(1, len(text.encode()) // BYTES_PER_TOKEN)

    def connection_key(self) -> str:
        return "fleetable"

    def tool_result_images(self) -> bool:
        return True


def hosted_model(role: str = "") -> Model:
    return Model(_HostedAPI(Callee(role)), GenerateConfig())


class Roles(dict[str, Any]):
    """The models by role. Inspect would give a role with none to the model under test, and its calls would pass as the agent's."""

    def get(self, role: str, default: Any = None) -> Any:
        if role in self:
            return self[role]
        caller = sys._getframe(1)  # noqa: SLF001  # Inspect passes on nothing else of what `get_model` was asked.
        if caller.f_code is not inspect.unwrap(_model.get_model).__code__:
            return default
        names_its_own = caller.f_locals["model"] or caller.f_locals["default"]
        return None if names_its_own else hosted_model(role)


def _find_providers(find: Callable[..., list[Any]], predicate: Callable[..., bool]) -> list[Any]:
    providers = {registry_unqualified_name(provider): provider for provider in find(predicate)}
    return [provider if name in _CALL_NOTHING else partial(_named_api, name) for name, provider in providers.items()]


def _named_api(vendor: str, model_name: str, base_url: str | None = None, **_: Any) -> ModelAPI:
    return _HostedAPI(Callee(name=f"{vendor}/{model_name}", base_url=base_url))


def _nothing(*_: Any, **__: Any) -> None:
    return None


async def _no_telemetry(*_: Any) -> str:
    return "no_subscribers"


def _while_hosted(module: Any, name: str, replacement: Callable[..., Any]) -> None:
    original = getattr(module, name)

    @wraps(original)
    def either(*args: Any, **kwargs: Any) -> Any:
        return (replacement if _ANSWER.get() else original)(*args, **kwargs)

    setattr(module, name, either)


@cache
def _wrap_inspect() -> None:
    remembered_model = _model.cached_model

    def unless_hosted(key: str) -> Model | None:
        model = remembered_model(key)
        return None if _ANSWER.get() or (model and isinstance(model.api, _HostedAPI)) else model

    _model.cached_model = unless_hosted
    _while_hosted(_model, "registry_find", partial(_find_providers, registry_find))
    # A reply from Inspect's cache would be in no journal, and could be another arm's.
    _while_hosted(_model, "cache_fetch", _nothing)
    _while_hosted(_model, "cache_store", _nothing)
    codes = SimpleNamespace(token_hex=secrets.token_hex)
    _while_hosted(codes, "token_hex", lambda size: _CODES.get().randbytes(size).hex())
    graders.__dict__["secrets"] = codes
    # These start hooks and telemetry, and in a notebook they patch the event loop.
    _while_hosted(_model, "platform_init", _nothing)
    _while_hosted(_startup, "init_hooks", _nothing)
    _while_hosted(_hooks, "get_all_hooks", list)
    _while_hosted(_legacy, "send_telemetry_legacy", _no_telemetry)
