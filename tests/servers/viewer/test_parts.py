"""What the pages work out for themselves, against what really happened."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetable.agent.transcript import prompt_of, read_agent
from fleetable.fleets.claims import Claims
from fleetable.fleets.shared import Change
from fleetable.servers.viewer.charts import Axis
from fleetable.servers.viewer.diffs import word_diff
from fleetable.servers.viewer.ledgers import LEDGERS, RecordedChange
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading
from tests.fleets.test_command import AGENT
from tests.servers.viewer.studies import reader
from tests.servers.viewer.test_server import trial_of
from tests.support.studies import need, sums


def prompts(bench, agent="main"):
    with reading(Design.load(bench.path)) as connection:
        events = read_agent(connection, trial_of(bench), agent)
    found = [prompt_of(events, event) for event in events if event.step.kind == "model"]
    assert sum(bool(prompt.dropped) for prompt in found) > 3
    return [[(message.role, message.content) for message in (*p.head, *p.bridge, *p.tail)] for p in found]


@pytest.mark.parametrize("kind", ["cliff", "window", "summary"])
def test_each_turn_s_prompt_is_the_one_that_the_server_got(study, server, kind):
    bench = reader(study, server, {"kind": kind, "threshold": 1500, "keep_recent": 1}, followups=["Sure?"]).run()
    assert prompts(bench) == [seen.turns for seen in server.requests if seen.tools]


def test_that_holds_for_an_outside_agent_whose_context_the_gateway_compacts(study, server):
    need("bwrap")
    settings = {"fleet": {"kind": "command", "command": "python3 agent.py"}, "workspace": "w"}
    settings |= {"items": sums(1), "context": {"kind": "cliff", "threshold": 1500, "keep_recent": 1}}
    bench = study(lambda seen: f"$seq {server.count} 400" if server.count < 12 else "1", **settings)
    assert prompts(bench.write("w/agent.py", AGENT).run(), "outside-1") == [seen.turns for seen in server.requests]


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["claim", "release", "deliver"]), st.sampled_from("ab"), st.sampled_from(["x", "X.", "y"])
        )
    )
)
def test_the_ledger_of_claims_agrees_with_the_claims_themselves(operations):
    claims, changes = Claims(), []
    for method, agent, task in operations:
        arguments = [agent] if method == "deliver" else [agent, task]
        result = msgspec.Raw(msgspec.json.encode(getattr(claims, method)(*arguments)))
        changes.append(RecordedChange(None, Change(len(changes), method, arguments, result, 0)))
    lines = LEDGERS["change:claims"].read(changes)
    standing = sorted((line.text, line.agent, line.state) for line in lines if line.state in ("held", "done"))
    assert standing == sorted((c.task, c.holder, c.state) for c in claims.claims if c.state != "free")


@given(st.text("ab \n", min_size=1), st.text("ab \n", min_size=1))
def test_a_diff_loses_nothing_of_either_text(before, after):
    assert ["".join(piece for piece, _ in side) for side in word_diff(before, after)] == [before, after]


@given(st.lists(st.integers(-(10**6), 10**6), max_size=4), st.sampled_from([1e-9, 1e-3, 1, 1e6]))
def test_an_axis_holds_all_of_its_values(values, unit):
    axis = Axis(value * unit for value in values)
    assert all(0 <= axis.share(value * unit) <= 100 for value in values)
