"""What differs between Claude's releases, above all the thinking that it binds to its conversation.

From Claude 5.1, a thinking block is refused once anything before it has changed: the system prompt, the tools or an
earlier message. Anthropic's option to drop such blocks is a beta that not every cloud offers. So each reply is stamped
with a digest of what came before it, and a block whose stamp no longer fits is left out here.
"""

import hashlib
import re
from functools import cache

import msgspec
from msgspec.structs import replace

from fleetable.core.messages import Message
from fleetable.models.calls import Request
from fleetable.models.protocols.encoding import encode_each

_RELEASE = re.compile(r"claude-(?:[a-z]+-)?(\d+)(?:[-.](\d\d?)(?!\d))?")
_STAMP = "thinking_prefix"


@cache
def _release(model_id: str) -> tuple[int, int] | None:
    found = _RELEASE.search(model_id.lower())
    return (int(found[1]), int(found[2] or 0)) if found else None


def thinks_by_default(model_id: str) -> bool:
    release = _release(model_id)
    return release is not None and release >= (5, 1)


def takes_forced_calls(model_id: str) -> bool:
    return not thinks_by_default(model_id) or "haiku" in model_id.lower()


def binds_thinking(model_id: str) -> bool:
    """Say whether a model may bind its thinking. A cloud's deployment or ARN that hides its release is taken to."""
    if _release(model_id) is None:
        return "claude" in model_id.lower() or model_id.startswith("arn:")
    return thinks_by_default(model_id)


def without_stale_thinking(request: Request) -> tuple[Request, str]:
    """Leave out the thinking that was made after another prefix. Also give the stamp for this request's reply."""
    system = [message.content for message in request.messages if message.role == "system"]
    prefix = hashlib.blake2b(msgspec.json.encode((system, request.tools)), digest_size=12)
    messages = []
    fingerprints = encode_each(request.messages, _fingerprint, request.memo)
    for message, fingerprint in zip(request.messages, fingerprints, strict=True):
        stamp = message.native.get(_STAMP) if message.native else None
        is_stale = stamp is not None and stamp != prefix.hexdigest()
        messages.append(replace(message, native=None) if is_stale else message)
        prefix.update(fingerprint + (b"-" if is_stale else b"+"))
    return replace(request, messages=messages), prefix.hexdigest()


def stamped(message: Message, stamp: str) -> Message:
    return replace(message, native=message.native | {_STAMP: stamp}) if message.native else message


def _fingerprint(message: Message) -> bytes:
    return hashlib.blake2b(msgspec.json.encode(message, order="sorted"), digest_size=12).digest()
