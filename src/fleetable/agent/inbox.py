"""Messages from a person to a job that is running. They wait in a file, and each delivery is a step."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from fleetable.agent.trial import TrialState
from fleetable.core.events import announce
from fleetable.core.prompts import prompt
from fleetable.journal.steps import Steps

FILE = "inbox.jsonl"


def send(state: Path, text: str) -> None:
    """Add a message for the job whose journal is in this folder. One appending write can't mix with another."""
    descriptor = os.open(state / FILE, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        os.write(descriptor, msgspec.json.encode(text) + b"\n")
    finally:
        os.close(descriptor)


def sent(state: Path) -> list[str]:
    """All the messages so far. A line that is still being written is left for the next look."""
    with suppress(FileNotFoundError):
        return [msgspec.json.decode(line, type=str) for line in (state / FILE).read_bytes().split(b"\n")[:-1]]
    return []


class Inbox:
    """One agent's place among the messages.

    A look that finds nothing is no step, so a job that nobody steers has the same journal as ever.
    """

    def __init__(self, trial: TrialState, agent: str) -> None:
        self._trial = trial
        self._agent = agent
        self._heard = 0

    async def take(self, steps: Steps) -> str:
        """Return what the agent should hear before the next of these steps, which are its own."""
        log, upcoming = steps.log, steps.last + 1
        # No step has the number 0, so no other aside has this name.
        delivery = Steps(log, f"{steps.agent}#{upcoming}#0")
        news: list[str] = []
        if (delivery.agent, 1) not in log.recorded:
            is_catching_up = log.writer is None or (steps.agent, upcoming) in log.recorded
            news = [] if is_catching_up else sent(self._trial.runtime.folder.state)[self._heard :]
            if not news:
                return ""
            announce(f"{self._agent} got your message.")
        news = await delivery.keep("told", None, news)
        self._heard += len(news)
        self._trial.user_said += [text for text in news if text not in self._trial.user_said]
        return "\n\n".join(prompt("agent/told", text=text) for text in news)
