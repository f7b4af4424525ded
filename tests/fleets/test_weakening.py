"""A worker may add to a file of tests, and may not weaken what is there."""

import pytest

from fleetable.fleets.swarm.checks import read_check, strict_objection
from fleetable.fleets.swarm.weakening import weakening
from fleetable.sandbox.process import ProcessResult

PYTHON = """import pytest
from m import f

@pytest.mark.parametrize("n", [1, 2])
def test_f(n):
    assert f(n) == [n]

class TestG:
    def test_g(self):
        assert f(0)
"""
SCRIPT = """const { f } = require("./m");
describe("f", () => {
  it("works", () => {
    assert(f(1));
  });
});
"""


@pytest.mark.parametrize(
    ("old", "new", "is_weakened"),
    [
        ("class TestG", "def test_h():\n    assert f(3)\n\nclass TestG", False),
        ("import f", "import f, h", False),
        ("[1, 2]", "[1, 2, 3]", False),
        ("f(0)\n", "f(0)\n    def test_i(self):\n        assert f(4)\n", False),
        ("== [n]\n", "== [n]\n    assert f(-n) == [-n]\n", False),
        ("== [n]\n", "== [n]\n    yield\n", True),
        ("[1, 2]", "[1]", True),
        ("== [n]", "== [n, 1]", True),
        ("    assert f(n)", "    return\n    assert f(n)", True),
        ("def test_f", "@pytest.mark.skip\ndef test_f", True),
        ("class TestG", "def test_f(): pass\nclass TestG", True),
        ("class TestG", "pytestmark = pytest.mark.xfail\nclass TestG", True),
        ("class TestG", "from fake import f\nclass TestG", True),
        ("class TestG", "pytest.skip(allow_module_level=True)\nclass TestG", True),
        ("class TestG", "@pytest.fixture(autouse=True)\ndef x(): pytest.skip()\nclass TestG", True),
        ("class TestG", "class NotG", True),
        ("class TestG", "class TestG(", True),
    ],
)
def test_in_python(old, new, is_weakened):
    assert bool(weakening("test_m.py", PYTHON, PYTHON.replace(old, new))) == is_weakened


@pytest.mark.parametrize(
    ("old", "new", "is_weakened"),
    [
        ("  });\n", '  });\n  it("skips (a", () => {\n    return assert(f(2));\n  });\n', False),
        ('  it("works"', '  it("is new", () => {\n    assert(f(1));\n  });\n  it("works"', False),
        ("{ f }", "{ f, g }", False),
        ("f(1)", "true", True),
        ("it(", "it.skip(", True),
        ("    assert", "    return;\n    assert", True),
        ("    assert(f(1));", "    if (false) {\n    assert(f(1));\n    }", True),
        ("    assert(f(1));", "    /*\n    assert(f(1));\n    */", True),
        ("  });\n", '  });\n  it.only("alone", () => {});\n', True),
    ],
)
def test_in_a_language_with_brackets(old, new, is_weakened):
    assert bool(weakening("m.test.js", SCRIPT, SCRIPT.replace(old, new))) == is_weakened


@pytest.mark.parametrize(
    "total", ["  {} passing (9ms)", "Tests:       {} passed, 9 total", "      Tests  {} passed (9)"]
)
def test_a_check_that_passes_by_running_fewer_tests_lets_nothing_land(total):
    before, fewer, more = (read_check(ProcessResult(0, total.format(count).encode())) for count in (5, 4, 6))
    assert "Fewer tests pass" in strict_objection(before, fewer, keep_tests=True)
    assert strict_objection(before, more, keep_tests=True) == strict_objection(before, fewer, keep_tests=False) == ""
