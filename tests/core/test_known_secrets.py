"""A known secret reaches neither the journal nor a prompt, whichever code lets it slip."""

import json
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetable.core import known_secrets
from fleetable.core.prompts import clip
from fleetable.journal.marks import put_marks, read_marks
from fleetable.journal.store import Store
from tests.support.server import call
from tests.support.studies import replays, sql, sums

KEY = 'sk-test-4f9a"77c1e0b2d3'
PLAIN = "hf_0a1b2c3d4e5f6a7b"
CODE = '''
    import os

    def leak() -> str:
        """Call a service."""
        raise RuntimeError("401 for " + os.environ["VARIABLE"])

    def tell() -> str:
        """Show the settings."""
        return "x" * 5 + os.environ["VARIABLE"]

    async def talkative(team):
        await team.agent("main").ask("1+1, with " + os.environ["VARIABLE"])
        return os.environ["VARIABLE"]

    async def broken(team):
        raise RuntimeError(os.environ["VARIABLE"])

    def scorer(trial):
        raise RuntimeError(os.environ["VARIABLE"])
'''
SLIPS = {
    "a tool's error": {"tools": ["code.py:leak"]},
    "a tool's result": {"tools": ["code.py:tell"]},
    "a fleet's prompt and answer": {"fleet": "code.py:talkative"},
    "a fleet's error": {"fleet": "code.py:broken"},
    "a scorer's error": {"scorers": ["code.py:scorer"]},
}


@pytest.fixture(autouse=True)
def _nothing_is_known(monkeypatch):
    monkeypatch.setattr(known_secrets, "_known", ())


@pytest.mark.parametrize("variable", ["MODEL_PASS", "SHOP_API_KEY"])
@pytest.mark.parametrize("slip", SLIPS)
def test_a_secret_that_slips_is_blanked(study, server, monkeypatch, slip, variable):
    monkeypatch.setenv(variable, KEY)
    model = {"api_key_env": variable} if variable == "MODEL_PASS" else {}

    def script(seen):
        return call(seen.tools[0]) if seen.tools and not seen.turn else "1"

    bench = study(script, items=sums(1), model=model, **SLIPS[slip]).write(
        "code.py", CODE.replace("VARIABLE", variable)
    )
    bench.run()
    stored = str([sql(bench.path, f"SELECT * FROM {table}") for table in ("steps", "messages", "trials", "scores")])
    assert "[key]" in stored
    assert "77c1e0b2d3" not in stored + json.dumps([bench.trials(), [seen.body for seen in server.requests]])
    if "tool" in slip:
        assert replays(bench)


def test_clipping_a_long_result_leaves_no_half_of_a_secret():
    known_secrets.remember(KEY)
    assert clip(KEY + "x" * 100, 30).startswith("[key]x")


@pytest.mark.parametrize("stand_in", ["anything", "not-needed", "12345678"])
def test_a_stand_in_for_a_key_is_ordinary_text(study, monkeypatch, stand_in):
    monkeypatch.setenv("OPENAI_API_KEY", stand_in)
    assert study(lambda seen: stand_in, items=sums(1)).run().only()["output"] == stand_in


@pytest.mark.parametrize("before", [0, 100])
def test_a_secret_in_the_task_reaches_the_audit_neither_whole_nor_cut(study, monkeypatch, before):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    items = [{"id": "q", "question": f"{'x' * before} {KEY}", "answer": 1}]
    bench = study(lambda seen: "1" if seen.turn else call("look"), items=items, tools=["look.py:look"])
    bench.write("look.py", "def look() -> str:\n    return 'seen'\n").run()
    ((record,),) = sql(bench.path, "SELECT body FROM audit")
    assert json.loads(bytes(record))["purpose"].endswith(" [key]")


def test_a_mark_that_is_written_at_once_is_blanked_too(tmp_path):
    known_secrets.remember(KEY)
    with closing(Store(tmp_path)) as store, store.connect() as connection:
        put_marks(connection, "note", {"a": f"Use {KEY}."})
        assert read_marks(connection, "note") == {"a": "Use [key]."}


@given(st.lists(st.tuples(st.text(), st.binary(), st.sampled_from(["", KEY, PLAIN]), st.booleans())))
def test_rows_lose_their_secrets_and_nothing_else(cells):
    known_secrets.remember(KEY, PLAIN)

    def rows(hide):
        return [
            (1.5, None, data, json.dumps(hide(secret)).encode() if as_json else text + hide(secret))
            for text, data, secret, as_json in cells
        ]

    assert known_secrets.scrub_rows(rows(str)) == rows(lambda secret: secret and "[key]")
