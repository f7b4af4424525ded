"""Small generated pictures, and those that a request holds."""

import base64
import io
import random

import PIL.Image


def picture(colour, size=(64, 48), format="PNG"):
    buffer = io.BytesIO()
    PIL.Image.new("RGB", size, colour).save(buffer, format)
    return buffer.getvalue()


def noise(size):
    """A picture whose file is as large as its pixels."""
    buffer = io.BytesIO()
    PIL.Image.frombytes("RGB", size, random.Random(0).randbytes(3 * size[0] * size[1])).save(buffer, "PNG")
    return buffer.getvalue()


def data_url(data, media_type="image/png"):
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def images_sent(value):
    """The bytes of each image part in a request's body or an export, in order, whatever the protocol."""
    if isinstance(value, list):
        return [data for entry in value for data in images_sent(entry)]
    if not isinstance(value, dict):
        return []
    match value:
        case {"type": "image_url", "image_url": {"url": url}} | {"type": "input_image", "image_url": url}:
            return [base64.b64decode(url.partition(",")[2])]
        case {"type": "image", "source": {"data": data}} | {"inlineData": {"data": data}}:
            return [base64.b64decode(data)]
    return images_sent(list(value.values()))
