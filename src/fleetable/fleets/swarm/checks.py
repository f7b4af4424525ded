"""What a run of the check says of single tests, and whether a change made anything worse."""

import re

from msgspec import Struct

from fleetable.core.errors import shorten
from fleetable.core.events import announce
from fleetable.core.prompts import clip, prompt_version
from fleetable.core.setting_names import setting_name
from fleetable.sandbox.errors import SandboxError
from fleetable.sandbox.process import ProcessResult
from fleetable.sandbox.workspace import Workspace

_NAME_THE_TESTS = 'export PYTEST_ADDOPTS="$PYTEST_ADDOPTS -rpfE --continue-on-collection-errors"'
_NAME_GO_TESTS = 'export GOFLAGS="$GOFLAGS -v"'
_GO_PROGRESS = ("=== RUN", "=== PAUSE", "=== CONT", "=== NAME")
# pytest, unittest, go test, cargo test, TAP, Mocha, Jest, Vitest, and any script that prints PASS or FAIL beside a name.
_PASS, _FAIL = "PASS(?:ED)?|ok|[✓✔]", "FAIL(?:ED)?|ERROR|not ok|[✕✖✗]"
_BEFORE = re.compile(rf"[\s\[-]*({_PASS}|{_FAIL})\]?:?\s+(?:\d+ (?:- )?)?(?![(\s])(.+)")
_AFTER = re.compile(rf"(?:test )?(\S.*?)(?: \.\.\.|:)? +({_PASS}|{_FAIL})(?: +\[ *\d+%\])?")
_DETAIL = re.compile(r" - .*|\s+\(?[\d.]+m?s\)?$|\s+\(cached\)$|\s+\(\d+ tests?\b.*|: .*")
_NO_TEST = re.compile(r"ERROR: (usage|file or directory not found|not found)")
_TOTAL = re.compile(r"^\s*(?:(\d+) passing\b|Tests:? .*?(\d+) passed)", re.MULTILINE)
_NOT_INSTALLED = re.compile(
    r"command not found|^\S*sh: \d+: \S+: not found$|^\S*sh: line \d+: (/|\S*(venv|node_modules)/)\S+: No such file"
    r"|^\S*env: .*No such file|: No module named (pytest|tox|nox|nose2?|coverage|ruff|mypy)$|Missing script",
    re.MULTILINE,
)
_NO_PLUGIN = re.compile(r"error: unrecognized arguments|^ERROR: Missing required plugins", re.MULTILINE)
_NO_NETWORK = re.compile(
    r"Temporary failure in name resolution|Could not resolve host|getaddrinfo (EAI_AGAIN|ENOTFOUND)|dial tcp: lookup"
)
_RAN = re.compile(r"^Ran (\d+) tests?", re.MULTILINE)
_NOT_PASSED = re.compile(r"(?:failures|errors|skipped)=(\d+)")


class CheckResult(Struct):
    """One run of the check."""

    status: int
    killed: bool
    passed: list[str]
    failed: list[str]
    count: int
    """The number of tests that passed. unittest counts them, and names them only if asked to."""
    output: str

    @property
    def is_opaque(self) -> bool:
        """Whether the check failed without naming or counting any test."""
        return bool(self.status and not (self.count or self.failed))

    @property
    def summary(self) -> str:
        if self.is_opaque:
            return "fails, and names no test"
        counts = [f"{self.count:,} passed"] if self.count else []
        if self.failed and self.status:
            counts.append(f"{len(self.failed):,} failed")
        return ("fails" if self.status else "passes") + (f" ({', '.join(counts)})" if counts else "")


def refuse_if_it_cannot_run(command: str, result: CheckResult) -> None:
    """A check may fail before the work is done. But if its program is missing, no change can mend that."""
    if result.is_opaque and (remedy := _remedy(result.output)):
        raise SandboxError(f"the check `{command}` can't run in the sandbox: {result.output}\n{remedy}")


