"""Transcripts with their rewards, in the conversational formats that TRL's trainers read."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from msgspec.structs import asdict
from sqlalchemy import Connection

from fleetable.agent.transcript import TranscriptEvent, fleet_events
from fleetable.core.errors import InputError, suggest
from fleetable.core.hashing import digest
from fleetable.core.items import cell_value
from fleetable.core.messages import Message, Part, ToolSpec
from fleetable.core.outcomes import LOST
from fleetable.core.prompts import using_prompts
from fleetable.journal.offered_tools import read_tools
from fleetable.models.calls import Reply
from fleetable.runtime.tally import role_of
from fleetable.scoring.scorer import Scorer
from fleetable.study.analysis.results import current_trials
from fleetable.study.spec import lock
from fleetable.study.spec.arms import Arm, distinct
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading

log = logging.getLogger(__name__)

Chat = list[dict[str, Any]]
Line = dict[str, Any]


class Rollout(NamedTuple):
    prompt: Chat
    completion: Chat
    reward: float
    arm: str
    item: str
    whole: bool = True
    """Whether it ended with its own answer, and not at a limit."""
    tools: Sequence[ToolSpec] = ()


def rollout(
    connection: Connection, events: Sequence[TranscriptEvent], reward: float, arm: str, item: str, whole: bool = True
) -> Rollout | None:
    """The completion starts at the model's first reply, so an item's own chat history is part of the prompt."""
    first = next((n for n, event in enumerate(events) if event.step.kind == "model" and event.result), None)
    if first is None:
        return None
    chat = [_chat(message) for event in events for message in event.messages()]
    start = sum(len(list(event.messages())) for event in events[: first + 1]) - 1
    replies = _replies(events)
    keys = dict.fromkeys(reply.tools for reply in replies if reply.tools)
    tools = {tool.name: tool for key in keys for tool in read_tools(connection, key)}
    is_whole = whole and replies[-1].stop == "end"
    return Rollout(chat[:start], chat[start:], reward, arm, item, is_whole, list(tools.values()))


def _tools_in_settings(design: Design, arm: Arm) -> list[ToolSpec]:
    """Fleetable 0.1.0 recorded no tools. Those that the arm names are known, apart from an MCP server's."""
    with using_prompts(design.prompts):
        return [tool.spec for source in arm.settings.tools for tool in source.check(design.folder, arm.settings)]


def _replies(events: Sequence[TranscriptEvent]) -> list[Reply]:
    return [event.result for event in events if event.step.kind == "model" and event.result]


def _author(agents: dict[str, list[TranscriptEvent]], output: str) -> list[TranscriptEvent]:
    """The first agent, or the peer of it whose answer was chosen. One that was outvoted did not earn the reward."""
    first = next(iter(agents), "")
    for name, events in agents.items():
        replies = _replies(events)
        if role_of(name) == role_of(first) and replies and replies[-1].message.content == output:
            return events
    return agents.get(first, [])


def _chat(message: Message) -> dict[str, Any]:
    """Chat templates take a call's arguments as an object."""
    chat = message.with_parts([message.content]).chat()
    if message.images:
        chat["content"] = message.parts()
    for call in chat.get("tool_calls", ()):
        arguments = cell_value(call["function"]["arguments"])
        if isinstance(arguments, dict):
            call["function"]["arguments"] = arguments
    return chat


def _columns(one: Rollout, **chats: Chat | list[Chat]) -> Line:
    """Give a line's conversations, with the `tools` and `images` columns if it needs them. The first is the prompt."""
    line: Line = dict(chats)
    if one.tools:
        line["tools"] = [{"type": "function", "function": asdict(tool)} for tool in one.tools]
    if _has_images(list(chats.values())):
        images: list[str] = []
        line |= {name: _in_parts(chat, None if n else images) for n, (name, chat) in enumerate(chats.items())}
        line["images"] = images
    return line


def _has_images(chat: Any) -> bool:
    return any(map(_has_images, chat)) if isinstance(chat, list) else isinstance(chat["content"], list)


def _in_parts(chat: Any, column: list[str] | None) -> Any:
    """TRL fills a prompt's empty image parts from the `images` column. Any other image must be in its part."""
    if isinstance(chat, list):
        return [_in_parts(entry, column) for entry in chat]
    parts: list[Part] = chat["content"] if isinstance(chat["content"], list) else [chat["content"]]
    content = []
    for part in parts:
        if isinstance(part, str):
            content.append({"type": "text", "text": part})
        elif column is None or chat["role"] == "tool":
            content.append({"type": "image", "image": part.data_url()})
        else:
            content.append({"type": "image"})
            column.append(part.data_url())
    return chat | {"content": content}


