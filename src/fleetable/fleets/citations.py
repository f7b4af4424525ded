"""The last pass over a report. A model only picks among passages that were read; code writes the citations.

So no other text can change, every cited source was read, and every cited passage is in its source.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from fleetable.agent.loop import Agent
from fleetable.core.errors import shorten
from fleetable.core.messages import ToolCall
from fleetable.core.prompts import prompt, prompt_version
from fleetable.core.similar import Index
from fleetable.fleets.attempts import Undecided, ask_decider
from fleetable.fleets.report_claims import Statement, sentences, statements
from fleetable.fleets.team import Team
from fleetable.runtime.ask import Question, object_schema, read_json

CANDIDATES = 4
CLAIMS_AT_ONCE = 25
MAX_PASSAGE = 400
_LISTS = ("search", "web_search")
_PAGES = ("read_doc", "fetch")
_NO_SOURCES = ("delegate", "read_artifact", "note", "write_file", "edit_file", "request_access")
_QUOTED = re.compile(r'["“]([^"“”\n]{20,})["”]')
_ADDRESS = re.compile(r"https?://[^\s<>)\]]*[^\s<>)\].,;]")


class Passage(NamedTuple):
    source: str
    text: str


class _Claim(NamedTuple):
    """A statement of the report, with the passages that might support it."""

    end: int
    text: str
    candidates: list[Passage]


class Sources(dict[Passage, bool]):
    """The sentences that tools showed to an agent, in order, each with whether it was more than a search's excerpt."""

    @classmethod
    def of(cls, agent: Agent) -> Self:
        found = cls()
        calls: dict[str, ToolCall] = {}
        for message in agent.history:
            calls |= {call.id: call for call in message.tool_calls}
            if message.role == "tool" and not message.is_error and (call := calls.get(message.call_id)):
                for source, text in _documents(call.name, call.arguments, message.content):
                    for start, end in sentences(text):
                        found.add(
                            Passage(source, " ".join(text[start:end].split())), was_opened=call.name not in _LISTS
                        )
        return found

    def add(self, passage: Passage, *, was_opened: bool) -> None:
        self[passage] = self.get(passage, False) or was_opened

    def add_all(self, others: Self) -> None:
        for passage, was_opened in others.items():
            self.add(passage, was_opened=was_opened)


async def cite(team: Team, report: str, sources: Sources) -> str:
    """Return the report with footnotes, its sources, and a list of what could not be verified."""
    passages = list(sources)
    stated = statements(report)
    claims = _with_candidates(stated, passages)
    asked = [claim for claim in claims if claim.candidates]
    batches = [asked[start : start + CLAIMS_AT_ONCE] for start in range(0, len(asked), CLAIMS_AT_ONCE)]
    answers = await team.gather(_choose(team, number, batch) for number, batch in enumerate(batches, 1))
    chosen = {end: picked for answer in answers for end, picked in (answer or {}).items()}
    doubts = list(_unfounded(report, passages))
    team.account("cited_claims", len(chosen))
    team.account("uncited_claims", len(claims) - len(chosen))
    team.account("unfounded", len(doubts))
    if unread := sum(len(batch) for batch, answer in zip(batches, answers, strict=True) if answer is None):
        doubts.append(f"The citer gave no readable answer for {unread} of the sentences, so those were not checked.")
    read = dict.fromkeys(
        passage.source for passage, was_opened in sources.items() if was_opened or prompt_version() < 2
    )
    counted = "sentences" if all(one.is_sentence for one in stated) else "sentences, table rows and headings"
    return _written(report, chosen, f"{len(claims)} {counted}", doubts, list(read))


def _with_candidates(stated: Sequence[Statement], passages: Sequence[Passage]) -> list[_Claim]:
    index = Index()
    for number, passage in enumerate(passages):
        index.add(-number, f"{passage.text} {passage.source}")  # A tie goes to what was read first.
    return [
        _Claim(end, text, [passages[-key] for key, _ in index.nearest(text, CANDIDATES)]) for end, text, _ in stated
    ]


