import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetable.apps.grow.edit import Rejected, apply_edit, editable

SOURCE = '''"""Sums."""

import re

STYLE = "short"
OTHER = "long"


def run(task, env):
    return rare(task) if "?" in task else usual(task, env)


# Most tasks come here.
def usual(task, env):
    return env.ask(task + STYLE)


def rare(task):
    return re.sub("a", OTHER, task)
'''
ENTERED = {"run", "usual"}


def test_the_scope_is_what_the_traces_entered_and_the_constants_that_it_reads():
    assert editable(SOURCE, ENTERED) == ["STYLE", "run", "usual"]


def test_an_edit_replaces_adds_and_drops_what_it_orphans():
    edit = "import json\nSTYLE = WORD * 2\nWORD = 'x'\n"
    edit += "def run(task, env):\n    return fresh(task)\ndef fresh(task):\n    return json.dumps(task + STYLE)\n"
    source, changed = apply_edit(SOURCE, edit, ENTERED)
    assert changed == ["STYLE", "WORD", "fresh", "run"]
    exec(source, found := {})
    assert found["run"]("a", None) == '"axx"'
    assert not found.keys() & {"usual", "rare", "OTHER"}
    assert source.startswith('"""Sums."""\n\nimport re\nimport json\n\nWORD')


def test_the_whole_file_is_an_edit_too():
    whole = SOURCE.replace('"short"', '"shorter"')
    assert apply_edit(SOURCE, whole, ENTERED) == (whole, ["STYLE"])


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ("def rare(task): return 1", "edits `rare`, which is out of scope"),
        ("OTHER = 1", "edits `OTHER`"),
        ("rare = print", "edits `rare`"),
        ("from math import pi as OTHER", "edits `OTHER`"),
        ("def usual(task, env):\n    global rare\n    rare = print", "edits `rare`"),
        ("rare.__code__ = usual.__code__", "no function, class, constant or import"),
        ("".join(f"def f{n}(): pass\n" for n in range(11)), "11 functions"),
        ("def nobody_calls(): pass", "changes nothing"),
        (SOURCE.replace("Most tasks", "All tasks"), "changes nothing"),
        ("async def run(task, env): pass", "plain function"),
        ("def run(task, env): return " + "1+" * 900 + "1", "nested more than 100 deep"),
        ("def run(:", "broken Python"),
        ("x = " + "(" * 5000, "broken Python"),
    ],
    ids=lambda text: text[:24],
)
def test_an_edit_out_of_bounds_is_rejected(edit, reason):
    with pytest.raises(Rejected, match=reason):
        apply_edit(SOURCE, edit, ENTERED)


NAMES = st.sampled_from(["run", "usual", "rare", "STYLE", "OTHER", "new", "re"])
FORMS = st.sampled_from(
    ["def {0}(t): return rare({1})", "{0} = {1}", "{0} = 1; {1} = 2", "import {1} as {0}", "{0}, {1} = 1, 2"]
)


@given(st.lists(st.builds(str.format, FORMS, NAMES, NAMES), min_size=1, max_size=3))
def test_no_edit_changes_what_is_out_of_scope(statements):
    try:
        source, _ = apply_edit(SOURCE, "\n".join(statements), ENTERED)
    except Rejected:
        return
    old = {ast.dump(node) for node in ast.parse(SOURCE).body}
    for node in (node for node in ast.parse(source).body if ast.dump(node) not in old):
        bound = [n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
        assert not {*bound, getattr(node, "name", "")} & {"rare", "OTHER"}
