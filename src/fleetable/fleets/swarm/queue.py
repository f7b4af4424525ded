"""The merge queue, as shared state. The journal, not a git reference, says what has landed."""

from collections import Counter
from typing import Literal

from msgspec import Struct

from fleetable.fleets.shared import operation

State = Literal["merged", "conflict", "rejected", "duplicate"]


class Submission(Struct):
    author: str
    summary: str
    commit: str
    paths: list[str]
    number: int = 0


class MergeResult(Struct):
    number: int
    state: State
    detail: str = ""
    """This is the commit that landed, or else what the author needs in order to mend the change."""


class MergeQueue:
    def __init__(self, head: str = "") -> None:
        self.head = head
        self.submissions: list[Submission] = []
        self.verdicts: dict[int, MergeResult] = {}
        self._waiting: dict[int, Submission] = {}
        self._closed = False

    @operation("submit")
    def submit(self, submission: Submission, refusal: str) -> int:
        self.submissions.append(submission)
        number = len(self.submissions)
        submission.number = number
        if refusal:
            self.verdicts[number] = MergeResult(number, "rejected", refusal)
        else:
            self._waiting[number] = submission
        return number

    @operation("close")
    def close(self) -> None:
        self._closed = True

    @operation("is_due")
    def is_due(self) -> bool:
        return bool(self._waiting) or self._closed

    @operation("oldest")
    def oldest(self, limit: int) -> list[Submission]:
        return list(self._waiting.values())[:limit]

    @operation("settle")
    def settle(self, head: str, verdicts: list[MergeResult]) -> None:
        """The head moves and its authors are told, in one step."""
        self.head = head
        for verdict in verdicts:
            self.verdicts[verdict.number] = verdict
            del self._waiting[verdict.number]

    @operation("verdict")
    def verdict(self, number: int) -> MergeResult | None:
        return self.verdicts.get(number)

    @operation("totals")
    def totals(self) -> dict[str, int]:
        states = Counter(verdict.state for verdict in self.verdicts.values())
        merged = [self.submissions[number - 1] for number, result in self.verdicts.items() if result.state == "merged"]
        changes = {(path, submission.author) for submission in merged for path in submission.paths}
        authors = Counter(path for path, _ in changes)
        return {
            "merged": states["merged"],
            "rejected": states["rejected"],
            "conflicts": states["conflict"],
            "duplicate_work": states["duplicate"],
            "changed_files": len(authors),
            "shared_files": sum(count > 1 for count in authors.values()),
        }
