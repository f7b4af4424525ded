"""What each vendor refuses beyond its schema, with the source of each rule.

No vendor was called to learn these. A rule applies to a vendor's own model names, and where the source doesn't quote
the vendor's words, the words are ours.
"""

import base64
import hashlib
import json
import re
from collections.abc import Callable
from typing import NamedTuple

from tests.support.vendors import sdk_types

RETIRED = {"gpt-5"}
"""The SDK still lists these, but their `deprecation_date` in litellm's model map has passed."""


class Rule(NamedTuple):
    protocols: str
    source: str
    refusal: Callable
    """It takes the request, and gives the vendor's words if they would refuse it."""
    status: int = 400


def vendors_name(model):
    """Give a model's name as its maker lists it, without a cloud's prefix, or None if it is no vendor's."""
    found = re.fullmatch(r"(?:(?:\w+\.)?anthropic\.)?((?:claude|gpt|gemini)-.*)", model)
    return found and found[1]


def is_current(name):
    return name in sdk_types.listed_models(name.partition("-")[0]) - RETIRED


def release(seen, family):
    """The version of the request's model, as in (5, 5), or (0, 0) for another family's."""
    found = re.search(rf"{family}-(?:[a-z]+-)?(\d+)(?:[-.](\d)\b)?", seen.body["model"])
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def thinking_signature(body, turns):
    """Claude's signature of a thinking block covers the system prompt, the tools and all earlier turns."""
    prefix = _without_cache_marks([body.get("system"), body.get("tools"), turns])
    return hashlib.sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()


GEMINI_SIGNATURE = base64.b64encode(b"a signed thought").decode()
_SKIP_SIGNATURE = base64.b64encode(b"skip_thought_signature_validator").decode()


def _without_cache_marks(value):
    if isinstance(value, list):
        return [_without_cache_marks(part) for part in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("content"), str) and "role" in value:
        value = value | {"content": [{"type": "text", "text": value["content"]}]}
    return {key: _without_cache_marks(part) for key, part in value.items() if key != "cache_control"}


def _blocks(turn):
    return turn["content"] if isinstance(turn.get("content"), list) else []


def _unknown_model(seen):
    name = vendors_name(seen.body["model"])
    return name and not is_current(name) and f"model: {seen.body['model']}"


def _thinking_setting(seen):
    version, kind = release(seen, "claude"), seen.body.get("thinking", {}).get("type")
    if kind == "adaptive" and (0, 0) < version < (4, 6):
        return "adaptive thinking is not supported on this model"
    if kind == "enabled" and version >= (4, 7):
        return '"thinking.type.enabled" is not supported for this model. Use "thinking.type.adaptive".'
    if kind == "disabled" and version >= (5, 1) and "haiku" not in seen.body["model"]:
        return '"thinking.type.disabled" is not supported for this model.'
    return None


def _thinking_budget(seen):
    budget = seen.body.get("thinking", {}).get("budget_tokens")
    if budget is not None and release(seen, "claude") > (0, 0) and not 1024 <= budget < seen.body["max_tokens"]:
        return "`max_tokens` must be greater than `thinking.budget_tokens`, which must be at least 1024."
    return None


def _claude_sampling(seen):
    sent = [name for name in ("temperature", "top_p", "top_k") if name in seen.body]
    return sent and release(seen, "claude") >= (4, 7) and f"`{sent[0]}` is deprecated for this model."


def _forced_call(seen):
    if seen.body.get("tool_choice", {}).get("type") not in ("any", "tool"):
        return None
    never_takes_one = release(seen, "claude") >= (5, 1) and "haiku" not in seen.body["model"]
    has_budget = seen.body.get("thinking", {}).get("type") == "enabled"
    return (never_takes_one or has_budget) and "tool_choice: a forced call is not supported here."


def _thinking_binding(seen):
    binding = seen.body.get("thinking", {}).get("block_binding") or {}
    if release(seen, "claude") < (5, 1) or binding.get("prefix_mismatch_behavior") == "drop_block":
        return None
    turns = seen.body["messages"]
    for index, turn in enumerate(turns):
        for block in _blocks(turn):
            if block["type"] == "thinking" and block["signature"] != thinking_signature(seen.body, turns[:index]):
                return (
                    f"messages.{index}: Invalid `signature` in `thinking` block. It is bound to another conversation."
                )
    return None


