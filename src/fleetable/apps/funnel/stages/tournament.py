"""A tournament ranks by judges who see two candidates at a time, in both orders, on far fewer than all pairs."""

import math
from collections import Counter, deque
from collections.abc import Sequence

from fleetable.apps.funnel.accounts import CampaignAccounts, StageAccount
from fleetable.apps.funnel.candidate import CallFailed, Candidate, CandidateEvent, Lesson, StageAnswer
from fleetable.apps.funnel.recorder import CallRecorder
from fleetable.apps.funnel.settings import FunnelStage
from fleetable.apps.funnel.stages.agent_caller import AgentCaller
from fleetable.apps.funnel.stages.budget import UNFUNDED, StageBudget
from fleetable.apps.funnel.stages.circuit_breaker import CircuitBreaker
from fleetable.apps.funnel.stages.forms import AnswerForm, card, lessons_text, tagged, text_of
from fleetable.core.errors import InputError
from fleetable.core.hashing import digest
from fleetable.core.prompts import prompt
from fleetable.journal.budget import Cost
from fleetable.stats.bradley_terry import strengths, swiss_pairs

_WORTH = {"A": 1.0, "B": 0.0, "tie": 0.5}
_WINNER = {"type": "string", "enum": list(_WORTH)}

Pair = tuple[int, int]


def opponents(stage: FunnelStage, count: float) -> int:
    return min(stage.opponents or math.ceil(math.log2(max(count, 2))) + 1, max(0, math.ceil(count) - 1))


class Tournament:
    def __init__(
        self,
        stage: FunnelStage,
        recorder: CallRecorder,
        accounts: CampaignAccounts,
        account: StageAccount,
        lessons: Sequence[Lesson],
        salt: int,
        seed: int,
    ) -> None:
        self._stage = stage
        self._recorder = recorder
        self._accounts = accounts
        self._account = account
        self._budget = StageBudget(stage.budget)
        self._seed = (seed, salt)
        self._judges = AgentCaller(stage, recorder, account, self._budget, salt)
        self._form = AnswerForm({"reason": {"type": "string"}, **stage.fields, "winner": _WINNER}, False)
        self._lessons = lessons_text(stage, lessons)
        self._cards: list[tuple[Candidate, str]] = []
        self._failures: dict[int, CallFailed] = {}
        self.breaker = CircuitBreaker(stage, recorder)

    async def process(self, candidates: list[Candidate]) -> list[Candidate]:
        """Each candidate gets its Bradley-Terry strength as its score. One that was never compared has none, and leaves."""
        for candidate in candidates:
            try:
                self._cards.append((candidate, card(self._stage.show, candidate.view())))
            except InputError as error:
                self._accounts.leave(self._account, candidate, "set_aside", str(error))
        count = len(self._cards)
        met: set[Pair] = set()
        games: list[tuple[int, int, float]] = []
        tickets = [digest(self._seed, candidate.id) for candidate, _ in self._cards]
        scores = [0.0] * count
        for _ in range(opponents(self._stage, count)):
            pairs = swiss_pairs(sorted(range(count), key=lambda n: (-scores[n], tickets[n])), met)
            games += await self._play(pairs)
            scores = [round(score, 4) + 0 for score in strengths(count, games)]
        points = [0.0] * count
        played = Counter(n for a, b, _ in games for n in (a, b))
        for a, b, worth in games:
            points[a], points[b] = points[a] + worth, points[b] + 1 - worth
        kept = []
        for n, (candidate, _) in enumerate(self._cards):
            if played[n] or count == 1:
                candidate.opinions["score"] = scores[n]
                record = f"won {points[n]:g} of {played[n]} comparisons"
                candidate.trail.append(CandidateEvent(self._stage.name, "done", record, {"score": scores[n]}))
                kept.append(candidate)
            elif failure := self._failures.get(n):
                reason = f"none of its comparisons was judged: {failure}"
                self._accounts.leave(self._account, candidate, "set_aside", reason, StageAnswer(lost=failure.lost))
            else:
                self._accounts.leave(self._account, candidate, "unfunded", UNFUNDED)
        return kept

    async def _play(self, pairs: list[Pair]) -> list[tuple[int, int, float]]:
        """A pair counts only with both orders, or a judge's liking for a position would count as merit."""
        queue = deque(pairs)
        games = []
        while queue:
            wave, unfunded = self._budget.wave(queue, self._worst, self.breaker.wave // 2)
            self._account.note("unfunded_pairs", len(unfunded))
            worths = await self._recorder.gather(self._judge(*order) for a, b in wave for order in ((a, b), (b, a)))
            for (a, b), first, second in zip(wave, worths[::2], worths[1::2], strict=True):
                if isinstance(first, CallFailed) or isinstance(second, CallFailed):
                    self._unjudged((a, b), [one for one in (first, second) if isinstance(one, CallFailed)])
                    continue
                self.breaker.worked()
                self._account.note("pairs")
                self._account.note("orders_disagree", first != 1 - second)
                games += [(a, b, first), (b, a, second)]
            await self.breaker.check()
        return games

    def _unjudged(self, pair: Pair, failures: list[CallFailed]) -> None:
        self._account.note("unjudged_pairs")
        for failure in failures:
            self._account.note("lost_calls" if failure.lost else "failed_calls")
            self._failures.update(dict.fromkeys(pair, failure))
            self.breaker.failed(failure)

    def _message(self, a: int, b: int) -> str:
        cards = tagged({"A": self._cards[a][1], "B": self._cards[b][1]})
        text = prompt("fleets/funnel/pair", task=text_of(self._stage.prompt, self._recorder), candidates=cards)
        return "\n\n".join(filter(None, (self._lessons, text, self._form.request())))

    def _worst(self, pair: Pair) -> Cost:
        one = self._judges.worst(len(self._message(*pair).encode()) + len(self._form.request()))
        return Cost(2 * one.tokens, 2 * (one.usd or 0))

    async def _judge(self, a: int, b: int) -> float | CallFailed:
        try:
            about = self._cards[a][0].id, self._cards[b][0].id
            reply = await self._judges.ask(self._message(a, b), self._form.schema, about)
        except CallFailed as failure:
            return failure
        answer = self._form.read(reply.text, [""])[""]
        return CallFailed(answer) if isinstance(answer, str) else _WORTH[answer["winner"]]
