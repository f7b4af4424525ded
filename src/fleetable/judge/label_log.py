"""A study's labels.jsonl only grows. This module works out what its records amount to."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from fleetable.core.errors import InputError
from fleetable.core.items import Row, cell_text, fold
from fleetable.judge.words import label_of, majority, passes

SETTLED = "(settled)"
"""Stands as the rater of a label that settles a dispute."""


@dataclass
class TrialLabels:
    """All that was said of one trial, about one subject."""

    history: list[Row] = field(default_factory=list)
    votes: dict[str, Row] = field(default_factory=dict)
    """Each rater's latest label."""
    settlement: Row | None = None
    """It outranks the votes, and lapses once a later vote ends the dispute."""

    def add(self, record: Row) -> None:
        self.history.append(record)
        if record["rater"] == SETTLED:
            self.settlement = record
            return
        self.votes[record["rater"]] = record
        if not self.is_disputed:
            self.settlement = None

    @property
    def is_disputed(self) -> bool:
        """Whether the raters disagree. That stays so once the dispute has been settled."""
        return {passed(vote) for vote in self.votes.values()} >= {True, False}

    @property
    def label(self) -> str | None:
        settled = label_of(self.settlement["label"]) if self.settlement else None
        return settled or majority(label_of(vote["label"]) for vote in self.votes.values())

    def version(self, rater: str) -> int:
        """Count the records that a new one under this name would answer. Raters don't see each other's."""
        return sum(rater in (SETTLED, record["rater"]) for record in self.history)


def passed(record: Row) -> bool | None:
    return passes(label_of(record["label"]))


def subject_of(record: Row) -> str:
    """A label is about a scorer, or about a failure mode that is no scorer yet."""
    return cell_text(record.get("scorer"))


def by_trial(records: Iterable[Row], subject: str) -> dict[str, TrialLabels]:
    """Gather the labels about one subject. Names that differ only in letter case are one rater, spelt as at first."""
    spellings: dict[str, str] = {}
    found: dict[str, TrialLabels] = {}
    for record in records:
        typed = cell_text(record["rater"])
        rater = spellings.setdefault(fold(typed), typed)
        if subject_of(record) == subject:
            found.setdefault(cell_text(record["trial"]), TrialLabels()).add(Row(record | {"rater": rater}))
    return found


def choose_subject(records: Iterable[Row], asked: str | None, likely: str | None = None) -> str:
    """Choose the subject that was asked for, or else the likely one or the only one. Subjects are never pooled."""
    subjects = dict.fromkeys(map(subject_of, records))
    if not any(subjects):
        return ""
    if asked and asked not in subjects:
        raise InputError(f"No label is about `{asked}`. They are about {_listed(subjects)}. Choose with --about.")
    if (wanted := asked or likely) and wanted in subjects:
        return wanted
    if len(subjects) > 1:
        raise InputError(f"The labels are about different things: {_listed(subjects)}. Choose one with --about.")
    return next(iter(subjects))


def _listed(subjects: Collection[str]) -> str:
    return ", ".join(f"`{subject}`" if subject else "no named subject" for subject in subjects)
