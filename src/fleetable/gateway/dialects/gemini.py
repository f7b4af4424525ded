"""Gemini is only ever an upstream, so all it needs is its wording of what a client asks."""

from typing import Any

from fleetable.gateway.dialects import ClientRequest

_MODES = {"none": "NONE", "required": "ANY"}


def with_client_options(body: dict[str, Any], asked: ClientRequest, sampling: dict[str, Any]) -> dict[str, Any]:
    """Add a client's stop sequences, tool choice and sampling settings. The arm's settings win."""
    wanted = {
        "temperature": sampling.get("temperature"),
        "topP": sampling.get("top_p"),
        "stopSequences": asked.stop or None,
    }
    config = {key: value for key, value in wanted.items() if value is not None}
    body = body | {"generationConfig": config | body["generationConfig"]}
    choice = asked.tool_choice
    if "tools" in body and choice not in ("", "auto"):
        calling = {"mode": _MODES[choice]} if choice in _MODES else {"mode": "ANY", "allowedFunctionNames": [choice]}
        body["toolConfig"] = {"functionCallingConfig": calling}
    return body