def _tool_results(seen):
    turns = seen.body["messages"]
    for index, turn in enumerate(turns):
        called = {block["id"] for block in _blocks(turns[index - 1]) if index and block["type"] == "tool_use"}
        answered = {block["tool_use_id"] for block in _blocks(turn) if block["type"] == "tool_result"}
        if called != answered and release(seen, "claude") > (0, 0):
            return f"messages.{index}: each `tool_use` needs its `tool_result` in the next message."
    return None


def _system_turns(seen):
    roles = [turn["role"] for turn in seen.body["messages"]]
    for index, (before, role, after) in enumerate(zip([None, *roles], roles, [*roles[1:], "assistant"], strict=False)):
        if role == "system" and (before, after) != ("user", "assistant"):
            return (
                f"messages.{index}: a system turn must follow a user's turn, and come last or before the assistant's."
            )
    return None


def _chat_images(seen):
    for index, turn in enumerate(seen.body["messages"]):
        if turn["role"] != "user" and any(part["type"] == "image_url" for part in _blocks(turn)):
            return f"Invalid 'messages[{index}]'. Image URLs are only allowed for messages with role 'user'."
    return None


def _claude_schema(seen):
    from anthropic import transform_schema

    schema = (seen.body.get("output_config", {}).get("format") or {}).get("schema")
    if not schema or release(seen, "claude") == (0, 0):
        return None
    # The SDK moves what the API refuses into a description, and closes each object.
    refused = _keywords(schema) - _keywords(transform_schema(schema)) - {"type"}
    if refused:
        return f"output_config.format.schema: property '{min(refused)}' is not supported"
    return _is_open(schema) and "output_config.format.schema: 'additionalProperties' must be explicitly set to false"


def _subschemas(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), schema.get("items")]
    for part in [*inner, *schema.get("anyOf", ()), *schema.get("allOf", ())]:
        if isinstance(part, dict):
            yield from _subschemas(part)


def _keywords(schema):
    return {keyword for part in _subschemas(schema) for keyword in part}


def _is_open(schema):
    objects = [part for part in _subschemas(schema) if part.get("type") == "object"]
    return any(part.get("additionalProperties") is not False for part in objects)


def _chat_tools(seen):
    if release(seen, "gpt") >= (5, 6) and seen.tools and seen.body.get("reasoning_effort") != "none":
        return (
            f"Function tools with reasoning_effort are not supported for {seen.body['model']} in /v1/chat/completions. "
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
        )
    return None


def _openai_functions(seen):
    if release(seen, "gpt") == (0, 0):
        return None
    for index, tool in enumerate(seen.body.get("tools", ())):
        function = tool.get("function", tool)
        if tool["type"] != "function":
            continue
        if not re.fullmatch(r"[\w-]{1,64}", function["name"]):
            return f"Invalid 'tools[{index}].name': it must be 1 to 64 letters, digits, underscores or dashes."
        if "properties" not in function["parameters"]:
            return f"Invalid schema for function '{function['name']}': In context=(), object schema missing properties."
    return None


def _unstored_reasoning(seen):
    items = seen.body["input"] if isinstance(seen.body["input"], list) else ()
    for item in items:
        if item.get("type") == "reasoning" and seen.body.get("store") is False and not item.get("encrypted_content"):
            return f"Item with id '{item['id']}' not found. Items are not persisted when `store` is set to false."
    return None


def _deepseek_reasoning(seen):
    turns = [turn for turn in seen.body["messages"] if turn["role"] == "assistant"]
    if seen.body["model"].startswith("deepseek-") and seen.tools and any("reasoning_content" not in t for t in turns):
        return "The `reasoning_content` in the thinking mode must be passed back to the API."
    return None


def _deepseek_thinking(seen):
    if not seen.body["model"].startswith("deepseek-"):
        return None
    if seen.body.get("reasoning_effort") == "none":
        return "reasoning_effort: unknown variant `none`"
    thinks = seen.body.get("thinking") != {"type": "disabled"}
    return thinks and seen.body.get("tool_choice") == "required" and "Thinking mode does not support this tool_choice"


def _mistral_fields(seen):
    if not seen.body["model"].startswith("mistral-"):
        return None
    extra = seen.body.keys() & {"stream_options", "max_completion_tokens"}
    for turn in seen.body["messages"]:
        extra |= turn.keys() - {"role", "content", "tool_calls", "tool_call_id", "name", "prefix"}
    return extra and f"{min(extra)}: Extra inputs are not permitted"


