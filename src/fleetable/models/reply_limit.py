"""The limit on a reply that a cap needs when the study sets none.

Only a limit that is sent bounds a call's cost. It is no part of the request, and a reply that reaches it is lost, so
a cap can withhold a score and never changes one.
"""

import re

from fleetable.core.outcomes import Ended
from fleetable.core.setting_names import setting_name
from fleetable.models.calls import Reply
from fleetable.models.failures import Failure

ROOMY = 32_000
"""OpenAI advises leaving a reasoning model at least 25,000 tokens."""
TIGHTEST = 4096
"""The last of a budget may lower the limit to this, and then the run stops."""
_SMALLEST = 64

_NAMES_THE_LIMIT = re.compile(r"max_?(completion_|output_?|new_)?tokens|in the (completion|output)|output tokens", re.I)
_NAMES_A_RATE = re.compile(r"request too large.*tokens per min", re.IGNORECASE)
_CONTEXT = re.compile(r"context (?:length|size|window) (?:is |of )?(?:only )?\(?(\d+)", re.IGNORECASE)
_NUMBER = re.compile(r"(?<![\w.-])\d{4,6}(?![\w-])")


class ReplyLimit:
    """What one model is sent. It goes down when the server says that its own limit is lower."""

    def __init__(self) -> None:
        self.ceiling = ROOMY

    def after_refusal(self, limit: int, failure: Failure) -> int | None:
        """Give a lower limit to try, if the server's words blame this one."""
        detail = failure.detail.replace(",", "")
        if limit <= _SMALLEST or not blames_the_limit(failure, limit):
            return None
        if context := _CONTEXT.search(detail):  # The room depends on each prompt, so only the context is remembered.
            self.ceiling = min(self.ceiling, max(_SMALLEST, int(context[1]) * 3 // 4))
        elif failure.kind != "overflow" and not re.search("context|input", detail, re.IGNORECASE):
            stated = [number for number in map(int, _NUMBER.findall(detail)) if number < limit]
            if stated and not _NAMES_A_RATE.search(detail):
                self.ceiling = min(self.ceiling, max(stated))
        return self.ceiling if self.ceiling < limit else limit // 2


def blames_the_limit(failure: Failure, limit: int) -> bool:
    if _NAMES_A_RATE.search(failure.detail):  # OpenAI counts the limit against the tokens that a minute allows.
        return True
    names_it = _NAMES_THE_LIMIT.search(failure.detail) or str(limit) in failure.detail.replace(",", "")
    return failure.kind in ("rejected", "overflow") and bool(names_it)


def steps_down(limit: int) -> list[int]:
    """List a limit, and then the lower ones that may stand in for it when the budget is nearly spent."""
    limits = [limit]
    while limits[-1] > TIGHTEST:
        limits.append(max(TIGHTEST, limits[-1] // 2))
    return limits


def lose_if_reached(reply: Reply, limit: int) -> None:
    """A reply that was cut off well short of the limit met one of the server's own, as it would have with no cap."""
    if reply.usage is None:
        reached = reply.stop == "length"
    else:
        reached = reply.usage.output == limit or (reply.stop == "length" and reply.usage.output >= 0.95 * limit)
    if reached:
        raise Ended(
            "bad_reply",
            f"the reply reached the {limit:,} tokens that the cap had reserved for it, so it is not scored. "
            f"Raise the cap and retry, or set {setting_name('model.max_tokens')}.",
        )
