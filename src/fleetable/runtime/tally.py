"""One trial's accounts."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import msgspec

from fleetable.core.usage import Spend
from fleetable.journal.budget import Cost
from fleetable.journal.steps import Step
from fleetable.models.calls import Reply

SHARED_CALLS, SHARED_TOKENS, SHARED_NANOS = "shared:calls", "shared:tokens", "shared:nanos"
"""These counts say how much of a trial's spending was taken from its baseline's, and so was not paid for."""


class Tally:
    """A trial's running totals. They start from the recorded calls, so they are whole before a resume catches up."""

    __slots__ = ("_earlier", "by_agent", "by_role", "counts", "spend", "spend_by_agent", "tokens")

    def __init__(self, recorded: Iterable[Step] = ()) -> None:
        self.spend = Spend()
        self.tokens = 0
        self.spend_by_agent: defaultdict[str, Spend] = defaultdict(Spend)
        self.by_agent: defaultdict[str, int] = defaultdict(int)
        self.by_role: defaultdict[str, int] = defaultdict(int)
        self.counts: Counter[str] = Counter()
        for step in recorded:
            if step.is_model_call and step.state == "done":
                self.charge(step.agent, step.kind, msgspec.json.decode(step.result, type=Reply))
        self._earlier: defaultdict[str, int] = defaultdict(int)
        for agent, tokens in self.by_agent.items():
            for name in lineage(agent.partition("#")[0]):
                self._earlier[name] += tokens

    def charge(self, agent: str, kind: str, reply: Reply) -> None:
        tokens = reply.tokens
        self.spend.add(reply.usage, reply.usd)
        self.spend_by_agent[agent].add(reply.usage, reply.usd)
        self.tokens += tokens
        self.by_agent[agent] += tokens
        self.by_role[kind.partition(":")[2] or role_of(agent)] += tokens
        if kind == "model":
            self.counts[f"stack:{reply.stack}"] += 1
        if reply.prompt_cut:
            self.counts["flag:prompt_cut"] += 1
        if reply.shared:
            self.counts.update({SHARED_CALLS: 1, SHARED_TOKENS: tokens, SHARED_NANOS: Cost(usd=reply.usd).nanos})

    def used_earlier(self, name: str) -> int:
        """Count the tokens that an agent, its guards and its children used in earlier runs."""
        return self._earlier.get(name, 0)


def lineage(name: str) -> list[str]:
    """List an agent's ancestors from the top, and then the agent itself."""
    parts = name.split("/")
    return ["/".join(parts[: depth + 1]) for depth in range(len(parts))]


def role_of(agent: str) -> str:
    """Give an agent's role, which for `lead/worker-3` is `worker`."""
    return agent.rpartition("/")[2].rstrip("0123456789-.") or "agent"
