import json

import pytest

from tests.support.server import Say
from tests.support.studies import shared

FUNCTION = {
    "name": "music.play",
    "parameters": {"type": "dict", "properties": {"by": {"type": "any"}, "minutes": {"type": "float"}}},
}
TARGET = [{"music.play": {"by": ["A-ha", "Abba"], "minutes": [5, ""]}}, {"music.play": {"by": ["A-ha"]}}]


@pytest.mark.parametrize(
    ("target", "made", "score"),
    [
        (TARGET, [{"by": "a ha"}, {"by": "Abba", "minutes": 5.0}], 1),
        (TARGET, [{"by": "Abba"}, {"by": "Abba"}], 0),
        (TARGET, [{"by": "A-ha"}], 0),
        (TARGET, [{"by": "A-ha", "loud": True}, {"by": "Abba"}], 0),
        ([{"name": "music.play", "arguments": {"by": {"band": ["x"]}}}], [{"by": {"band": ["x"]}}], 1),
        *(
            ([{"name": "music.play", "arguments": {"by": wanted}}], [{"by": made}], 0)
            for wanted, made in [("1.50", "150"), ("-5", "5"), ("a*b", "a/b"), ("x", "X")]
        ),
        ([{"name": "music.play", "arguments": {"minutes": 1}}], [{"minutes": True}], 0),
        ([], [], 1),
    ],
)
def test_calls_match_in_any_order(study, server, target, made, score):
    items = [{"id": 1, "question": "Play", "answer": target, "function": [FUNCTION]}]
    bench = study(
        lambda seen: Say("ok", [("music_play", a) for a in made]),
        items=items,
        tools=[{"column": "function"}],
        scorers=["calls"],
    )
    assert (bench.run().only()["scores"]["calls"], bench.only()["outcome"], server.count) == (score, "completed", 1)
    assert server.requests[0].body["tools"][0]["function"]["parameters"] == {
        "type": "object",
        "properties": {"by": {}, "minutes": {"type": "number"}},
    }


@pytest.mark.parametrize("name", ["BFCL_v4_simple_python.json", "BFCL_v4_parallel.json"])
def test_bfcl_loads_as_published_and_its_own_answers_score_full_marks(study, name):
    questions, answers = shared(f"bfcl/{name}"), shared(f"bfcl/possible_answer/{name}")
    rows = zip(
        *([json.loads(line) for line in path.read_text().splitlines()] for path in (questions, answers)), strict=True
    )
    truth = {
        (q["question"][0][-1]["content"], q["function"][0]["name"].replace(".", "_")): a["ground_truth"]
        for q, a in rows
    }

    def first(value):
        if isinstance(value, dict):
            return {key: first(values[0]) for key, values in value.items() if values and values[0] != ""}
        return [first(part) for part in value] if isinstance(value, list) else value

    def script(seen):
        return Say(calls=[(seen.tools[0], first(*expected.values())) for expected in truth[seen.last, seen.tools[0]]])

    dataset = {
        "path": str(questions),
        "join": str(answers),
        "format": "jsonl",
        "input": None,
        "messages": "question",
        "target": "ground_truth",
    }
    bench = study(script, dataset=dataset, tools=[{"column": "function"}], scorers=["calls"])
    assert [(t["item"], t["reasons"]) for t in bench.run().trials() if t["scores"]["calls"] != 1] == []
