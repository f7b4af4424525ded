"""Failures that every call would meet, and what to do about each. The run stops at the first of them."""

import re

from fleetable.core.setting_names import setting_name
from fleetable.models.failures import Failure
from fleetable.models.settings import ModelSettings

LONGEST_RETRY_AFTER = 600

_NO_SUCH_MODEL = re.compile(
    r"model_not_found|invalid model|not a valid model|model identifier is invalid|model not exist|unknown model"
    r"|model\b.{0,100}\bdoes not exist|on-demand throughput isn.t supported"
    r"|has been decommissioned|supported API model names are",
    re.IGNORECASE,
)
_LACKS_A_FEATURE = re.compile(r"no endpoints found that support", re.IGNORECASE)
"""OpenRouter says this, with a 404, of a model that takes no tools or no images."""
_TOOLS_NEED_RESPONSES = re.compile(r"/v1/responses|responses API", re.IGNORECASE)
_STREAMING = re.compile(r"verified to stream|stream(ing)?\W* is not supported|not support stream", re.IGNORECASE)
_THINKING = re.compile(r"thinking|reasoning|effort|budget_tokens", re.IGNORECASE)
_ABOUT_ONE_CONVERSATION = re.compile(r"messages[.\[]\d|input\[\d|signature|reasoning_content|\bitem\b", re.IGNORECASE)
_TOOL_SCHEMA = re.compile(r"schema for function|input_schema|function_?declarations|tools[.\[]\d", re.IGNORECASE)
_REPLY_SCHEMA = re.compile(r"schema|response_format|output_config\.format", re.IGNORECASE)
_OUTPUT_LIMIT = re.compile(r"max_?(completion_|output_?)?tokens", re.IGNORECASE)


def remedy_for_access(failure: Failure, how_to_sign_in: str, *, may_come_back: bool) -> str | None:
    """Say what to do, if the account or the network is to blame. A server that `may_come_back` is waited for."""
    if failure.kind == "credentials":
        return f"The server refused the credentials. {how_to_sign_in}, and the same command goes on."
    if failure.kind == "proxy":
        return "Correct HTTPS_PROXY, HTTP_PROXY or NO_PROXY, and the same command goes on."
    if failure.kind == "certificate":
        return "Name your network's CA certificates in SSL_CERT_FILE, and the same command goes on."
    if failure.kind == "quota":
        return "The account's quota or credit is spent. Add to it, and the same command goes on."
    if failure.kind == "unreachable" and not may_come_back:
        address = setting_name("model.base_url")
        return f"The server can't be reached. Start it or correct {address}, and the same command goes on."
    if (failure.retry_after or 0) > LONGEST_RETRY_AFTER:
        return f"The server asks for a wait of {failure.retry_after:.0f} s. After that, the same command goes on."
    return None


def remedy_for_setting(failure: Failure, model: ModelSettings, *, own_tools: bool) -> str | None:
    """Say what to change, if a rejected call blames a setting.

    With `own_tools`, the tools are the study's. Those of one item, or of a gateway's client, fail only that call.
    """
    detail = failure.detail
    is_about_one_conversation = _ABOUT_ONE_CONVERSATION.search(detail)
    if _LACKS_A_FEATURE.search(detail):
        return f"No provider of this model takes what the study sends. Choose another {setting_name('model.name')}."
    if (failure.status == 404 and not is_about_one_conversation) or _NO_SUCH_MODEL.search(detail):
        where = f" or {setting_name('model.base_url')}" if model.base_url else ""
        return f"The server has no such model, or has retired it. Correct {setting_name('model.name')}{where}."
    if _TOOLS_NEED_RESPONSES.search(detail) and model.protocol == "chat":
        return f"This needs the Responses API. Name the model openai-responses/{model.model_id}, with no `seed`."
    if _TOOL_SCHEMA.search(detail):
        return "The server refuses a tool's definition. Correct that tool, or leave it out." if own_tools else None
    if is_about_one_conversation:
        return None
    if _STREAMING.search(detail):
        return f"Set {setting_name('model.stream')} to false."
    if model.tool_mode == "constrained" and own_tools and _REPLY_SCHEMA.search(detail):
        return f"The server refuses the tools' schema. Choose another {setting_name('model.tool_mode')}."
    if blamed := _blamed_settings(detail, model):
        names = " or ".join(setting_name(f"model.{name}") for name in blamed)
        return f"This model doesn't take that setting. Change or remove {names}."
    return None


def _blamed_settings(detail: str, model: ModelSettings) -> list[str]:
    """List the settings that the study has set, and that the server's words name."""
    blamed = []
    if model.reasoning is not None and _THINKING.search(detail):
        blamed.append("reasoning")
    # A limit that is too large only beside one long prompt is that trial's problem.
    if model.max_tokens and _OUTPUT_LIMIT.search(detail) and not re.search("context|input", detail, re.IGNORECASE):
        blamed.append("max_tokens")
    for name in ("temperature", "top_p", "seed", "stop"):
        if getattr(model, name) not in (None, []) and _names(detail, name):
            blamed.append(name)
    if any(_names(detail, key) for key in model.extra_body):
        blamed.append("extra_body")
    return blamed


def _names(detail: str, field: str) -> bool:
    """Say whether a text names a field, as a server would: in quotes, or where it calls a parameter unknown."""
    name = re.escape(field)
    if re.search(rf"""[`'"]{name}\\?[`'"]|: {name}: """, detail):
        return True
    return bool(
        re.search(rf"\b{name}\b", detail) and re.search("support|unknown|unrecognized|deprecated", detail, re.I)
    )
