"""The forms in which other programs write an image among a message's parts."""

from typing import Any

IMAGE_TYPES = ("image_url", "input_image", "image")


def image_source(part: dict[str, Any]) -> Any:
    """Give the path, URL or bytes in an image part of OpenAI's, Anthropic's or Hugging Face's form, if it has any."""
    found = next(filter(None, map(part.get, ("image_url", "source", "image", "url", "path"))), None)
    if not isinstance(found, dict):
        return found
    if found.get("type") == "base64":
        return f"data:{found.get('media_type')};base64,{found['data']}"
    return found.get("url") or found
