"""Counts the scores that move when recorded trials are scored again."""

import logging
from collections import Counter

from fleetable.study.run.execute import Ending

log = logging.getLogger(__name__)


class MovedScores:
    def __init__(self) -> None:
        self._rescored: Counter[str] = Counter()
        self._moved: Counter[str] = Counter()

    def see(self, ending: Ending) -> None:
        for label in ending.earlier_scores.keys() & ending.scores.keys():
            self._rescored[label] += 1
            if ending.scores[label] != ending.earlier_scores[label]:
                self._moved[label] += 1

    def report(self) -> None:
        for label, count in sorted(self._rescored.items()):
            log.info(
                "The scorer `%s` ran again: %s of %s scores moved.", label, f"{self._moved[label]:,}", f"{count:,}"
            )