async def _choose(team: Team, number: int, batch: Sequence[_Claim]) -> dict[int, list[Passage]] | None:
    """Return the passages that a model picks for each claim, by where the claim ends, or None if it can't be read."""
    listed = "\n\n".join(_as_listed(position, claim) for position, claim in enumerate(batch, 1))
    picks = {
        str(position): {
            "type": "array",
            "items": {"type": "integer", "enum": list(range(1, len(claim.candidates) + 1))},
        }
        for position, claim in enumerate(batch, 1)
    }
    question = Question(
        prompt("fleets/cite", claims=listed), lambda reply: read_json(reply, dict[int, list[int]]), object_schema(picks)
    )

    def citer(name: str) -> Agent:
        return team.agent(name, system="", tools=[], coordinates=True)

    try:
        answer = await ask_decider(team, citer(f"citer-{number}"), question)
    except Undecided as loss:
        if loss.outcome != "rejected":
            raise
        # A finished report is worth one more try, even if the server didn't say that the schema was at fault.
        answer = await ask_decider(team, citer(f"citer-{number}.2"), replace(question, schema=None))
    if answer.value is None:
        return None
    chosen = {}
    for position, claim in enumerate(batch, 1):
        numbers = answer.value.get(position, ())
        if picked := [passage for n, passage in enumerate(claim.candidates, 1) if n in numbers]:
            chosen[claim.end] = picked
    return chosen


def _as_listed(position: int, claim: _Claim) -> str:
    options = [f"{n}. ({passage.source}) {_short(passage)}" for n, passage in enumerate(claim.candidates, 1)]
    return "\n".join([f"Claim {position}: {claim.text}", *options])


def _written(report: str, chosen: dict[int, list[Passage]], claims: str, doubts: list[str], read: list[str]) -> str:
    numbers: dict[Passage, int] = {}
    text, start = "", 0
    for end in sorted(chosen):
        text += report[start:end] + "".join(f"[^s{numbers.setdefault(p, len(numbers) + 1)}]" for p in chosen[end])
        start = end
    notes = [f"[^s{number}]: {_escaped(p.source)}: “{_escaped(_short(p))}”" for p, number in numbers.items()]
    parts = [
        text + report[start:].rstrip(),
        "## Sources",
        f"{len(chosen)} of {claims} have a citation.",
        *notes,
    ]
    if others := [source for source in read if source not in {p.source for p in numbers}]:
        parts.append(f"Read, but not cited: {'; '.join(map(_escaped, others[:50]))}.")
    if doubts:
        parts += ["## Not verified", "\n".join(f"- {doubt}" for doubt in doubts)]
    return "\n\n".join(parts)


def _unfounded(report: str, passages: Sequence[Passage]) -> Iterator[str]:
    """List what the report's own text passes off as from a source."""
    read = _plain(" ".join(passage.text for passage in passages))
    for quotation in dict.fromkeys(_QUOTED.findall(report)):
        if _plain(quotation) not in read:
            yield f"No source that was read holds the quotation “{_escaped(quotation)}”."
    for address in dict.fromkeys(_ADDRESS.findall(report)):
        if address.rstrip("/") not in {passage.source.rstrip("/") for passage in passages}:
            yield f"{_escaped(address)} was not read."
    for mark in dict.fromkeys(re.findall(r"\[\^?s?\d+\]", report)):
        yield f"The mark {_escaped(mark)} is the writer's own, and no checked citation."


def _documents(tool: str, arguments: str, result: str) -> Iterator[tuple[str, str]]:
    if tool in (*_LISTS, *_PAGES):  # in a list, each excerpt is one line, so none can pose as another
        for block in result.split("\n\n") if tool in _LISTS else [result]:
            first, _, text = block.partition("\n")
            if first.startswith("id: "):
                yield first.removeprefix("id: "), text
    elif tool not in _NO_SOURCES:
        yield f"{tool} {shorten(' '.join(arguments.split()), 120)}", result


def _short(passage: Passage) -> str:
    return shorten(passage.text, MAX_PASSAGE)


def _plain(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>])", r"\\\1", text)
