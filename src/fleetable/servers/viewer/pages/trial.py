"""These pages show one agent's transcript, and one step of it."""

import msgspec

from fleetable.agent.transcript import TranscriptEvent, prompt_of
from fleetable.agent.trial import FLEET, OUTSIDE
from fleetable.core.errors import shorten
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
            "is_custom": not context.records_prompts,
            "raw": msgspec.json.format(event.step.result).decode(),
        },
    )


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
