"""The intake lets candidates in: it drops duplicates, draws a pilot's sample, and mixes in planted positives."""

import heapq
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import islice
from random import Random

from fleetable.apps.funnel.accounts import CampaignAccounts
from fleetable.apps.funnel.candidate import Candidate, CandidateEvent
from fleetable.apps.funnel.recorder import CallRecorder
from fleetable.apps.funnel.settings import SOURCE, FunnelPlan
from fleetable.apps.funnel.source import Found, generate_candidates, read_candidates
from fleetable.core.errors import InputError
from fleetable.core.hashing import digest
from fleetable.core.items import Row, cell_text, fold
from fleetable.core.prompts import prompt_version
from fleetable.core.templates import render
from fleetable.core.threads import call

CHUNK = 1000
MAX_ID = 200


class Intake:
    """Each candidate gets an id here, and is let in once."""

    def __init__(self, plan: FunnelPlan, recorder: CallRecorder, accounts: CampaignAccounts) -> None:
        self._plan = plan
        self._recorder = recorder
        self._accounts = accounts
        self._account = accounts.by_name[SOURCE]
        self._contents: dict[str, int] = {}
        self._firsts: dict[str, str] = {}
        self.population = 0
        """A pilot's sample was drawn from this many candidates."""

    async def chunks(self, sample: int | None) -> AsyncIterator[list[Candidate]]:
        planted = await call(self._planted)
        drawn = await call(self._sample, self._admitted(), sample) if sample else []
        count, columns = await call(self._survey, drawn) if planted else (0, [])
        if prompt_version() >= 2:  # A column of their own, or another order, would give the planted ones away.
            for one in planted:
                one.facts = _with_columns(Row(one.facts), columns)
        candidates = _mixed(drawn or self._admitted(), count, planted, self._plan.seed)
        while chunk := await call(lambda: list(islice(candidates, CHUNK))):
            yield chunk

    def admit(self, row: Row, origin: CandidateEvent) -> tuple[Candidate, str]:
        """Return the candidate, and the id of the one that it repeats, if any."""
        source = self._plan.candidates
        content = digest(row)
        id = cell_text(row.get(source.id)).strip() or content[:12]
        candidate = Candidate(id, row, [origin])
        if id in self._contents:
            return candidate, id
        self._contents[id] = int(content, 16)
        values = [fold(cell_text(row.get(name))) for name in source.dedupe]
        first = self._firsts.setdefault(digest(values), id) if any(values) else id
        return candidate, "" if first == id else first

    def _admitted(self) -> Iterator[Candidate]:
        account, accounts = self._account, self._accounts
        for place, row in self._found():
            account.entered += 1
            origin = CandidateEvent(SOURCE, "read", place)
            problem = row if isinstance(row, str) else self._fault(row)
            if problem:
                accounts.leave(account, Candidate(place, {}, [origin]), "set_aside", problem)
                continue
            assert isinstance(row, Row)
            candidate, first = self.admit(row, origin)
            if first == candidate.id and self._contents[first] != int(digest(row), 16):
                accounts.leave(account, candidate, "set_aside", "an earlier candidate has this id and other fields")
            elif first:
                accounts.leave(account, candidate, "duplicate", f"the same as {first}")
            else:
                account.passed += 1
                yield candidate
        if not account.passed:
            source = self._plan.candidates
            raise InputError(
                f"no candidate can be read from it. {account.first_error}".strip(), source.path or source.code
            )

    def _fault(self, row: Row) -> str:
        name = self._plan.candidates.id
        if self._plan.candidates.names_id and not cell_text(row.get(name)).strip():
            return f"it has no `{name}`"
        if "\0" in cell_text(row.get(name)):
            return "its id holds a null byte"
        if len(cell_text(row.get(name))) > MAX_ID:
            return f"its id is longer than {MAX_ID} characters"
        return ""

    def _sample(self, candidates: Iterable[Candidate], size: int) -> list[Candidate]:
        drawn = heapq.nsmallest(size, enumerate(candidates), key=lambda pair: digest(self._plan.seed, pair[1].id))
        self.population = self._account.passed
        return [candidate for _, candidate in sorted(drawn, key=lambda pair: pair[0])]

    def _survey(self, drawn: list[Candidate]) -> tuple[int, list[str]]:
        """Count the rows among which the planted ones go, and list their columns."""
        rows = [one.facts for one in drawn] or (row for _, row in self._found())
        count = 0
        columns: dict[str, None] = {}
        for row in rows:
            count += 1
            if not isinstance(row, str):
                columns |= dict.fromkeys(row)
        return count, list(columns)

    def _planted(self) -> list[Candidate]:
        name = self._plan.planted
        if not isinstance(name, str):
            return []
        found = []
        for place, row in read_candidates(self._recorder.folder.path(name), self._plan.candidates):
            if isinstance(row, str):
                raise InputError(f"{row}. Mend this planted row, or remove it.", place)
            candidate, first = self.admit(row, CandidateEvent(SOURCE, "planted", place))
            if first:
                raise InputError(f"this row repeats `{first}`. Remove it.", place)
            candidate.role = "planted"
            found.append(candidate)
        return found

    def _found(self) -> Found:
        source = self._plan.candidates
        if source.code:
            return generate_candidates(source, self._recorder)
        return read_candidates(self._recorder.folder.path(render(source.path, self._recorder.item)), source)


def _with_columns(row: Row, columns: list[str]) -> Row:
    return Row({name: row[name] for name in columns if row.get(name, ...) is not ...})


def _mixed(candidates: Iterable[Candidate], count: int, planted: list[Candidate], seed: int) -> Iterator[Candidate]:
    """Put each planted candidate at a random place.

    Coming early helps with a budget, a tie or a group's `top`, and so would flatter recall.
    """
    places: defaultdict[int, list[Candidate]] = defaultdict(list)
    for one in planted:
        places[_place(Random(digest(seed, one.id)), count)].append(one)
    for place, candidate in enumerate(candidates):
        yield from places.pop(place, ())
        yield candidate
    yield from (one for rest in places.values() for one in rest)


def _place(random: Random, last: int) -> int:
    """Draw a place from 0 to `last` by jump hashing. It seldom moves when rows are added, so batches are still reused."""
    place = 0
    while (further := int((place + 1) / (1 - random.random()))) <= last:
        place = further
    return place
