"""One agent's messages, steps and time, which the loop shares with the gate and the context policy."""

from fleetable.core.messages import Message
from fleetable.core.outcomes import Ended
from fleetable.journal.steps import Steps


class Conversation:
    __slots__ = ("_time_limit", "clock", "history", "steps")

    def __init__(self, steps: Steps, time_limit: float | None) -> None:
        self.steps = steps
        self.history: list[Message] = []
        self.clock = 0.0
        """Seconds of model and tool time on the longest path to here. Queues, retries and downtime don't count."""
        self._time_limit = time_limit

    def hear(self, message: str | Message) -> None:
        """Add a message that no step produced. The journal stores it with the next step."""
        if isinstance(message, str):
            message = Message("user", message)
        self.history.append(message)
        self.steps.say(message)

    def spend_time(self, seconds: float) -> None:
        self.clock += seconds
        if self._time_limit and self.clock > self._time_limit:
            raise Ended("time_limit", f"the work took more than {self._time_limit:g} s")
