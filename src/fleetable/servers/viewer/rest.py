"""The viewer rests after each slow reading, to leave the machine to the run."""

import time

QUICK_SECONDS = 0.2
"""A reading that takes less than this needs no rest, and a page waits for it."""
REST = 4
"""After a slow reading, the next waits this many times as long."""


def rest_after(started: float) -> float:
    """Return the time at which a reading that ends now may be repeated."""
    now = time.monotonic()
    return now + REST * max(0, now - started - QUICK_SECONDS)
