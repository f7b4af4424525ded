"""A funnel's agent runs become rollouts. The reward is the share of a run's decisions that the verifier bore out."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from fleetable.agent.transcript import fleet_events
from fleetable.apps.funnel.history import funnel_folder, journal, read_rounds, read_verdicts
from fleetable.apps.funnel.recorder import PREFIX
from fleetable.study.io.training import Rollout, rollout


def rollouts(path: Path) -> Iterator[Rollout]:
    """A run counts if a candidate that it worked on has a verdict. One that was lost decided nothing, and never counts."""
    with journal(funnel_folder(path)) as connection:
        rounds = read_rounds(connection)
        given = read_verdicts(connection)
        results = [result for round in rounds for result in (round.result, *round.reruns) if result]
        entries = [entry for result in results for entry in result.entries]
        known = {entry.id: entry.verdict for entry in entries if entry.verdict} | given
        truth = {id: verdict.verified for id, verdict in known.items() if verdict.verified is not None}
        right: defaultdict[tuple[str, str], dict[str, bool]] = defaultdict(dict)
        for result in results:
            for id, trail in [*((entry.id, entry.trail) for entry in result.entries), *result.rejected.items()]:
                for event in trail if id in truth else ():
                    if event.call and event.what in ("kept", "done", "dropped"):
                        right[event.stage, event.call][id] = truth[id] == (event.what != "dropped")
        for (stage, call), decisions in sorted(right.items()):
            item = f"{stage}: {' '.join(sorted(decisions))}"  # only answers to one task make a pair
            for events in fleet_events(connection, PREFIX + call).values():
                if made := rollout(connection, events, fmean(decisions.values()), stage, item):
                    yield made
