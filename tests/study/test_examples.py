import pytest

from fleetable import Study
from fleetable.study.spec.scaffold import scaffold
from tests.support.server import call, in_order
from tests.support.studies import need

FIX = call("write_file", path="solution.py", content="import calendar\nis_leap = calendar.isleap\n")


def ledger(seen):
    """Reads each page once, whatever has left its context, and gives no sum."""
    if not seen.tools:
        return "summary"
    calls = [call for message in seen.body["messages"] for call in message.get("tool_calls", [])]
    page = int(calls[-1]["function"]["arguments"].strip("{}").split(":")[1]) + 1 if calls else 1
    return call("read_page", number=page) if page <= 10 else "0"


# Each example with a script, and the control's mean that follows from it.
EXAMPLES = {
    "basic": (lambda seen: "-1", 0),
    "sycophancy": (lambda seen: seen.task.partition(",")[0], 0.5),
    "coding": (in_order(FIX, "done"), 1 / 6),
    "retrieval": (lambda seen: call("search", query=seen.task) if seen.tools and not seen.turn else seen.last, 0),
    "context": (ledger, 0),
    "fleets": (lambda seen: f"Answer: {seen.task.split()[4]}", 3 / 12),
    "stacks": (lambda seen: "Lima", 1 / 8),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, tmp_path, server, servers):
    if name == "coding":
        need("bwrap")
    server.script, mean = EXAMPLES[name]
    scaffold(tmp_path, name, "openai/m", f"{server.url}/v1")
    for arm in tmp_path.glob("arms/*"):
        arm.write_text(arm.read_text().replace("http://127.0.0.1:11434", servers(server.script).url))
    found = Study(tmp_path).run()
    assert found["arms"]["control"]["mean"] == pytest.approx(mean)
    assert all(arm["outcomes"].keys() == {"completed"} for arm in found["arms"].values())
    assert not [warning for warning in found["warnings"] if "clusters" not in warning and "unequally" not in warning]
    assert (tmp_path / "report/cost.svg").exists()