def _remedy(output: str) -> str:
    setup, image, network = (setting_name(f"sandbox.{key}") for key in ("setup", "image", "network"))
    if _NOT_INSTALLED.search(output):
        return (
            f"The sandbox has only /usr and what set-up installed. Install the rest with {setup}, as in"
            f" `python3 -m venv .venv && .venv/bin/pip install pytest`, or give {image} an image that has it."
        )
    if prompt_version() < 2:
        return ""
    if _NO_PLUGIN.search(output):
        return f"Correct the command, or install the plug-in that it needs with {setup}."
    if _NO_NETWORK.search(output):
        return f"Only set-up has the network. Name the test runner itself, fetch more with {setup}, or add {network}."
    return ""


def announce_start(summary: str, result: CheckResult) -> None:
    """If the check fails before any work, the person may want to stop, and so sees how it failed."""
    announce(summary)
    if result.status and result.output:
        announce(f"Its output ends: {' '.join(result.output.split())[-250:]}")


async def run_check(workspace: Workspace, command: str, seconds: float | None = None) -> CheckResult:
    """The check runs on a copy, so that nothing that one leaves behind can sway the next."""
    opening = f"{_NAME_THE_TESTS}; {_NAME_GO_TESTS}" if prompt_version() >= 2 else _NAME_THE_TESTS
    async with workspace.throwaway("check", "") as (copy, _):
        return read_check(await copy.shell(f"{opening}\n{command}", seconds))


def read_check(finished: ProcessResult) -> CheckResult:
    passed: set[str] = set()
    failed: set[str] = set()
    shown = []
    text = re.sub(r"\x1b\[[\d;]*m", "", finished.text)
    for line in text.splitlines():
        word, name = _word_and_test(line[:300].rstrip())
        if re.fullmatch(_PASS, word):
            passed.add(name)
            continue
        if word:
            failed.add(name)
        if not (line.startswith(_GO_PROGRESS) and prompt_version() >= 2):
            shown.append(line)
    passed -= failed
    count = len(passed)
    if ran := sum(map(int, _RAN.findall(finished.text))):
        count = max(0, ran - sum(map(int, _NOT_PASSED.findall(finished.text))))
    elif totals := _TOTAL.findall(text):
        count = sum(int(mocha or jest) for mocha, jest in totals)
    output = clip("\n".join([*shown, finished.killed]).strip(), 3000)
    return CheckResult(finished.status, bool(finished.killed), sorted(passed), sorted(failed), count, output)


def _word_and_test(line: str) -> tuple[str, str]:
    """Return the word for a test's result, such as PASS, and the test's name. Both are empty for any other line."""
    if _NO_TEST.match(line):
        return "", ""
    if match := _BEFORE.fullmatch(line):
        return match[1], _DETAIL.sub("", match[2])
    if match := _AFTER.fullmatch(line):
        return match[2], _DETAIL.sub("", match[1])
    return "", ""


def objection(before: CheckResult, after: CheckResult) -> str:
    """Say why a change can't land, or nothing if it can. While the check fails, all that passed must still pass."""
    if not before.status:
        return "The check fails" if after.status else ""
    if broken := _broken_tests(before, after):
        return f"It breaks tests that passed ({shorten(', '.join(sorted(broken)), 500)})"
    newly_killed = after.killed and not before.killed
    newly_opaque = after.is_opaque and not before.is_opaque
    if after.count < before.count or newly_killed or newly_opaque:
        return "Fewer tests pass than before"
    return ""


def strict_objection(before: CheckResult, after: CheckResult, *, keep_tests: bool) -> str:
    """From prompt version 2 on, nothing lands unchecked. With `keep_tests`, nothing lands by dropping tests either."""
    if why := objection(before, after):
        return why
    if after.is_opaque:
        return "The check fails and names no test, so only a change that makes it pass can land"
    if keep_tests and after.count < before.count:
        return f"Fewer tests pass than before ({after.count:,}, and it was {before.count:,})"
    return ""


def _broken_tests(before: CheckResult, after: CheckResult) -> set[str]:
    if no_longer_passing := set(before.passed) - set(after.passed):
        return no_longer_passing
    # Where passes aren't named, a new failure is the only sign. But a module that could not be imported hid its tests,
    # so their failures are not new.
    hid_some = any("_FailedTest" in name for name in before.failed)
    only_counts_passes = before.count and not before.passed and not hid_some
    only_names_failures = before.failed and not (before.count or after.count or _RAN.search(before.output))
    if only_counts_passes or only_names_failures:
        return set(after.failed) - set(before.failed)
    return set()
