"""What a scorer is given, and what it gives back."""

import itertools
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from fleetable.agent.episodes import read_state
from fleetable.core.items import Item, Row
from fleetable.core.templates import render
from fleetable.journal.records import Doubt
from fleetable.sandbox.workspace import Workspace
from fleetable.scoring.context import ScoringContext
from fleetable.scoring.landings import landings
from fleetable.scoring.sandbox import ScoringSandbox


@dataclass(frozen=True)
class Score:
    """A scorer's result. With a value of None, the trial is counted as missing, for this reason."""

    value: float | bool | None
    """The score is this number or boolean, or None for no score."""
    reason: str = ""
    """The viewer and the exports show this text beside the score."""
    curve: Sequence[tuple[float, float]] = ()
    """How the score grew during the trial, as (x, score) points. The scorer's `curve` names the unit of x."""
    doubt: Doubt = field(default="", kw_only=True)
    """Why a failure may be the scorer's and not the model's. Many of these raise the threat `scorer_suspect`."""


class Trial:
    """One finished trial. It doesn't tell which arm it belongs to."""

    def __init__(self, context: ScoringContext, output: str, outcome: str, landing: Workspace | None = None) -> None:
        self.context = context
        """What built-in scorers need. It is no part of the public interface."""
        self._state = state = context.state
        self.item: Row = state.item.row.copy()
        """The item's columns, by name."""
        self.target: Any = state.item.target
        """The item's right answer."""
        self.output = output
        """The trial's last answer, without reasoning text."""
        self.outcome = outcome
        """How the trial ended, such as `completed` or `turn_limit`."""
        self._landing = landing
        """The workspace to score in place of the final one."""
        self._sandbox_numbers = itertools.count()

    @cached_property
    def messages(self) -> list[dict[str, Any]]:
        """The first agent's whole conversation, in the OpenAI chat form."""
        return [message.chat() for event in self.context.events for message in event.messages()]

    @cached_property
    def state(self) -> Any:
        """What the environment's `state` returned at the end, or None if the study has no environment."""
        with self._state.runtime.store.connect() as connection:
            return read_state(connection, self._state.log.trial)

    @property
    def parsed_item(self) -> Item:
        """The item with its target and options as the study reads them. Built-in scorers need more than its row."""
        return self._state.item

    @property
    def workspace(self) -> Path | None:
        """The folder as the agents left it, or None if the study has none."""
        return self._scored_workspace().as_left()

    def render(self, template: str) -> str:
        """Fill a template with the item's columns."""
        return render(template, self.item)

    @asynccontextmanager
    async def sandbox(
        self, files: Mapping[str, Sequence[str]] | None = None, *, answer: str | None = None, untouched: bool = False
    ) -> AsyncIterator[ScoringSandbox]:
        """Open a throwaway copy of the workspace, in the arm's kind of sandbox.

        Args:
            files: The study's files and folders to copy in, by the folder inside that gets them. The key "." is the
                working folder. Any other is an absolute path, which becomes a folder that commands can write to.
            answer: The text of the file $FLEETABLE_ANSWER, if it is not the trial's output.
            untouched: Copy the workspace as trials start with it, and not as the agents left it.
        """
        folder = self._state.runtime.folder
        sources = {
            "" if inner == "." else inner: [folder.path(name) for name in names]
            for inner, names in (files or {}).items()
        }
        workspace = self._state.workspace("start") if untouched else self._scored_workspace()
        name = f"scoring-{workspace.name}-{next(self._sandbox_numbers)}"
        async with workspace.throwaway(name, self.output if answer is None else answer, sources) as (own, export):
            yield ScoringSandbox(own, export)

    async def landings(self, count: int) -> AsyncIterator[tuple[float, "Trial"]]:
        """The trial as it stood at the start of a swarm's work and at up to `count` landings, each with its seconds."""
        async with aclosing(landings(self._state, count)) as checkouts:
            async for seconds, checkout in checkouts:
                yield seconds, Trial(self.context, self.output, self.outcome, checkout)

    def _scored_workspace(self) -> Workspace:
        return self._landing or self._state.scored_workspace()
