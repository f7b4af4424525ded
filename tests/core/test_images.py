"""An image, and a message that holds some."""

import pickle

import msgspec
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetable import Image, InputError, Message
from fleetable.core.messages import illustrated
from tests.support.images import data_url, picture

RED, BLUE = Image.of(picture("red")), Image.of(picture("blue"))


def test_a_message_of_text_keeps_its_released_bytes():
    assert msgspec.json.encode(Message("user").with_parts(["a", "b"])) == b'{"role":"user","content":"ab"}'


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "WEBP"])
def test_the_bytes_decide_the_type_and_the_digest_whatever_they_came_in(format, tmp_path):
    data = picture("red", format=format)
    (tmp_path / "wrong.png").write_bytes(data)
    (image,) = {Image.of(data), Image.of(tmp_path / "wrong.png"), Image.of(data_url(data))}
    assert (image.media_type, image.width, image.height, image.data) == (f"image/{format.lower()}", 64, 48, data)
    assert pickle.loads(pickle.dumps(image)).data == data


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: picture("red", format="BMP"), "not a PNG, JPEG, GIF or WebP"),
        (lambda: b"<svg/>", "not a PNG, JPEG, GIF or WebP"),
        (lambda: "data:image/png;base64,A", "base64 text is broken"),
        (lambda: PIL.Image.new("1", (8001, 1)), "8,000 pixels a side"),
        (lambda: picture("red") + bytes(20_000_000), "past the limit of 20,000,000"),
    ],
)
def test_what_no_vendor_takes_is_refused_with_its_cause(make, why):
    with pytest.raises(InputError, match=why):
        Image.of(make())


@given(st.lists(st.sampled_from([RED, BLUE]) | st.text(max_size=3), max_size=6))
def test_parts_keep_their_order_through_the_journals_form_and_through_a_quotation(parts):
    message = Message("user").with_parts(parts)
    stored = msgspec.json.decode(msgspec.json.encode(message), type=Message)
    assert stored == message
    assert stored.marked_text() == "".join(part if isinstance(part, str) else part.marker for part in parts)
    quoted = illustrated(Message("user", f"See: {message.marked_text()}"), [RED, BLUE])
    assert quoted.images == tuple(dict.fromkeys(message.images))
