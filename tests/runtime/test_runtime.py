"""Budgets and their scopes, the price check, and jobs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetable import Stopped, Study
from fleetable.core.folder import Folder
from fleetable.core.messages import Message
from fleetable.core.outcomes import Ended
from fleetable.journal.budget import UNLIMITED, Budget, Cost
from fleetable.models.settings import ModelSettings
from fleetable.runtime.jobs import job_id, open_client, open_job
from fleetable.runtime.prices import UnknownPrice
from fleetable.runtime.runtime import open_runtime, open_temporary_runtime
from tests.support.server import Say, error
from tests.support.studies import sql

HELLO = [Message("user", "Hello.")]
amounts = st.integers(0, 100)
budgets = st.builds(Budget, usd=st.none() | amounts, tokens=st.none() | amounts)


@given(budgets, budgets, st.builds(Cost, amounts, amounts), st.builds(Cost, amounts, amounts))
def test_a_scope_allows_exactly_what_both_it_and_the_larger_budget_allow(outer, caps, before, more):
    total = before.plus(more)
    allowed = not outer.exceeded_by(total.tokens, total.nanos) and not caps.exceeded_by(more.tokens, more.nanos)
    assert (outer.scope(caps, since=before).exceeded_by(total.tokens, total.nanos) is None) == allowed


def test_a_huge_cap_on_money_is_no_error():
    assert Budget(usd=1e300).exceeded_by(1, 1) is None


async def test_a_model_that_nobody_announced_has_its_price_checked_before_its_first_call(tmp_path, server):
    async with open_runtime(Folder(tmp_path), Budget(usd=1)) as runtime:
        with pytest.raises(UnknownPrice):
            await open_client(runtime, "job", ModelSettings(**server.model()), "caller").call(HELLO)
    assert server.count == 0


async def test_a_job_keeps_its_recorded_calls_and_makes_its_lost_ones_again(tmp_path, server):
    model = ModelSettings(**server.model())
    server.script = lambda seen: error(400) if server.count == 2 else f"reply {server.count}"
    async with open_runtime(Folder(tmp_path), UNLIMITED) as runtime:
        client = open_client(runtime, "job", model, "caller")
        await client.call(HELLO)
        with pytest.raises(Ended):
            await client.call(HELLO)
        assert [step.state for step in open_job(runtime, "job", retry=False).recorded.values()] == ["done", "lost"]

        client = open_client(runtime, "job", model, "caller")
        assert [(await client.call(HELLO)).message.content for _ in range(2)] == ["reply 1", "reply 3"]

        assert open_job(runtime, "job", anew=True).recorded == {}
        assert open_job(runtime, "job").recorded == {}


def schemas(postgres_study):
    return sql(postgres_study.path, "SELECT count(*) FROM information_schema.schemata")[0][0]


async def test_a_temporary_runtime_stays_out_of_the_store_that_the_environment_names(tmp_path, monkeypatch):
    monkeypatch.setenv("FLEETABLE_STORE", f"sqlite:///{tmp_path}/shared.db")
    async with open_temporary_runtime(UNLIMITED):
        assert not (tmp_path / "shared.db").exists()


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_the_batches_of_a_reward_share_the_studys_journal_and_its_cap(store, study, server, request, monkeypatch):
    on_postgres = store == "postgres"
    monkeypatch.setenv("FLEETABLE_STORE", request.getfixturevalue("postgres").url if on_postgres else "")
    judge = {"kind": "judge", "rubric": "Polite.", "model": server.model(max_tokens=1000)}
    bench = study(lambda seen: Say("VERDICT: PASS", prompt=100, output=900), scorers=[judge], limits={"tokens": 5000})
    reward = Study(bench.path).reward()
    assert reward(completions=["Please."], item=["q0"]) == [1]
    schemas_at_first = on_postgres and schemas(bench)
    with pytest.raises(Stopped, match="The budget is spent"):
        [reward(completions=["Please."], item=["q0"]) for _ in range(10)]
    assert 1 < server.count <= 5
    assert bench.freeze()["spent"]["tokens"] == server.count * 1000
    assert (on_postgres and schemas(bench)) == schemas_at_first


async def test_a_new_price_or_timeout_finds_the_same_job(tmp_path, server):
    server.script = lambda seen: "Hi."
    model = ModelSettings(**server.model())
    async with open_runtime(Folder(tmp_path), UNLIMITED) as runtime:
        for variant in (model, model.changed(price={"input": 1, "output": 2}, timeout=5), model.changed(seed=1)):
            await open_client(runtime, job_id(runtime, "test", variant, "hello"), variant, "caller").call(HELLO)
    assert [request.body.get("seed") for request in server.requests] == [None, 1]