def _mistral_call_ids(seen):
    for turn in seen.body["messages"] if seen.body["model"].startswith("mistral-") else ():
        for id in [turn.get("tool_call_id"), *(call["id"] for call in turn.get("tool_calls", ()))]:
            if id and not re.fullmatch(r"[a-zA-Z0-9]{9}", id):
                return f"Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9."
    return None


def _compatible_seed(seen):
    if "seed" in seen.body and seen.body["model"].startswith(("gemini-", "mistral-")):
        return 'Invalid JSON payload received. Unknown name "seed": Cannot find field.'
    return None


def _gemini_signatures(seen):
    for turn in seen.body["contents"]:
        calls = [part for part in turn["parts"] if "functionCall" in part]
        is_signed = not calls or calls[0].get("thoughtSignature") in (GEMINI_SIGNATURE, _SKIP_SIGNATURE)
        if release(seen, "gemini") >= (3, 0) and not is_signed:
            return "Function call is missing a thought_signature in functionCall parts."
    return None


def _gemini_results(seen):
    called = []
    for turn in seen.body["contents"]:
        results = [part["functionResponse"] for part in turn["parts"] if "functionResponse" in part]
        if [(result.get("id"), result["name"]) for result in results] != called:
            return "Please ensure that each function call part of a turn has its function response part."
        calls = [part["functionCall"] for part in turn["parts"] if "functionCall" in part]
        called = [(call.get("id"), call["name"]) for call in calls]
    return None


RULES = [
    Rule("chat responses messages gemini", "Each SDK's list of models; litellm's model map", _unknown_model, 404),
    Rule("messages", "inspect_ai/model/_providers/_claude.py", _thinking_setting),
    Rule("messages", "inspect_ai/model/_providers/_claude.py", _claude_sampling),
    Rule("messages", "inspect_ai/model/_providers/_claude.py", _forced_call),
    Rule("messages", "anthropic/types/thinking_config_enabled_param.py", _thinking_budget),
    Rule("messages", "anthropic/types/beta/beta_thinking_block_binding_param.py", _thinking_binding),
    Rule("messages", "anthropic/lib/_parse/_transform.py", _claude_schema),
    Rule("messages", "Anthropic's guide to tool use", _tool_results),
    Rule("messages", "pydantic/pydantic-ai#6765, which tried it", _system_turns),
    Rule("chat", "openai/types/chat/chat_completion_tool_message_param.py", _chat_images),
    Rule("chat", "litellm/responses/bridge_check.py; BerriAI/litellm#34569", _chat_tools),
    Rule("chat responses", "openai's FunctionDefinition; containers/kubernetes-mcp-server#717", _openai_functions),
    Rule("responses", "openai/types/responses/response_create_params.py, on `include`", _unstored_reasoning, 404),
    Rule("chat", "DeepSeek's thinking-mode guide", _deepseek_reasoning),
    Rule("chat", "DeepSeek's thinking-mode guide; XiaomiMiMo/MiMo-Code#2068", _deepseek_thinking),
    Rule("chat", "mistralai/client/models/chatcompletionstreamrequest.py; dnakov/anon-kode#53", _mistral_fields, 422),
    Rule("chat", "mistral_common/protocol/instruct/validator.py", _mistral_call_ids),
    Rule("chat", "Gemini's and Mistral's API references", _compatible_seed),
    Rule("gemini", "Gemini's guide to thought signatures; litellm's prompt_templates/factory.py", _gemini_signatures),
    Rule("gemini", "google/genai/types.py, FunctionResponse", _gemini_results),
]


def _without_mistral_thinking(turn):
    """OpenAI's types have no place for the chunks of mistralai/client/models/thinkchunk.py."""
    if turn["role"] != "assistant" or not _blocks(turn):
        return turn
    return turn | {"content": [part for part in _blocks(turn) if part["type"] != "thinking"]}


def refusal(seen):
    """Give the status and the words with which a vendor would refuse this request, or None."""
    body = seen.body
    if seen.protocol == "gemini":
        body = {key: value for key, value in body.items() if key not in seen.from_url}
    if body.get("model", "").startswith("mistral-"):
        body = body | {"messages": list(map(_without_mistral_thinking, body["messages"]))}
    beta = "anthropic-beta" in seen.http.headers
    is_compatible = not vendors_name(seen.body.get("model", ""))
    if words := sdk_types.problem(seen.protocol, body, beta=beta, takes_unknown_fields=is_compatible):
        return 400, words
    for rule in RULES:
        if seen.protocol in rule.protocols.split() and (words := rule.refusal(seen)):
            return rule.status, words
    return None