def choose_scorer(design: Design, name: str | None) -> Scorer:
    """The study's scorer of this name, or by default its metric."""
    scorers = {scorer.label: scorer for scorer in design.settings.scorers}
    if name and name not in scorers:
        raise InputError(f"The study has no scorer `{name}`. {suggest(name, scorers)}")
    return scorers[name] if name else design.metric


def as_reward(scorer: Scorer, value: float) -> float:
    """A trainer takes higher as better, so a score of the other kind is mirrored within its range, or negated."""
    return value if scorer.better == "higher" else sum(scorer.scale or ()) - value


def rollouts(design: Design, scorer: Scorer) -> Iterator[Rollout]:
    """A trial that was lost, whole or in part, or has no score, says nothing of the model and is left out."""
    lock.verify(design)
    left_out = 0
    with reading(design) as connection:
        for arm in reversed(distinct(design.arms.values())):
            tools_in_settings = cache(partial(_tools_in_settings, design, arm))
            for index, record, scores in current_trials(design, arm, connection):
                score = scores[scorer.label]
                if record.outcome in LOST or record.has_flag("agent_lost") or score is None or score.value is None:
                    left_out += 1
                    continue
                events = _author(fleet_events(connection, record.id), record.output)
                reward, whole = as_reward(scorer, score.value), record.outcome == "completed"
                if made := rollout(connection, events, reward, arm.name, design.items[index].id, whole):
                    yield made if made.tools or design.prompts > 1 else made._replace(tools=tools_in_settings())
    if left_out:
        log.info("Left out %d trials that were lost, lost an agent or have no score.", left_out)


def supervised(found: Iterable[Rollout], least: float | None) -> Iterator[Line]:
    """The rollouts that earned at least `least`. By default that is the highest reward, unless none earned anything."""
    if least is None:
        found = list(found)
        rewards = {one.reward for one in found} or {0}
        least = max(rewards) if len(rewards) > 1 or max(rewards) > 0 else math.inf
    for one in found:
        if one.whole and one.reward >= least:
            about = {"reward": one.reward, "arm": one.arm, "item": one.item}
            yield _columns(one, messages=one.prompt + one.completion) | about


def _groups(found: Iterable[Rollout], key: Callable[[Rollout], object]) -> list[list[Rollout]]:
    groups: dict[str, list[Rollout]] = {}
    for one in found:
        groups.setdefault(digest(key(one)), []).append(one)
    return sorted(groups.values(), key=lambda group: (group[0].item, group[0].arm))


def preferences(found: Iterable[Rollout]) -> Iterator[Line]:
    """Within an item, pair the best with the worst, the second best with the second worst, and so on.

    Arms' prompts may differ. A pair has one prompt, that of its better side.
    """
    for group in _groups(found, lambda one: one.item):
        ranked = sorted(group, key=lambda one: -one.reward)
        for better, worse in zip([one for one in ranked if one.whole], reversed(ranked), strict=False):
            if better.reward > worse.reward and better.completion != worse.completion:
                yield {
                    **_columns(better, prompt=better.prompt, chosen=better.completion, rejected=worse.completion),
                    "chosen_reward": better.reward,
                    "rejected_reward": worse.reward,
                    "item": better.item,
                }


def grouped(found: Iterable[Rollout]) -> Iterator[Line]:
    """Advantages are taken within a group, so its rollouts share the very same prompt."""
    for group in _groups(found, lambda one: (one.item, one.prompt, one.tools)):
        completions, rewards = [one.completion for one in group], [one.reward for one in group]
        yield _columns(group[0], prompt=group[0].prompt, completions=completions) | {
            "rewards": rewards,
            "item": group[0].item,
        }


FORMATS = {
    "sft": "sft",
    "supervised": "sft",
    "dpo": "dpo",
    "pairs": "dpo",
    "preference": "dpo",
    "grpo": "grpo",
    "rollouts": "grpo",
}


def training_lines(format: str, found: Iterable[Rollout], least: float | None) -> Iterator[Line]:
    if FORMATS[format] == "sft":
        return supervised(found, least)
    return preferences(found) if FORMATS[format] == "dpo" else grouped(found)
