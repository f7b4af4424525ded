"""Who worked on a trial, when, and at what cost."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec
from msgspec import Struct

from fleetable.agent.transcript import owner
from fleetable.core.usage import Usage
from fleetable.journal.steps import Step
from fleetable.models.calls import OUTCOME_OF_STOP
from fleetable.runtime.tally import lineage


class _StepSummary(Struct):
    """What is needed here of a reply or a tool's result. Skipping the text makes a large fleet quick to read."""

    usage: Usage | None = None
    usd: float | None = None
    guessed_tokens: int = 0
    stop: str = "end"
    denied: str = ""


_read_summary = msgspec.json.Decoder(_StepSummary).decode


@dataclass(slots=True)
class Member:
    """One agent's totals in a trial."""

    name: str
    calls: int = 0
    tools: int = 0
    denied: int = 0
    tokens: int = 0
    usd: float | None = 0.0
    ending: str = ""
    """Why its latest turn gave no whole reply, if it gave none."""
    spans: list[tuple[float, float, bool]] = field(default_factory=list)
    """The start and end of each call, and whether it was to a model."""

    @property
    def started(self) -> float:
        return min(start for start, _, _ in self.spans)

    @property
    def ended(self) -> float:
        return max(end for _, end, _ in self.spans)

    def add(self, step: Step) -> None:
        summary = _read_summary(step.result) if step.state == "done" else None
        self.spans.append((step.started, step.finished, step.kind != "tool"))
        if step.kind == "tool":
            self.tools += 1
            if summary and summary.denied:
                self.denied += 1
        elif summary:
            self.calls += 1
            self.tokens += summary.usage.total if summary.usage else summary.guessed_tokens
            self.usd = None if self.usd is None or summary.usd is None else self.usd + summary.usd
        if step.kind == "model":
            self.ending = _ending(step, summary)


def roster(steps: Iterable[Step]) -> list[Member]:
    """List the agents as a tree: each agent comes after its parent, and siblings in the order in which they began."""
    members: dict[str, Member] = {}
    for step in steps:
        if step.kind == "tool" or step.is_model_call:
            if (name := owner(step.agent)) not in members:
                members[name] = Member(name)
            members[name].add(step)
    order: dict[str, int] = {}
    for member in sorted(members.values(), key=lambda member: member.started):
        for name in lineage(member.name):
            order.setdefault(name, len(order))
    return sorted(members.values(), key=lambda member: [order[name] for name in lineage(member.name)])


def _ending(step: Step, summary: _StepSummary | None) -> str:
    if summary:
        return OUTCOME_OF_STOP.get(summary.stop, "")
    return msgspec.json.decode(step.result)[0] if step.state in ("ended", "lost") else step.state
