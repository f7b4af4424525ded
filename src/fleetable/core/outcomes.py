"""How a trial ended, and whose fault that was.

A failure has one of three meanings. The agent's own doing is a `ToolError` that it reads, or an `Ended` that is
scored. A passing fault of something else is `Unavailable`, and loses the trial. A lasting one stops the run.
"""

from functools import partial
from typing import Any, Literal

from fleetable.core.errors import Stopped

Blame = Literal["none", "agent", "stack", "harness"]

BLAME: dict[str, Blame] = {
    "completed": "none",
    "truncated": "agent",
    "refused": "agent",
    "turn_limit": "agent",
    "token_limit": "agent",
    "time_limit": "agent",
    "context_overflow": "agent",
    "stopped": "agent",
    "rejected": "stack",
    "retries_exhausted": "stack",
    "bad_reply": "stack",
    "unavailable": "stack",
    "sandbox_error": "harness",
    "harness_error": "harness",
}

LOST = frozenset(outcome for outcome, blame in BLAME.items() if blame in ("stack", "harness"))
"""Outcomes that say nothing about the model. They are counted and bounded, never scored."""


class Ended(Exception):
    """An agent's work ended other than by its own answer."""

    def __init__(self, outcome: str, detail: str = "") -> None:
        super().__init__(f"{outcome}: {detail}" if detail else outcome)
        self.outcome = outcome
        """How the work ended, such as `turn_limit` or `refused`."""
        self.detail = detail

    def __reduce__(self) -> tuple[Any, ...]:
        return Ended, (self.outcome, self.detail)


class Unavailable(Ended):
    """Something that a trial depends on has failed, and that is not the agent's doing. The agent never sees it.

    The trial is lost, and `run --retry` makes the same call again. A repeatable tool is first tried a few more times.

    Args:
        lasting: Trying again won't help until a person acts, as with a wrong key. The run stops, and loses nothing.
        had_no_effect: The call changed nothing, so even a tool that is not repeatable can be tried again at once.
        outcome: The outcome that the trial is recorded with.
    """

    def __init__(
        self, detail: str = "", *, lasting: bool = False, had_no_effect: bool = False, outcome: str = "unavailable"
    ) -> None:
        super().__init__(outcome, detail)
        self.lasting = lasting
        self.had_no_effect = had_no_effect

    def __reduce__(self) -> tuple[Any, ...]:
        keywords = {"lasting": self.lasting, "had_no_effect": self.had_no_effect, "outcome": self.outcome}
        return partial(Unavailable, **keywords), (self.detail,)


def stop_if_lasting(failure: BaseException) -> None:
    """Raise `Stopped` for a lasting fault. Code that would record a failure or go on after it calls this first."""
    if isinstance(failure, Unavailable) and failure.lasting:
        raise Stopped(f"{failure.detail}\nFix that, and the same command goes on.") from None
