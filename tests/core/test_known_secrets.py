"""A known secret reaches neither the journal nor a prompt, whichever code lets it slip."""

import json

import pytest

from fleetable.core import known_secrets
from fleetable.core.prompts import clip
from tests.support.server import call
from tests.support.studies import replays, sql, sums

KEY = 'sk-test-4f9a"77c1e0b2d3'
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
