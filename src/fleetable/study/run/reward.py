"""A study's scorer as a reward function, in the form that TRL's GRPO and RLOO trainers call."""

import asyncio
import uuid
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from fleetable.agent.transcript import TranscriptEvent
from fleetable.agent.trial import MAIN, TrialState
from fleetable.core.errors import InputError, shorten, suggest
from fleetable.core.items import Item, cell_text
from fleetable.core.messages import Message, from_chat
from fleetable.core.prompts import using_prompts
from fleetable.core.tasks import gather, run_blocking
from fleetable.journal.steps import Step
from fleetable.journal.store import Store
from fleetable.models.protocols.reader import split_thinking
from fleetable.runtime.jobs import new_job
from fleetable.runtime.runtime import Runtime, open_runtime
from fleetable.scoring.context import ScoringContext
from fleetable.scoring.trial import Trial
from fleetable.study.io.training import as_reward, choose_scorer
from fleetable.study.spec.arms import CONTROL
from fleetable.study.spec.data.examples import shots
from fleetable.study.spec.data.prompts import opening
from fleetable.study.spec.design import Design
from fleetable.study.spec.holdout import SeenItems

Turns = str | Sequence[dict[str, Any]]
"""Plain text, or a conversation."""


class Reward:
    """A scorer as a reward function. It gives None where the scorer gave no score, which TRL leaves out."""

    def __init__(self, design: Design, scorer: str | None = None) -> None:
        self._design, self._scorer = design, choose_scorer(design, scorer)
        if self._scorer.needs_rival:
            raise InputError(f"The scorer `{self._scorer.label}` compares two trials, so it can't reward one.")
        with using_prompts(design.prompts):
            self._scorer.prepare(design.folder)
        self._settings = design.arms[CONTROL].settings
        if self._settings.may_open_itself:
            raise InputError("A reward scores one completion, so its study can have no environment or opening user.")
        self._items = {item.id: item for item in design.items}
        self._by_text: dict[str, list[Item]] = {}
        for item in design.items:
            self._by_text.setdefault(self._opening(item)[-1].content, []).append(item)
        self.__name__ = self._scorer.label  # TRL logs a reward under its function's name

    def dataset(self) -> list[dict[str, Any]]:
        """The control's prompts, for `datasets.Dataset.from_list`. A trainer hands `item` back with each completion."""
        with closing(Store(self._design.folder.state)) as store:  # a model that trains on an item has seen it
            store.write(lambda connection: SeenItems(self._design.settings).record(connection, self._items.values()))
        system = [Message("system", text)] if (text := self._settings.system_text(self._design.folder)) else []
        rows = []
        for item in self._items.values():
            messages = (*system, *shots(self._settings.dataset, item), *self._opening(item))
            rows.append({"prompt": [message.chat() for message in messages], "item": item.id})
        return rows

    def __call__(
        self,
        prompts: Sequence[Turns] | None = None,
        completions: Sequence[Turns] = (),
        item: Sequence[Any] | None = None,
        **_: Any,
    ) -> list[float | None]:
        if len(item or prompts or ()) != len(completions):
            raise InputError("A reward needs `item` or `prompts`, with one entry for each of `completions`.")
        items = (
            [self._item_by_id(cell_text(id)) for id in item]
            if item
            else [self._item_by_prompt(one) for one in prompts or ()]
        )
        with using_prompts(self._design.prompts):
            return run_blocking(self._score_all(items, completions))

    def _opening(self, item: Item) -> Sequence[Message]:
        return opening(self._settings.dataset, item.row)

    def _item_by_id(self, id: str) -> Item:
        if id not in self._items:
            raise InputError(f"The study has no item `{id}`. {suggest(id, self._items)}")
        return self._items[id]

    def _item_by_prompt(self, prompt: Turns) -> Item:
        text = prompt if isinstance(prompt, str) else prompt[-1]["content"]
        if not isinstance(text, str):
            raise InputError("A prompt in parts doesn't name its item. Pass the ids as `item`.")
        if len(found := self._by_text.get(text, [])) != 1:
            raise InputError(f"{len(found)} items have the prompt {shorten(text, 60)!r}. Pass their ids as `item`.")
        return found[0]

    async def _score_all(self, items: list[Item], completions: Sequence[Turns]) -> list[float | None]:
        """A judge's calls go to the study's journal and count against its budget, though none is a trial."""
        slots = asyncio.Semaphore(self._settings.limits.concurrency)

        async def score(runtime: Runtime, number: int) -> float | None:
            async with slots:
                return await self._score(runtime, items[number], completions[number])

        async with open_runtime(self._design.folder, self._design.budget) as runtime:
            return await gather([score(runtime, number) for number in range(len(items))])

    async def _score(self, runtime: Runtime, item: Item, completion: Turns) -> float | None:
        said = list(map(_message, [{"content": completion}] if isinstance(completion, str) else completion))
        output = next((message.content for message in reversed(said) if message.role == "assistant"), "")
        state = TrialState(runtime, new_job(runtime, f"reward-{uuid.uuid4().hex}"), self._settings, item)
        context = ScoringContext(state, self._opening(item))
        step = Step(state.log.trial, MAIN, 1, "given", "", "", "done", 0, 0, b"")
        context.agents = {MAIN: [TranscriptEvent(step, [*self._opening(item), *said], None)]}
        try:
            value = (await self._scorer.apply(Trial(context, output, "completed"))).value
        finally:
            await state.close(keep=False)
        return None if value is None else as_reward(self._scorer, value)


def _message(turn: dict[str, Any]) -> Message:
    """As in a trial, a scorer doesn't take reasoning for the answer."""
    calls = [{"id": f"call_{n}", **call} for n, call in enumerate(turn.get("tool_calls") or ())]
    return from_chat(
        {"role": "assistant", **turn, "tool_calls": calls}, split_thinking(cell_text(turn.get("content")))[1]
    )
