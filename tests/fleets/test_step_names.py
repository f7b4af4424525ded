"""A journal stores the names of steps, so renaming a function must not change them."""

import ast
import json
from pathlib import Path

import pytest

import fleetable
from fleetable.fleets.board import Posts
from fleetable.fleets.claims import Claims
from fleetable.fleets.findings import Register
from fleetable.fleets.shared import Count
from fleetable.fleets.swarm.queue import MergeQueue
from tests.support.studies import replays, sql, sums

SOURCE = Path(fleetable.__file__).parent


def test_every_built_in_call_of_record_names_its_step():
    calls = {}
    for path in SOURCE.rglob("*.py"):
        text = path.read_text()
        for node in ast.walk(ast.parse(text)) if ".record(" in text else ():
            is_call = isinstance(node, ast.Await) and isinstance(node.value, ast.Call)
            if is_call and ast.unparse(node.value.func).endswith(".record"):
                names = [keyword.value for keyword in node.value.keywords if keyword.arg == "name"]
                calls[f"{path.relative_to(SOURCE)}:{node.lineno}"] = names and isinstance(names[0], ast.Constant)
    assert len(calls) > 15
    assert [place for place, is_named in calls.items() if not is_named] == []


@pytest.mark.parametrize(
    ("state", "released"),
    [
        (Posts, "post news search entry send receive store load"),
        (Claims, "claim others deliver release totals"),
        (Register, "enter is_next nearest decide listed"),
        (MergeQueue, "submit close is_due oldest settle verdict totals"),
        (Count, "next"),
    ],
)
def test_every_operation_on_built_in_state_has_its_released_name(state, released):
    methods = [method for name, method in vars(state).items() if callable(method) and not name.startswith("_")]
    assert {method.__fleetable_operation__ for method in methods} == set(released.split())


def test_a_users_steps_are_stored_under_the_names_that_they_were_given(study):
    code = """
    import time
    from fleetable import operation

    class Total:
        value = 0
        @operation("add")
        def plus(self, n: int) -> int:
            self.value += n
            return self.value

    def now(): return time.time()

    async def run(team):
        total = team.share("total", Total())
        await total.change(Total.plus, 2)
        return f"{await total.change(Total.plus, 3)} {await team.record(now, name='clock')}"
    """
    bench = study("7", items=sums(1), fleet="fleet.py:run").write("fleet.py", code).run()
    assert bench.only()["output"].startswith("5 ")
    assert {kind for (kind,) in sql(bench.path, "SELECT kind FROM steps")} == {"change:total", "record:clock"}
    changes = sql(bench.path, "SELECT result FROM steps WHERE kind = 'change:total'")
    assert [json.loads(result)["method"] for (result,) in changes] == ["add", "add"]
    assert replays(bench)
