"""A `rank` or `group` stage selects here, once every candidate has its score or its group."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from fleetable.apps.funnel.accounts import CampaignAccounts, StageAccount
from fleetable.apps.funnel.candidate import Candidate, CandidateEvent, Lesson, as_number
from fleetable.apps.funnel.settings import FunnelStage
from fleetable.core.items import cell_text
from fleetable.core.similar import words

LESSON_WEIGHT = 1.0
"""Many verdicts of each kind can move a ranking by this many standard deviations of its scores."""
_HALF_TRUST = 3
"""With this many of the rarer verdict, they have half of that weight."""


def rank(
    stage: FunnelStage,
    candidates: list[Candidate],
    lessons: Sequence[Lesson],
    accounts: CampaignAccounts,
    account: StageAccount,
) -> list[Candidate]:
    """Ties stay in the order in which they came. A planted candidate takes nobody's place."""
    merits = [candidate.opinions["score"] * (-1 if stage.lowest else 1) for candidate in candidates]
    if stage.learn and (pulls := resemblance(candidates, lessons)):
        spread = statistics.pstdev(merits) or 1
        merits = [merit + spread * pull for merit, pull in zip(merits, pulls, strict=True)]
    kept = []
    place = 1
    total = sum(candidate.role != "planted" for candidate in candidates)
    for n in sorted(range(len(candidates)), key=lambda n: -merits[n]):
        candidate = candidates[n]
        standing = f"ranked {place:,} of {total:,}, with the score {candidate.opinions['score']:g}"
        if stage.top and place > stage.top:
            accounts.leave(account, candidate, "dropped", f"{standing}; the top {stage.top:,} go on")
        else:
            candidate.opinions["rank"] = place
            candidate.trail.append(CandidateEvent(stage.name, "kept", standing))
            kept.append(candidate)
        if candidate.role != "planted":
            place += 1
    return kept


def group(
    stage: FunnelStage, candidates: list[Candidate], accounts: CampaignAccounts, account: StageAccount
) -> list[Candidate]:
    """With `top`, the first of each group stand for it."""
    sizes = Counter(candidate.view()["group"] for candidate in candidates if candidate.role != "planted")
    firsts: defaultdict[str, list[str]] = defaultdict(list)
    kept = []
    account.note("groups", len(sizes))
    for candidate in candidates:
        name = candidate.view()["group"]
        if stage.top and len(firsts[name]) >= stage.top:
            accounts.leave(
                account, candidate, "dropped", f"{', '.join(firsts[name][:3])} went on for its group, {name}"
            )
            continue
        if candidate.role != "planted":
            firsts[name].append(candidate.id)
        (candidate.opinions if "group" in candidate.opinions else candidate.facts)["group_size"] = sizes[name] or 1
        kept.append(candidate)
    return kept


def resemblance(candidates: Sequence[Candidate], lessons: Sequence[Lesson]) -> list[float]:
    """Score how much more each is like the verified than the refuted, by nearest centroid over numbers and words."""
    sides = [[_features(lesson.fields) for lesson in lessons if lesson.verified == side] for side in (True, False)]
    if not all(sides) or len(candidates) < 2:
        return []
    seen: defaultdict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for side, known in enumerate(sides):
        for name, value in (pair for features in known for pair in features.items() if pair[1]):
            seen[name][side].append(value)
    weights = {}
    count = sum(map(len, sides))
    for name, (verified, refuted) in seen.items():  # where it is absent, it is 0
        values = verified + refuted
        if len(values) > 1 and (len(values) < count or len(set(values)) > 1):  # one sighting shows nothing
            mean = sum(values) / count
            variance = (sum((value - mean) ** 2 for value in values) + (count - len(values)) * mean**2) / count
            weights[name] = variance and (sum(verified) / len(sides[0]) - sum(refuted) / len(sides[1])) / variance
    scores = [
        sum(weights.get(name, 0) * value for name, value in sorted(_features(candidate.view()).items()))
        for candidate in candidates
    ]
    mean = statistics.fmean(scores)
    spread = statistics.pstdev(scores)
    fewer = min(map(len, sides))
    trust = LESSON_WEIGHT * fewer / (fewer + _HALF_TRUST)
    return [trust * (score - mean) / spread for score in scores] if spread else []


def _features(fields: dict[str, Any]) -> dict[str, float]:
    found: dict[str, float] = {}
    for name, value in fields.items():
        if name in ("id", "rank", "score", "dossier"):
            continue
        if (amount := as_number(value)) is not None:
            found[name] = max(-1e100, min(amount, 1e100))  # its square must fit a float
        else:
            found |= {f"{name}:{word}": 1.0 for word in words(cell_text(value)[:2000])}
    return found
