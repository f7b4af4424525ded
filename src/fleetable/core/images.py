"""An image in a conversation. A message holds only its digest and size, and the journal holds its bytes once."""

import base64
import binascii
import io
import os
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self

from msgspec import Struct

from fleetable.core.errors import InputError, Stopped
from fleetable.core.hashing import digest_bytes

MAX_BYTES = 20_000_000
MAX_SIDE = 8000
"""No side of an image has more pixels than this."""

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_DATA_URL = re.compile(r"\s*data:(image/[\w.+-]+|application/octet-stream);base64,", re.IGNORECASE)
_PIXELS_PER_TOKEN = 750
_USUAL_MOST_TOKENS = 1600
"""Most servers scale a large image down to about this many tokens."""


class BadImage(InputError):
    """An image can't be read, or is past a limit."""


class Image(Struct, frozen=True, dict=True):
    """A PNG, JPEG, GIF or WebP image. `Image.of` makes one, and a tool may return it."""

    digest: str
    media_type: str
    width: int
    height: int
    size: int
    """The number of bytes in its file."""

    @classmethod
    def of(cls, source: Any) -> Self:
        """Make an image from a file's bytes, a path, a data URL or a Pillow image."""
        if isinstance(source, cls):
            return source
        if isinstance(source, str) and is_data_url(source):
            return cls.from_base64(source.partition(",")[2])
        if isinstance(source, str | os.PathLike):
            return cls.of(read_image_file(Path(source)))
        data = _as_png(source) if is_pillow_image(source) else bytes(source)
        image = cls(digest_bytes(data), *_inspect(data), len(data))
        image.read_with(partial(bytes, data))
        return image

    @classmethod
    def from_base64(cls, text: str) -> Self:
        _check_size(len(text) * 3 // 4 - 2)
        try:
            return cls.of(base64.b64decode(text))
        except (binascii.Error, ValueError):
            raise BadImage("the image's base64 text is broken. Encode its file again.") from None

    @property
    def data(self) -> bytes:
        """The bytes of the image's file."""
        if not self.is_readable:
            raise Stopped(f"The bytes of {self.marker} are not at hand. Make each image with `fleetable.Image.of`.")
        return vars(self)["read"]()

    @property
    def is_readable(self) -> bool:
        """An image that was decoded from JSON is not, until it is told where its bytes are."""
        return "read" in vars(self)

    def read_with(self, read: Callable[[], bytes]) -> None:
        """Say how to get the bytes. This is no field, so it is neither stored, compared nor hashed."""
        vars(self)["read"] = read

    @property
    def marker(self) -> str:
        """This stands for the image in a text."""
        return f"[image {self.digest[:12]}]"

    @property
    def file_name(self) -> str:
        return f"{self.digest}.{self.media_type.removeprefix('image/')}"

    def base64(self) -> str:
        return base64.b64encode(self.data).decode()

    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64()}"

    def tokens(self) -> int:
        """A guess at the size, which is the same for every model. A budget reserves by the vendor's own rule."""
        return min(_USUAL_MOST_TOKENS, 1 + self.width * self.height // _PIXELS_PER_TOKEN)

    def __reduce__(self) -> tuple[Any, ...]:
        """The bytes travel with a pickled image, since another machine may have no way to read them."""
        return Image.of, (self.data,)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def is_data_url(text: str) -> bool:
    return _DATA_URL.match(text) is not None


def is_pillow_image(value: object) -> bool:
    pillow = sys.modules.get("PIL.Image")  # Without the module there is no such value, and it is slow to import.
    return pillow is not None and isinstance(value, pillow.Image)


def read_image_file(path: Path) -> bytes:
    try:
        _check_size(path.stat().st_size)
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadImage(f"the image {path} can't be read ({error.strerror}).") from None


def _as_png(picture: Any) -> bytes:
    buffer = io.BytesIO()
    (picture if picture.mode in ("1", "L", "LA", "P", "RGB", "RGBA") else picture.convert("RGB")).save(buffer, "PNG")
    return buffer.getvalue()


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise BadImage(f"an image of {size:,} bytes is past the limit of {MAX_BYTES:,}. Make it smaller.")


def _inspect(data: bytes) -> tuple[str, int, int]:
    """Read the media type, width and height from the file's header. No pixel is decoded."""
    import PIL.Image

    _check_size(len(data))
    too_large = f"the image is past the limit of {MAX_SIDE:,} pixels a side. Scale it down."
    try:
        with PIL.Image.open(io.BytesIO(data), formats=_FORMATS) as picture:
            kind, (width, height) = str(picture.format), picture.size
    except PIL.Image.DecompressionBombError:
        raise BadImage(too_large) from None
    except (OSError, ValueError):
        raise BadImage("this is not a PNG, JPEG, GIF or WebP image. Convert it to one of those.") from None
    if max(width, height) > MAX_SIDE:
        raise BadImage(too_large)
    return "image/jpeg" if kind == "MPO" else f"image/{kind.lower()}", width, height  # Phones write JPEG as MPO.
