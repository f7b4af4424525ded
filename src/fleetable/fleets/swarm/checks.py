"""What a run of the check says of single tests, and whether a change made anything worse."""

import re

from msgspec import Struct

from fleetable.core.errors import shorten
from fleetable.core.prompts import clip
from fleetable.sandbox.process import ProcessResult

NAME_THE_TESTS = 'export PYTEST_ADDOPTS="$PYTEST_ADDOPTS -rpfE --continue-on-collection-errors"'
# pytest, unittest, go test, cargo test, TAP, and any script that prints PASS or FAIL beside a name.
_PASS, _FAIL = "PASS(?:ED)?|ok", "FAIL(?:ED)?|ERROR|not ok"
_BEFORE = re.compile(rf"[\s\[-]*({_PASS}|{_FAIL})\]?:?\s+(?:\d+ (?:- )?)?(?![(\s])(.+)")
_AFTER = re.compile(rf"(?:test )?(\S.*?)(?: \.\.\.|:)? +({_PASS}|{_FAIL})(?: +\[ *\d+%\])?")
_DETAIL = re.compile(r" - .*|\s+\(?[\d.]+m?s\)?$|\s+\(cached\)$|: .*")
_RAN, _NOT_PASSED = re.compile(r"^Ran (\d+) tests?", re.MULTILINE), re.compile(r"(?:failures|errors|skipped)=(\d+)")


class Checked(Struct):
    status: int
    killed: bool
    passed: list[str]
    failed: list[str]
    count: int
    """Of passes. unittest counts them, and names them only if asked to."""
    output: str

    @property
    def is_opaque(self) -> bool:
        return bool(self.status and not (self.count or self.failed))


def read_check(finished: ProcessResult) -> Checked:
    results: dict[str, bool] = {}
    shown = []
    for line in re.sub(r"\x1b\[[\d;]*m", "", finished.text).splitlines():
        before, after = _BEFORE.fullmatch(line[:300].rstrip()), _AFTER.fullmatch(line[:300].rstrip())
        word, name = before.groups() if before else after.groups()[::-1] if after else ("", "")
        passed = bool(re.fullmatch(_PASS, word))
        if word:
            name = _DETAIL.sub("", name)
            results[name] = results.get(name, True) and passed
        shown += [line] * (not passed)
    names = [[name for name, passed in sorted(results.items()) if passed == wanted] for wanted in (True, False)]
    ran = sum(map(int, _RAN.findall(finished.text)))
    count = ran - sum(map(int, _NOT_PASSED.findall(finished.text))) if ran else len(names[0])
    output = clip("\n".join([*shown, finished.killed]).strip(), 3000)
    return Checked(finished.status, bool(finished.killed), names[0], names[1], max(0, count), output)


def objection(before: Checked, after: Checked) -> str:
    """Why a change can't land, or nothing. While the check fails, all that passed must still pass."""
    if not before.status:
        return "The check fails" * bool(after.status)
    # A module that could not be imported hid its tests, so their failures are not new.
    hid_some = before.passed or not before.count or any("_FailedTest" in name for name in before.failed)
    newly_failing = set(after.failed) - set(before.failed)
    only_failures_named = before.failed and not before.count and not _RAN.search(before.output) and not after.count
    broken = set(before.passed) - set(after.passed) or (newly_failing if only_failures_named or not hid_some else ())
    if broken:
        return f"It breaks tests that passed ({shorten(', '.join(sorted(broken)), 500)})"
    if after.count < before.count or after.killed > before.killed or after.is_opaque > before.is_opaque:
        return "Fewer tests pass than before"
    return ""
