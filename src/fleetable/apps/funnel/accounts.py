"""A campaign's accounts say what entered and left each stage, and what it cost."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable

from msgspec import Struct

from fleetable.apps.funnel.candidate import Candidate, CandidateEvent, Exit, StageAnswer
from fleetable.apps.funnel.settings import AUDIT, SOURCE, FunnelPlan
from fleetable.core.errors import shorten
from fleetable.core.hashing import digest
from fleetable.core.usage import Spend
from fleetable.journal.budget import NANOS, Cost

MAX_REASON = 1000
_REJECTS = ("dropped", "set_aside", "unfunded")


class StageAccount(Struct, omit_defaults=True):
    """Planted candidates are in a stage's cost, and not in its counts."""

    name: str
    kind: str
    by: str
    entered: int = 0
    passed: int = 0
    left: dict[str, int] = {}
    notes: dict[str, int] = {}
    """These count other events, such as work sent back, follow-ups and lost calls."""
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


class CampaignAccounts:
    """A candidate that leaves goes to `archive`, and is kept only if it is drawn for the audit."""

    def __init__(self, plan: FunnelPlan, archive: Callable[[Candidate], None]) -> None:
        self.by_name = {SOURCE: StageAccount(SOURCE, "source", "code" if plan.candidates.code else "table")}
        self.by_name |= {stage.name: StageAccount(stage.name, stage.kind, stage.worker) for stage in plan.stages}
        self.audit = StageAccount(AUDIT, "report", "")
        self.known = set(plan.planted) if isinstance(plan.planted, list) else set()
        """These are the ids of the known positives whose fate is still open."""
        self.plants_rows = isinstance(plan.planted, str)
        """Whether the planted candidates come from a file of their own, with ids that could give them away."""
        self.planted: Counter[str] = Counter()
        """This counts the known positives that each stage lost. Those that passed every stage are under ""."""
        self._plan = plan
        self._archive = archive
        self._drawn: defaultdict[str, list[tuple[int, str, Candidate]]] = defaultdict(list)

    def enter(self, account: StageAccount, candidates: list[Candidate]) -> None:
        account.entered += sum(candidate.role != "planted" for candidate in candidates)

    def onward(self, account: StageAccount, candidates: list[Candidate]) -> list[Candidate]:
        account.passed += sum(candidate.role != "planted" for candidate in candidates)
        return candidates

    def leave(
        self, account: StageAccount, candidate: Candidate, how: Exit, reason: str, answer: StageAnswer | None = None
    ) -> None:
        answer = answer or StageAnswer()
        candidate.trail.append(
            CandidateEvent(account.name, how, shorten(reason, MAX_REASON), answer.fields, answer.call)
        )
        if candidate.role == "audit":  # it goes to the verifier all the same
            return
        self.close(candidate, account.name, bears_on_recall=how != "sent_earlier" and not answer.lost)
        if candidate.role == "planted":
            return
        account.left[how] = account.left.get(how, 0) + 1
        if how == "set_aside":
            account.first_error = account.first_error or shorten(f"{candidate.id}: {reason}", MAX_REASON)
        if self._plan.verify.audit and how in _REJECTS and account.name != SOURCE:
            self._enter_draw(account.name, candidate)

    def _enter_draw(self, stage: str, candidate: Candidate) -> None:
        """Keep the rejects with the highest hashes, which are a random sample of a fixed size."""
        heap = self._drawn[stage]
        ticket = int(digest(self._plan.seed, AUDIT, candidate.id), 16)
        heapq.heappush(heap, (ticket, candidate.id, candidate))
        if len(heap) > self._plan.verify.audit:
            heapq.heappop(heap)

    def close(self, candidate: Candidate, stage: str = "", *, bears_on_recall: bool = True) -> None:
        """Archive a candidate that left at this stage or, with no stage, passed them all."""
        # A second row with a known id may leave at the source while the first goes on.
        if candidate.role == "planted" or (candidate.id in self.known and stage != SOURCE):
            self.planted[stage] += int(bears_on_recall)
            self.known.discard(candidate.id)
        self._archive(candidate)

    def drawn(self) -> list[tuple[str, Candidate]]:
        """Return a random sample of each stage's rejects."""
        return [(stage, entry[2]) for stage in self.by_name for entry in sorted(self._drawn.get(stage, ()))]
