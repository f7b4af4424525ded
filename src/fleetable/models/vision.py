"""Which models take images, and the most tokens that each vendor counts for one."""

import re
from collections.abc import Sequence
from math import ceil

from fleetable.core.errors import InputError
from fleetable.core.images import MAX_SIDE, Image
from fleetable.core.messages import Message, has_images, images_in
from fleetable.core.setting_names import setting_name
from fleetable.models.settings import ModelSettings

_TEXT_ONLY = re.compile(
    r"(gpt-3\.5|gpt-4(-0613|-1106-preview)?$|o[13]-mini|gpt-oss|gpt-audio|deepseek-(r1|v3|coder|v4-pro)|smollm)"
)
_OPENAI = re.compile(r"gpt-|o\d|chatgpt|computer-use")
_TILED = re.compile(r"gpt-4|gpt-5(\.1)?(-|$)|o[13]|chatgpt|computer-use")
_LARGEST = Image("", "", MAX_SIDE, MAX_SIDE, 0)
_FRAMING = 16
"""The tokens around an image, such as those that mark its start and end."""


def refuse_if_blind(model: ModelSettings) -> None:
    """Raise if a model is known to take no image. Any other is tried, and its server may refuse."""
    if model.vendor == "local":
        why = "a local/ model runs without its vision encoder. Serve it yourself, and use openai/ with `base_url`."
    elif _TEXT_ONLY.match(_family(model)):
        why = f"it reads only text. Set {setting_name('model.name')} to a model that takes images."
    else:
        return
    raise InputError(f"{model.name} can't be shown an image: {why}")


def most_tokens(image: Image, model: ModelSettings) -> int:
    """Give the most tokens that an image can count for, at the highest detail. A budget reserves these."""
    family = _family(model)
    if "claude" in family:
        tokens = min(_patches(image, 28), 4784)
    elif family.startswith("gemini"):
        tokens = _gemini(image)
    elif _OPENAI.match(family):
        tokens = _openai(image, family)
    else:  # Qwen's rule is the dearest of the open models' for a large image. Others scale a small one up.
        tokens = max(4096, min(_patches(image, 28), 16_384))
    return tokens + _FRAMING


def _family(model: ModelSettings) -> str:
    """A model's own name, without the maker that a router or a hub puts before it."""
    return model.model_id.rpartition("/")[2].lower()


def _patches(image: Image, side: int) -> int:
    return ceil(image.width / side) * ceil(image.height / side)


def _gemini(image: Image) -> int:
    """Gemini 2 counts 258 tokens a tile. Later models count at most 2,240 an image, whatever its size."""
    tile = min(768, max(256, min(image.width, image.height) * 2 // 3))
    return max(2240, 258 * (1 + _patches(image, tile)))


def _openai(image: Image, family: str) -> int:
    if family.startswith("gpt-4o-mini"):
        return 2833 + 5667 * _tiles(image)
    if "mini" in family or "nano" in family:
        return ceil(2.46 * min(_patches(image, 32), 10_000))
    if _TILED.match(family):
        return 85 + 170 * _tiles(image)
    return ceil(1.5 * _patches(image, 32))  # The newest keep the original size, and count a patch as over one token.


def _tiles(image: Image) -> int:
    """The image is scaled to fit 2,048 pixels with a short side of at most 768, and cut into squares of 512."""
    scale = min(1, 2048 / max(image.width, image.height), 768 / min(image.width, image.height))
    return ceil(image.width * scale / 512) * ceil(image.height * scale / 512)


def correction(messages: Sequence[Message], model: ModelSettings, unread: int = 0) -> int:
    """Give what to add to a request's bytes, so that each image counts by its vendor's rule and not by its base64.

    Each of the `unread` images, whose size is unknown, counts as the largest.
    """
    if not unread and not has_images(messages):
        return 0
    refuse_if_blind(model)
    images = images_in(messages)
    tokens = sum(most_tokens(image, model) for image in images) + unread * most_tokens(_LARGEST, model)
    return tokens - sum(4 * ceil(image.size / 3) for image in images)
