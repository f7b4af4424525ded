"""Anthropic holds a reply to only part of JSON Schema, and refuses a schema that uses the rest."""

import json
from typing import Any

_KEPT = ("type", "title", "description", "enum", "const", "required", "$ref")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")


def narrowed(schema: Any) -> Any:
    """Close each object, and move each constraint that Anthropic refuses into a description, for the model to read."""
    if not isinstance(schema, dict):
        return schema
    kept: dict[str, Any] = {}
    described = {}
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions"):
            kept[key] = {name: narrowed(part) for name, part in value.items()}
        elif key in ("anyOf", "oneOf", "allOf"):
            kept["allOf" if key == "allOf" else "anyOf"] = [narrowed(part) for part in value]
        elif key == "items":
            kept[key] = narrowed(value)
        elif _is_taken(key, value):
            kept[key] = value
        elif key != "additionalProperties":
            described[key] = value
    types = schema.get("type")
    if types == "object" or (isinstance(types, list) and "object" in types):
        kept.setdefault("properties", {})
        kept["additionalProperties"] = False
    if described:
        kept["description"] = f"{kept.get('description', '')} {json.dumps(described, ensure_ascii=False)}".lstrip()
    return kept


def _is_taken(key: str, value: Any) -> bool:
    return key in _KEPT or (key == "format" and value in _FORMATS) or (key == "minItems" and value in (0, 1))
