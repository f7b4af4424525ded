"""These pages show one agent's transcript, and one step of it."""

import msgspec

from fleetable.agent.transcript import TranscriptEvent, prompt_of
from fleetable.agent.trial import FLEET, OUTSIDE
from fleetable.core.errors import shorten
from fleetable.core.messages import ToolCall
from fleetable.servers.viewer.trial_view import TrialView, folded
from fleetable.servers.viewer.visit import NotFound, Page, Visit

STEPS = 200


def page(visit: Visit) -> Page:
    trial, agent, events = _open(visit)
    part = visit.paged(events, STEPS, _position(visit, events) or 0)
    values = {"trial": trial, "agent": agent, "part": part, "blocks": folded(part.rows)}
    return Page("trial", values | {"chosen": visit.text("step")})


def step(visit: Visit) -> Page:
    trial, agent, events = _open(visit)
    at = _position(visit, events)
    if at is None:
        raise NotFound(f"This agent has no step `{shorten(visit.text('step'), 100)}`.")
    event = events[at]
    context = visit.snapshot.design.arms[trial.arm].settings.context
    is_turn = event.step.kind == "model" and not agent.startswith(OUTSIDE)
    return Page(
        "step",
        {
            "trial": trial,
            "agent": agent,
            "event": event,
            "near": {way: events[at + way] for way in (-1, 1) if 0 <= at + way < len(events)},
            "prompt": prompt_of(events, event) if is_turn else None,
            "call": _call_of(event, events[:at]),
            "is_custom": not context.records_prompts,
            "raw": msgspec.json.format(event.step.result).decode(),
        },
    )


def _call_of(event: TranscriptEvent, earlier: list[TranscriptEvent]) -> ToolCall | None:
    """Find the call that a tool's step answers. One with no result has only its place among the turn's calls."""
    own = [one for one in earlier if one.step.agent == event.step.agent]
    turns = [at for at, one in enumerate(own) if one.step.kind == "model" and one.result]
    if event.step.kind != "tool" or not turns:
        return None
    calls = own[turns[-1]].result.message.tool_calls
    place = sum(one.step.kind == "tool" for one in own[turns[-1] :])
    named = [call for call in calls if event.result and call.id == event.result.message.call_id]
    return named[0] if len(named) == 1 else next(iter(calls[place:]), None)


def _open(visit: Visit) -> tuple[TrialView, str, list[TranscriptEvent]]:
    trial = TrialView(visit, visit.text("trial"))
    agent = visit.text("agent") or trial.speaker
    events = trial.events(agent)
    if not events and agent != FLEET:
        raise NotFound(f"No agent named `{shorten(agent, 100)}` has taken a step in this trial.")
    return trial, agent, events


def _position(visit: Visit, events: list[TranscriptEvent]) -> int | None:
    address = visit.text("step")
    return next((at for at, event in enumerate(events) if event.address == address), None)
