"""Claims, findings, merges and a world's moves are read from the recorded changes and their results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from fleetable.agent.transcript import address, owner
from fleetable.core.errors import shorten
from fleetable.fleets.fleet import Fleet
from fleetable.fleets.shared import CHANGE, Change
from fleetable.journal.steps import Step
from fleetable.servers.viewer.filters import duration, fields

TONES = {
    **dict.fromkeys(("done", "accepted", "merged"), "better"),
    **dict.fromkeys(("held", "open", "queued"), "equivalent"),
    **dict.fromkeys(("refused", "rejected", "unproven", "illegal"), "worse"),
    **dict.fromkeys(("duplicate", "conflict", "unreadable"), "flag"),
}


class RecordedChange(NamedTuple):
    """This pairs a change to shared state with the step that made it."""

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
        """The result is decoded only when asked for: most of a large board's bytes are what its readers were shown."""
        return msgspec.json.decode(self.change.result)


@dataclass(slots=True)
class LedgerRow:
    recorded: RecordedChange
    agent: str
    state: str
    text: str
    remark: str = ""


class LedgerTable(NamedTuple):
    title: str
    subject: str
    read: Callable[[Sequence[RecordedChange]], list[LedgerRow]]

    def is_kept_by(self, fleet: Fleet) -> bool:
        """A fleet must declare its ledgers, because a user's own may share something else under the same name."""
        return self.title.lower() in fleet.ledgers


def _claims(changes: Sequence[RecordedChange]) -> list[LedgerRow]:
    """Give a row for each attempt, so that the refused ones show too."""
    lines: list[LedgerRow] = []
    held: dict[str, LedgerRow] = {}
    for recorded in changes:
        match recorded.change.method, recorded.change.arguments, recorded.result:
            case "claim", [agent, task], [{"holder": holder, "state": state, "task": name}, twin]:
                if state == "done" or holder != agent:
                    why = f"{holder} had done it" if state == "done" else f"{holder} held it"
                    lines.append(LedgerRow(recorded, agent, "refused", task, why))
                elif name not in held:
                    remark = f"resembles {twin['holder']}'s claim: {twin['task']}" if twin else ""
                    lines.append(held.setdefault(name, LedgerRow(recorded, agent, "held", name, remark)))
            case "release", _, [*ended]:
                for claim in ended:
                    held.pop(claim["task"]).state = "done" if claim["state"] == "done" else "released"
    return lines


def _findings(changes: Sequence[RecordedChange]) -> list[LedgerRow]:
    lines: dict[int, LedgerRow] = {}
    for recorded in changes:
        match recorded.change.method, recorded.change.arguments:
            case "enter", [author, text]:
                lines[recorded.result] = LedgerRow(recorded, author, "open", text)
            case "decide", [number, state, tokens]:
                lines[number].state = state
                lines[number].remark = f"decided when the fleet had used {tokens:,} tokens"
    return list(lines.values())


def _merges(changes: Sequence[RecordedChange]) -> list[LedgerRow]:
    lines: dict[int, LedgerRow] = {}
    for recorded in changes:
        match recorded.change.method, recorded.change.arguments:
            case "submit", [{"author": author, "summary": summary, "paths": paths}, refusal]:
                text = f"{summary}\n({shorten(', '.join(paths), 300)})"
                lines[recorded.result] = LedgerRow(recorded, author, "rejected" if refusal else "queued", text, refusal)
            case "settle", [_, verdicts]:
                for verdict in verdicts:
                    line = lines[verdict["number"]]
                    detail = verdict["detail"]
                    waited = f"as {detail[:10]}, after {duration(recorded.change.time - line.recorded.change.time)} in the queue"
                    line.state = verdict["state"]
                    line.remark = waited if verdict["state"] == "merged" else detail
    return list(lines.values())


def _moves(rounds: Sequence[RecordedChange]) -> list[LedgerRow]:
    lines = []
    for recorded in rounds:
        for move in recorded.result[0]:
            given = "".join(f"\n{name}: {value}" for name, value in fields(move["arguments"]))
            lines.append(LedgerRow(recorded, move["seat"], move["status"], move["action"] + given, move["result"]))
    return lines


LEDGERS = {
    f"{CHANGE}claims": LedgerTable("Claims", "task", _claims),
    f"{CHANGE}findings": LedgerTable("Findings", "finding", _findings),
    f"{CHANGE}queue": LedgerTable("Merges", "change", _merges),
    "record:moves": LedgerTable("Moves", "move", _moves),
}
"""Each table is found by the kind of the steps that it reads."""
