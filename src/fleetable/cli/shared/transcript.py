"""`show` prints a trial's transcript with these functions."""

from typing import Any

import msgspec

from fleetable.agent.context.policy import Compaction
from fleetable.agent.roster import Member, roster
from fleetable.agent.transcript import TranscriptEvent, in_order, owner
from fleetable.agent.trial import FLEET, OUTSIDE
from fleetable.cli.shared import output
from fleetable.core.messages import Message
from fleetable.report.numbers import counted, money, number
from fleetable.study.io.show import Shown

_STYLES = {"system": "magenta", "user": "cyan", "assistant": "green", "tool": "yellow"}


def as_data(shown: Shown) -> dict[str, Any]:
    def step(event: TranscriptEvent) -> dict[str, Any]:
        found = {key: getattr(event.step, key) for key in ("seq", "kind", "state", "started", "seconds")}
        return found | {"inputs": event.inputs, "result": event.result or msgspec.json.decode(event.step.result)}

    record = shown.record
    return msgspec.to_builtins(
        {key: record and getattr(record, key) for key in ("outcome", "error", "output")}
        | {"scores": {name: score._asdict() for name, score in shown.scores.items()}}
        | {"agents": {agent: list(map(step, events)) for agent, events in shown.agents.items()}}
    )


def say(shown: Shown) -> None:
    agents: dict[str, list[TranscriptEvent]] = {}
    for agent, events in shown.agents.items():
        agents.setdefault(owner(agent), []).extend(events)
    members = roster(event.step for events in agents.values() for event in events)
    is_fleet = sum(not member.name.startswith(OUTSIDE) for member in members) > 1
    if is_fleet:
        _say_roster(members)
    told = {name: list(filter(_is_news, in_order(events))) for name, events in agents.items()}
    for name in dict.fromkeys([*(member.name for member in members), *agents]):
        if told[name] and len(agents) > 1:
            output.say(f"━━ {name}\n", "bold")
        for event in told[name]:
            _say_event(event)
    if left_out := sum(map(len, agents.values())) - sum(map(len, told.values())):
        steps = "step" if left_out == 1 else "steps"
        output.say(f"Left out: {left_out:,} {steps} of bookkeeping, which --json has.\n", "dim")
    if shown.record and is_fleet:
        output.say("━━ the fleet's answer\n", "bold")
        output.say(f"{shown.record.output.rstrip()}\n")
    record = shown.record
    if not record:
        output.say("The trial has not ended.", "bold")
        return
    output.say(f"{record.outcome}: {record.error}" if record.error else record.outcome, "bold")
    tokens = number(record.usage and record.usage.total)
    output.say(f"{counted(record.calls, 'call')}, {tokens} tokens, cost {money(record.usd)}, {record.seconds:.1f} s")
    for name, score in shown.scores.items():
        output.say(f"{name}: {number(score.value)}  {score.reason}".rstrip())


def _say_roster(members: list[Member]) -> None:
    rows = [
        [m.name, f"{m.calls:,}", f"{m.tools:,}", f"{m.tokens:,}", money(m.usd), f"{m.ended - m.started:.1f}", m.ending]
        for m in members
    ]
    output.say_table("", ["agent", "calls", "tool calls", "tokens", "cost", "seconds", "last turn"], rows)


def _is_news(event: TranscriptEvent) -> bool:
    """Whether an event is worth printing. An agent's changes are not, since its tool calls already show them."""
    step = event.step
    if event.inputs or event.speaks or step.state in ("ended", "lost"):
        return True
    if step.kind.startswith("change:"):
        return owner(step.agent) == FLEET
    return step.agent == owner(step.agent) and not step.kind.startswith(("read:", "wait:"))


def _say_event(event: TranscriptEvent) -> None:
    step = event.step
    for message in event.inputs:
        _say_message(message, "")
    if event.result and step.kind == "compaction":
        _say_compaction(f"step {step.seq}: from here on, the model saw", event.result)
    elif event.result and event.speaks:
        purpose = step.kind.partition(":")[2]
        place = f"{event.address}, {purpose}" if purpose else event.address
        _say_message(event.result.message, f" (step {place})")
    else:
        output.say(f"step {event.address}, {event.brief(300)}\n", "dim")


def _say_compaction(start: str, cut: Compaction) -> None:
    if cut.images_from > cut.resume:
        output.say(f"{start} no image in messages {cut.resume + 1} to {cut.images_from}\n", "bold")
    if cut.resume > cut.head:
        output.say(f"{start} this in place of messages {cut.head + 1} to {cut.resume}", "bold")
        output.say("\n".join(message.marked_text() for message in cut.bridge) + "\n", "dim")


def _say_message(message: Message, suffix: str) -> None:
    heading = f"{message.role} error" if message.is_error else message.role
    output.say(f"{heading}{suffix}", f"bold {_STYLES[message.role]}")
    if message.reasoning:
        output.say(message.reasoning, "dim italic")
    if text := message.marked_text():
        output.say(text.rstrip())
    for call in message.tool_calls:
        output.say(f"→ {call.name} {call.arguments}", "yellow")
    output.say()
