"""Where a vendor's chat completions differ from those that most servers speak."""

import re
from collections.abc import Sequence
from typing import Any

from fleetable.core.hashing import digest
from fleetable.core.messages import Message
from fleetable.models.settings import ModelSettings

Json = dict[str, Any]

_MISTRAL_CALL_ID = re.compile(r"[A-Za-z0-9]{9}")


def adapt(body: Json, conversation: Sequence[Message], model: ModelSettings, *, continues: bool) -> None:
    """Change a body for its vendor. Its messages are shared with later requests, so they are replaced, never changed."""
    if model.vendor == "azure" or model.host.endswith((".openai.com", ".azure.com")):
        _rename(
            body, "max_tokens", "max_completion_tokens"
        )  # Reasoning models refuse the first, and Ollama ignores this.
    elif model.vendor == "openrouter":
        _for_openrouter(body, model, continues=continues)
    elif model.host.endswith("mistral.ai"):
        _for_mistral(body)
    elif model.host.endswith("deepseek.com"):
        _for_deepseek(body, model)
    if "tools" in body and _is_deepseek_model(model):
        body["messages"] = _with_reasoning_in_every_turn(body["messages"], conversation)


def _rename(body: Json, old: str, new: str) -> None:
    if old in body:
        body[new] = body.pop(old)


def _for_openrouter(body: Json, model: ModelSettings, *, continues: bool) -> None:
    if model.reasoning is not None:
        key = "max_tokens" if isinstance(model.reasoning, int) else "effort"
        body["reasoning"] = {key: body.pop("reasoning_effort")}
    if model.cache and body["messages"] and model.model_id.startswith("anthropic/"):
        body["messages"] = messages = list(body["messages"])
        for index in (0, -1):
            if continues or messages[index]["role"] == "system":
                messages[index] = _marked_for_cache(messages[index])


def _marked_for_cache(message: Json) -> Json:
    content = message["content"]
    if not content:
        return message
    *before, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return message | {"content": [*before, last | {"cache_control": {"type": "ephemeral"}}]}


def _for_mistral(body: Json) -> None:
    """Mistral refuses any field that it doesn't know. Its streams end with their usage unasked."""
    _rename(body, "seed", "random_seed")
    body.pop("stream_options", None)
    body["messages"] = list(map(_with_mistral_call_ids, body["messages"]))


def _with_mistral_call_ids(message: Json) -> Json:
    """Mistral's own ids pass as they are. Others come from a data set's history, or from a gateway's client."""

    def fitting(id: str) -> str:
        return id if _MISTRAL_CALL_ID.fullmatch(id) else digest(id)[:9]

    if "tool_call_id" in message:
        return message | {"tool_call_id": fitting(message["tool_call_id"])}
    if "tool_calls" in message:
        return message | {"tool_calls": [call | {"id": fitting(call["id"])} for call in message["tool_calls"]]}
    return message


def _for_deepseek(body: Json, model: ModelSettings) -> None:
    """DeepSeek thinks unless a field of its own says not to, and it refuses a forced call while it thinks."""
    if model.reasoning == "none":
        del body["reasoning_effort"]
        body["thinking"] = {"type": "disabled"}
    else:
        body.pop("tool_choice", None)


def _is_deepseek_model(model: ModelSettings) -> bool:
    return model.host.endswith("deepseek.com") or (model.vendor != "ollama" and model.model_id.startswith("deepseek-"))


def _with_reasoning_in_every_turn(encoded: list[Json], conversation: Sequence[Message]) -> list[Json]:
    """With tools on offer, DeepSeek refuses any earlier turn that lacks its reasoning."""
    return [
        entry | {"reasoning_content": message.reasoning} if message.role == "assistant" else entry
        for entry, message in zip(encoded, conversation, strict=True)
    ]
