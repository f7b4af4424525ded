"""How well an arm's tool calls got through."""

import numpy as np

from fleetable.agent.tools.turns import FAULTY, PROSE, VALID
from fleetable.core.outcomes import LOST
from fleetable.stats.means import Floats
from fleetable.study.analysis.records import Fidelity
from fleetable.study.analysis.results import ArmResults


def fidelity(results: ArmResults) -> Fidelity | None:
    """Measure valid calls as a share of the model's turns. Prose counts against it only in a trial with no call."""
    turns_by_class = results.totals("turn:")
    if not turns_by_class:
        return None

    def turns(*classes: str) -> Floats:
        counts = (results.counts[f"turn:{name}"] for name in classes if name in turns_by_class)
        return sum(counts, np.zeros(results.ended.shape))

    valid, tried = turns(VALID), turns(VALID, *FAULTY)
    counted = np.where(tried > 0, tried, turns(PROSE))
    episodes = counted > 0
    finished = sum(count for outcome, count in results.outcomes.items() if outcome not in LOST)
    endless = sum(results.outcomes[outcome] for outcome in ("turn_limit", "token_limit", "time_limit"))
    return Fidelity(
        turns=turns_by_class,
        per_episode=float((valid[episodes] / counted[episodes]).mean()) if episodes.any() else None,
        pooled=float(valid.sum() / counted.sum()) if episodes.any() else None,
        non_termination=endless / finished if finished else None,
    )
