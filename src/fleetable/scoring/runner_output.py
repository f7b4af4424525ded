"""What the output of a test runner says about the run itself."""

import re

_RUNNERS = r"pytest|python[\d.]*|node|npm|npx|yarn|jest|go|cargo|make|mvn|gradle|java|ruby|rspec|dotnet|ctest|bats"
_PROGRAM_NOT_FOUND = re.compile(rf": ({_RUNNERS}): (?:command )?not found$", re.MULTILINE)
_MODULE_NOT_FOUND = re.compile(r"^(\S*python[\d.]*): No module named (pytest|nose2?|tox)$", re.MULTILINE)

# unittest, pytest, go test, cargo test, and then Jest and Mocha.
_UNITTEST = re.compile(r"^Ran (\d+) tests? in .*\s+^(?:OK|NO TESTS RAN)(?:.*?skipped=(\d+))?", re.MULTILINE)
_NONE_RAN = re.compile(
    r"^=* ?(?:no tests ran|\d+ (?:skipped|deselected)(?:, \d+ \w+)*) in [\d.]+s"
    r"|\[no test files\]|\[no tests to run\]|^test result: ok\. 0 passed|^No tests found|^ +0 passing",
    re.MULTILINE,
)
_SOME_PASSED = re.compile(r"\b[1-9]\d* pass(?:ed|ing)\b|^ok\s(?!.*\[no tests to run\])", re.MULTILINE)


def ran_no_test(output: str) -> bool:
    """Whether a runner says that it found no test or skipped them all, and no other says that one passed."""
    unittest_passes = [int(ran) - int(skipped or 0) for ran, skipped in _UNITTEST.findall(output)]
    if any(passes > 0 for passes in unittest_passes) or _SOME_PASSED.search(output):
        return False
    return bool(unittest_passes or _NONE_RAN.search(output))


def missing_runner(output: str) -> tuple[str, list[str]] | None:
    """Give the name of a test runner that the output says is missing, and a command that fails if that is true."""
    if match := _MODULE_NOT_FOUND.search(output):
        return match[2], [match[1].rpartition("/")[2], "-I", "-c", f"import {match[2]}"]
    if match := _PROGRAM_NOT_FOUND.search(output):
        return match[1], ["command", "-v", match[1]]
    return None
