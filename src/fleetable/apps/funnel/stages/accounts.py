"""A campaign's accounts: what entered and left each stage, and what it cost."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from typing import TypeVar

from msgspec import Struct

from fleetable.apps.funnel.candidate import Answer, Candidate, CandidateEvent, Exit
from fleetable.apps.funnel.settings import AUDIT, SOURCE, FunnelPlan, StageLimits
from fleetable.core.errors import shorten
from fleetable.core.hashing import digest
from fleetable.core.usage import Spend
from fleetable.journal.budget import NANOS, UNLIMITED, Budget, Cost

T = TypeVar("T")
MAX_REASON = 1000
UNFUNDED = "the stage's budget could not cover it"
_REJECTS = ("dropped", "set_aside", "unfunded")


class StageAccount(Struct, omit_defaults=True):
    """One stage's. Planted candidates are in its cost, and not in its counts."""

    name: str
    kind: str
    by: str
    entered: int = 0
    passed: int = 0
    left: dict[str, int] = {}
    notes: dict[str, int] = {}
    """Counts of other events: work sent back, follow-ups, calls lost."""
    first_error: str = ""
    runs: int = 0
    tokens: int | None = 0
    nanos: int | None = 0

    @property
    def usd(self) -> float | None:
        return None if self.nanos is None else self.nanos / NANOS

    @property
    def rejects(self) -> int:
        return sum(self.left.get(how, 0) for how in _REJECTS)

    def note(self, name: str, count: int = 1) -> None:
        self.notes[name] = self.notes.get(name, 0) + count

    def add(self, spend: Spend) -> None:
        self.runs += 1
        self.tokens = None if self.tokens is None or spend.usage is None else self.tokens + spend.usage.total
        self.nanos = None if self.nanos is None or spend.usd is None else self.nanos + Cost(0, spend.usd).nanos


class StageBudget:
    """A stage's scope of the budget. Work starts in waves whose worst case fits, so timing can't change what is funded."""

    def __init__(self, limits: StageLimits | None) -> None:
        self._budget = Budget.of(limits) if limits else UNLIMITED
        self._tokens = self._nanos = 0

    def pay(self, cost: Cost) -> None:
        self._tokens, self._nanos = self._tokens + cost.tokens, self._nanos + cost.nanos

    def wave(self, queue: deque[T], worst: Callable[[T], Cost], most: int) -> tuple[list[T], list[T]]:
        """Take from the queue what can start now, and what never can."""
        wave, unfunded, tokens, nanos = [], [], self._tokens, self._nanos
        while queue and len(wave) < most:
            cost = Cost() if self._budget is UNLIMITED else worst(queue[0])
            if not self._budget.exceeded_by(tokens + cost.tokens, nanos + cost.nanos):
                tokens, nanos = tokens + cost.tokens, nanos + cost.nanos
                wave.append(queue.popleft())
            elif wave:
                break
            else:
                unfunded.append(queue.popleft())
        return wave, unfunded


class CampaignAccounts:
    """A candidate that leaves goes to `archive`, and is kept only if it is drawn for the audit."""

    def __init__(self, plan: FunnelPlan, archive: Callable[[Candidate], None]) -> None:
        self.accounts = {SOURCE: StageAccount(SOURCE, "source", "code" if plan.candidates.code else "table")}
        self.accounts |= {stage.name: StageAccount(stage.name, stage.kind, stage.worker) for stage in plan.stages}
        self.audit = StageAccount(AUDIT, "report", "")
        self.known = set(plan.planted) if isinstance(plan.planted, list) else set()
        """The ids of known positives whose fate is not yet known."""
        self.planted: Counter[str] = Counter()
        """How many known positives each stage lost. Those that passed all are under ""."""
        self._plan, self._archive = plan, archive
        self._drawn: defaultdict[str, list[tuple[int, str, Candidate]]] = defaultdict(list)

    def enter(self, account: StageAccount, candidates: list[Candidate]) -> None:
        account.entered += sum(candidate.role != "planted" for candidate in candidates)

    def onward(self, account: StageAccount, candidates: list[Candidate]) -> list[Candidate]:
        account.passed += sum(candidate.role != "planted" for candidate in candidates)
        return candidates

    def leave(
        self, account: StageAccount, candidate: Candidate, how: Exit, reason: str, answer: Answer | None = None
    ) -> None:
        answer = answer or Answer()
        candidate.trail.append(
            CandidateEvent(account.name, how, shorten(reason, MAX_REASON), answer.fields, answer.call)
        )
        if candidate.role == "audit":  # it goes to the verifier all the same
            return
        self.close(candidate, account.name, telling=how != "sent_earlier" and not answer.lost)
        if candidate.role == "planted":
            return
        account.left[how] = account.left.get(how, 0) + 1
        if how == "set_aside":
            account.first_error = account.first_error or shorten(f"{candidate.id}: {reason}", MAX_REASON)
        if self._plan.verify.audit and how in _REJECTS and account.name != SOURCE:
            heap, ticket = self._drawn[account.name], int(digest(self._plan.seed, AUDIT, candidate.id), 16)
            full = len(heap) == self._plan.verify.audit
            (heapq.heappushpop if full else heapq.heappush)(heap, (ticket, candidate.id, candidate))

    def close(self, candidate: Candidate, stage: str = "", *, telling: bool = True) -> None:
        """A fate that is not `telling` says nothing of recall."""
        # A second row with a known id may leave at the source while the first goes on.
        if candidate.role == "planted" or (candidate.id in self.known and stage != SOURCE):
            self.planted[stage] += telling
            self.known.discard(candidate.id)
        self._archive(candidate)

    def drawn(self) -> list[tuple[str, Candidate]]:
        """A random sample of each stage's rejects."""
        return [(stage, entry[2]) for stage in self.accounts for entry in sorted(self._drawn.get(stage, ()))]
