import json

import pytest

from fleetable.apps.monitor.sources import Columns, read_outputs
from tests.gateway.conftest import gateway  # noqa: F401
from tests.gateway.test_serve import HI, client
from tests.judge.test_judging import lenient
from tests.support.server import error
from tests.support.studies import cli


def day(date, good, bad):
    return [
        {"timestamp": f"{date}T10:00:00Z", "input": f"{date} {n}", "output": "good" if n < good else "bad"}
        for n in range(good + bad)
    ]


@pytest.fixture
def monitor(server, tmp_path):
    server.script = lenient

    def run(rows, *flags, status=0):
        (tmp_path / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        judge = ["--rubric", "Is it good?", "--model", "openai/m", "--base-url", f"{server.url}/v1"]
        return json.loads(cli("monitor", "log.jsonl", *judge, *flags, "--json", cwd=tmp_path, status=status).stdout)

    return run


def test_drift_alerts_once_nothing_is_judged_twice_and_days_outlive_the_log(monitor, server, servers, tmp_path):
    hook = servers(lambda seen: {})
    hook.strict = False  # An alert is no request to a model.
    flags = ["--webhook", f"{hook.url}/v1/responses"]
    steady = day("2026-03-01", 36, 4) + day("2026-03-02", 34, 6)
    assert (monitor(steady, *flags)["alerts"], monitor(steady)["judged"], server.count) == ([], 0, 80)
    for _ in range(2):
        found = monitor(day("2026-03-03", 20, 20), *flags, status=1)
    assert [entry["rate"] for entry in found["days"]] == [0.9, 0.85, 0.5]
    assert ([seen.body["kind"] for seen in hook.requests], server.count) == (["drift"], 120)
    assert (tmp_path / "monitor/rates.png").exists()


def test_a_sample_is_stable_and_a_judges_outage_is_no_drift(monitor, server):
    rows = day("2026-03-01", 200, 0)
    server.script = lambda seen: error(400) if server.count % 2 else lenient(seen)
    first = monitor(rows, "--sample", 0.25, "--min-rate", 0.9)
    server.script = lenient
    second = monitor(rows[::-1], "--sample", 0.25)
    assert (first["days"][0]["rate"], second["judged"]) == (1, first["lost"])
    assert 30 < second["days"][0]["judged"] < 70


def test_spans_and_the_gateways_journal_are_sources(tmp_path, server, gateway):  # noqa: F811
    def attribute(side, role, text):
        return {
            "key": f"gen_ai.{side}.messages",
            "value": {"stringValue": json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])},
        }

    span = {"traceId": "a", "spanId": "b", "startTimeUnixNano": "1772359200000000000"}
    spans = [span | {"attributes": [attribute("input", "user", "hi"), attribute("output", "assistant", "hello")]}, span]
    (tmp_path / "spans.json").write_text(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}) + "\n")
    assert [found[1:4] for found in read_outputs(tmp_path / "spans.json", Columns())] == [("2026-03-01", "hi", "hello")]
    server.script = lambda seen: "hello"
    client(gateway()).chat.completions.create(**HI)
    assert [found[2:4] for found in read_outputs(tmp_path, Columns())] == [("hi", "hello")]
