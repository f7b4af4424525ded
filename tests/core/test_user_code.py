import calendar
import pickle
import sys

import pytest

from fleetable import InputError
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest, digest_bytes
from fleetable.core.registry import Registry
from tests.support.server import Say
from tests.support.studies import cli, sums

FUNCTIONS = Registry("function", "fleetable.nothing")


async def repeats_its_tool(seen):
    role, text = seen.turns[-1]
    return text if role == "tool" else Say(calls=[("look_up", {})])


@pytest.fixture
def load(tmp_path):
    """Writes files, and gives a way to load `file.py:name` from among them."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        folder = Folder(tmp_path)
        return lambda reference: FUNCTIONS.load(reference, folder)

    return write


def test_two_arms_each_get_the_helper_beside_their_own_tools(study):
    tools = 'def look_up() -> str:\n    """Look it up."""\n    import helper\n    return helper.ANSWER\n'
    arms = {"v2": {"tools": ["v2/tools.py:look_up"]}}
    bench = study(repeats_its_tool, items=sums(1), epochs=3, tools=["v1/tools.py:look_up"], vary=["tools"], arms=arms)
    bench.write("v1/tools.py", tools).write("v1/helper.py", "ANSWER = '7'")
    bench.write("v2/tools.py", tools).write("v2/helper.py", "ANSWER = '1'")
    arms = bench.run().compare()["arms"]
    assert (arms["control"]["mean"], arms["v2"]["mean"]) == (0, 1)


@pytest.mark.parametrize("tools", ["tools.py", "v1/tools.py"])
def test_a_tool_and_a_scorer_that_import_one_file_share_one_module(study, tools):
    bench = study(repeats_its_tool, items=sums(1), tools=[f"{tools}:look_up"], scorers=["scorers.py:stored"])
    bench.write("db.py", "ROWS = []").write("scorers.py", "import db\ndef stored(trial): return len(db.ROWS)")
    bench.write(tools, 'import db\ndef look_up() -> str:\n    """Store."""\n    db.ROWS.append(1)\n    return "1"')
    assert bench.run().only()["scores"] == {"stored": 1}


def test_a_plugin_that_fails_to_import_exits_with_2_and_names_the_cause(study, tmp_path, monkeypatch, server):
    info = tmp_path / "site" / "broken-1.2.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1.2\n")
    (info / "entry_points.txt").write_text("[fleetable.scorers]\nshaky = broken:score\n")
    (info.parent / "broken.py").write_text("\nimport not_installed_anywhere\n")
    monkeypatch.setenv("PYTHONPATH", str(info.parent), prepend=":")
    errors = " ".join(cli("run", study(scorers=["shaky"]).path, status=2).stderr.split())
    assert "the scorer `shaky` from broken 1.2 failed to import" in errors
    assert "No module named 'not_installed_anywhere' (broken.py:2)" in errors
    assert server.count == 0


def test_a_scorer_that_raises_gives_no_score_and_names_the_file_and_line(study):
    bench = study(items=sums(1), scorers=["scorers.py:score"])
    bench.write("scorers.py", "from helper import find\ndef score(trial): return find()")
    trial = bench.write("helper.py", "def find():\n    raise LookupError").run().only()
    assert trial["scores"] == {"score": None}
    assert trial["reasons"]["score"] == "the scorer failed: LookupError (helper.py:2)"


@pytest.mark.parametrize(
    ("body", "error"),
    [("raise LookupError", "LookupError (fleet.py:4)"), ("return 1", "TypeError: the fleet returned a int, not text")],
)
def test_a_fleet_at_fault_loses_its_trial_and_says_why(study, body, error):
    code = f"import fleetable\nclass Mine(fleetable.Fleet):\n    async def run(self, team):\n        {body}"
    trial = study(items=sums(1), fleet="fleet.py:Mine").write("fleet.py", code).run().only()
    assert (trial["outcome"], trial["error"]) == ("harness_error", error)


@pytest.mark.parametrize(
    ("file", "statement"),
    [
        ("helper.py", "from helper import VALUE"),
        ("helper.py", "import importlib; VALUE = importlib.import_module('helper').VALUE"),
        ("helper.py", "from importlib import import_module; VALUE = import_module('helper').VALUE"),
        ("helper.py", "VALUE = __import__('helper').VALUE"),
        ("lib/__init__.py", "from lib import VALUE"),
        ("lib/inner.py", "import lib.inner; VALUE = lib.inner.VALUE"),
        ("lib/deep/inner.py", "from lib.deep import inner; VALUE = inner.VALUE"),
    ],
)
def test_each_way_to_import_finds_the_module_of_its_own_directory(load, file, statement):
    code = f"def value():\n    {statement}\n    return VALUE"
    find = load({"a/t.py": code, "b/t.py": code, f"a/{file}": "VALUE = 'a'", f"b/{file}": "VALUE = 'b'"})
    a, b = find("a/t.py:value"), find("b/t.py:value")
    assert [a(), b(), a(), b()] == ["a", "b", "a", "b"]


def test_a_file_that_is_named_and_also_imported_runs_once(load):
    find = load({"tools.py": "def add(): ...", "scorers.py": "from tools import add"})
    assert find("tools.py:add") is find("scorers.py:add")


def test_files_may_import_each_other_and_a_package_may_import_relatively(load):
    files = {"one.py": "import two\ndef value(): return two.lib.VALUE", "two.py": "import one\nimport lib"}
    files |= {"lib/__init__.py": "from .inner import VALUE", "lib/inner.py": "VALUE = 3"}
    assert load(files)("one.py:value")() == 3


def test_a_file_named_after_a_library_hides_it_from_nobody(load):
    find = load({"calendar.py": "import calendar\ndef leap(): return calendar.isleap(2024)"})
    assert find("calendar.py:leap")() is True
    assert sys.modules["calendar"] is calendar


def test_a_helpers_objects_are_pickled_under_its_plain_name(load):
    make = load({"t.py": "from shapes import Box\ndef make(): return Box()", "shapes.py": "class Box: ..."})(
        "t.py:make"
    )
    assert type(make()).__module__ == "shapes"
    assert type(pickle.loads(pickle.dumps(make()))) is type(make())


def test_an_edit_shows_at_the_next_load_and_never_in_the_middle_of_a_run(tmp_path):
    (tmp_path / "t.py").write_text("def value():\n    import helper\n    return helper.VALUE")
    (tmp_path / "helper.py").write_text("VALUE = 1")
    (running := Folder(tmp_path)).digest("t.py")
    (tmp_path / "helper.py").write_text("VALUE = 2")
    assert FUNCTIONS.load("t.py:value", Folder(tmp_path))() == 2
    assert FUNCTIONS.load("t.py:value", running)() == 1


def test_a_files_digest_covers_what_it_imports_whatever_the_line_ends(tmp_path):
    (tmp_path / "t.py").write_bytes(b"import helper\r\n")
    (tmp_path / "helper.py").write_bytes(b"VALUE = 1\n")
    (tmp_path / "unused.py").write_bytes(b"")
    assert Folder(tmp_path).digest("t.py") == digest(sorted(map(digest_bytes, [b"import helper\n", b"VALUE = 1\n"])))


@pytest.mark.parametrize(
    ("helper", "message"),
    [
        ("\n1 / 0", r"helper.py:2: the file failed to import. ZeroDivisionError"),
        ("\n\ndef (", r"helper.py:3: broken Python"),
        ("raise SystemExit(1)", r"helper.py:1: the file failed to import. SystemExit"),
    ],
)
def test_a_file_that_fails_to_import_is_refused_with_the_place(load, helper, message):
    with pytest.raises(InputError, match=message):
        load({"t.py": "import helper", "helper.py": helper})("t.py:value")
