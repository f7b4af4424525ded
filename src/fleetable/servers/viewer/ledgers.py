"""Claims, findings, merges and a world's moves, read from the recorded changes and what each of them returned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from fleetable.agent.transcript import address, owner
from fleetable.core.errors import shorten
from fleetable.fleets.shared import CHANGE, Change
from fleetable.journal.steps import Step
from fleetable.servers.viewer.wording import duration, fields

TONES = {
    **dict.fromkeys(("done", "accepted", "merged"), "better"),
    **dict.fromkeys(("held", "open", "queued"), "equivalent"),
    **dict.fromkeys(("refused", "rejected", "unproven", "illegal"), "worse"),
    **dict.fromkeys(("duplicate", "conflict", "unreadable"), "flag"),
}


class Made(NamedTuple):
    """A change to shared state, with the step that made it."""

    step: Step
    change: Change

    @property
    def agent(self) -> str:
        return owner(self.step.agent)

    @property
    def address(self) -> str:
        return address(self.step)

    @property
    def result(self) -> Any:
        """Read only when asked for: most of a large board's bytes are what its readers were shown."""
        return msgspec.json.decode(self.change.result)


@dataclass(slots=True)
class LedgerRow:
    made: Made
    agent: str
    state: str
    text: str
    remark: str = ""


class LedgerTable(NamedTuple):
    title: str
    subject: str
    read: Callable[[Sequence[Made]], list[LedgerRow]]
    fleets: tuple[str, ...]
    """The kinds that keep it. A user's own fleet may share something else under the same name."""


def _claims(changes: Sequence[Made]) -> list[LedgerRow]:
    """A line for each attempt, so that the refused ones show too."""
    lines: list[LedgerRow] = []
    held: dict[str, LedgerRow] = {}
    for made in changes:
        match made.change.method, made.change.arguments, made.result:
            case "claim", [agent, task], [{"holder": holder, "state": state, "task": name}, twin]:
                if state == "done" or holder != agent:
                    why = f"{holder} had done it" if state == "done" else f"{holder} held it"
                    lines.append(LedgerRow(made, agent, "refused", task, why))
                elif name not in held:
                    remark = f"resembles {twin['holder']}'s claim: {twin['task']}" if twin else ""
                    lines.append(held.setdefault(name, LedgerRow(made, agent, "held", name, remark)))
            case "release", _, [*ended]:
                for claim in ended:
                    held.pop(claim["task"]).state = "done" if claim["state"] == "done" else "released"
    return lines


def _findings(changes: Sequence[Made]) -> list[LedgerRow]:
    lines: dict[int, LedgerRow] = {}
    for made in changes:
        match made.change.method, made.change.arguments:
            case "enter", [author, text]:
                lines[made.result] = LedgerRow(made, author, "open", text)
            case "decide", [number, state, tokens]:
                lines[number].state, lines[number].remark = state, f"decided when the fleet had used {tokens:,} tokens"
    return list(lines.values())


def _merges(changes: Sequence[Made]) -> list[LedgerRow]:
    lines: dict[int, LedgerRow] = {}
    for made in changes:
        match made.change.method, made.change.arguments:
            case "submit", [{"author": author, "summary": summary, "paths": paths}, refusal]:
                text = f"{summary}\n({shorten(', '.join(paths), 300)})"
                lines[made.result] = LedgerRow(made, author, "rejected" if refusal else "queued", text, refusal)
            case "settle", [_, verdicts]:
                for verdict in verdicts:
                    line, detail = lines[verdict["number"]], verdict["detail"]
                    waited = (
                        f"as {detail[:10]}, after {duration(made.change.time - line.made.change.time)} in the queue"
                    )
                    line.state, line.remark = verdict["state"], waited if verdict["state"] == "merged" else detail
    return list(lines.values())


def _moves(rounds: Sequence[Made]) -> list[LedgerRow]:
    lines = []
    for made in rounds:
        for move in made.result[0]:
            given = "".join(f"\n{name}: {value}" for name, value in fields(move["arguments"]))
            lines.append(LedgerRow(made, move["seat"], move["status"], move["action"] + given, move["result"]))
    return lines


LEDGERS = {
    f"{CHANGE}claims": LedgerTable("Claims", "task", _claims, ("forum", "swarm")),
    f"{CHANGE}findings": LedgerTable("Findings", "finding", _findings, ("forum", "parallel")),
    f"{CHANGE}queue": LedgerTable("Merges", "change", _merges, ("swarm",)),
    "record:moves": LedgerTable("Moves", "move", _moves, ("world",)),
}
"""By the kind of the steps that it reads."""
