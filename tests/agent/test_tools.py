import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from fleetable import InputError, Stopped
from tests.support.server import Say, call, in_order
from tests.support.studies import cli, sums

TOOLS = '''
    import asyncio, threading, time
    from typing import Literal
    import fleetable

    def convert(amount: float, unit: Literal["m", "ft"] = "m", title: str = "") -> dict:
        """Convert a length.

        Args:
            amount: How much.
        """
        return {"twice": 2 * amount, "unit": unit}

    MEETING = threading.Barrier(40)
    def meet() -> str:
        MEETING.wait(60)
        return "met"

    @fleetable.tool(seconds=0.05)
    def hang() -> str: time.sleep(600)
    def flood() -> str: return "first" + "x" * 10**6 + "last"
    async def fail() -> str: raise ValueError("no such city")
    async def mine(agent: fleetable.Agent) -> str: return agent.item["question"]
    def opaque(lock: threading.Barrier): ...
'''

MCP_SERVER = '''
    import os, sys
    from mcp.server import MCPServer

    server = MCPServer("shop")

    @server.tool(name="shop.price")
    def price(item: str, count: int = 1) -> str:
        """Look up a price."""
        return f"{count} {item}: {3 * count}; key: {os.environ.get('OPENAI_API_KEY')}; token: {os.environ.get('TOKEN')}"

    @server.tool()
    def crash() -> str:
        os._exit(1)

    server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
'''


@pytest.fixture
def calling(study):
    def make(*replies, tools, **settings):
        bench = study(in_order(*replies, "1"), tools=tools, **{"items": sums(1)} | settings)
        return bench.write("t.py", TOOLS).write("shop.py", MCP_SERVER)

    return make


def test_a_function_becomes_a_tool_from_its_signature_and_docstring(calling, server):
    bench = calling(
        Say(calls=[("convert", {"amount": "2.5"}), ("mine", {})]), tools=["t.py:convert", "t.py:mine"]
    ).run()
    convert, mine = (tool["function"] for tool in server.requests[0].body["tools"])
    assert (convert["description"], convert["parameters"]["required"]) == ("Convert a length.", ["amount"])
    assert convert["parameters"]["properties"] == {
        "amount": {"description": "How much.", "type": "number"},
        "unit": {"default": "m", "enum": ["m", "ft"], "type": "string"},
        "title": {"default": "", "type": "string"},
    }
    assert mine["parameters"]["properties"] == {}
    assert bench.results() == ['{"twice":5.0,"unit":"m"}', "0+1"]


def test_blocking_tools_stall_neither_each_other_nor_other_agents(calling):
    trials = calling(Say(calls=[("meet", {})] * 2), tools=["t.py:meet"], items=sums(20)).run().trials()
    assert [m["content"] for trial in trials for m in trial["messages"] if m["role"] == "tool"] == ["met"] * 40


@pytest.mark.parametrize(
    ("name", "arguments", "result"),
    [
        ("convrt", {}, "no tool `convrt`. Did you mean `convert`?"),
        ("convert", {"amount": "far", "colour": 1}, "Bad arguments: amount: Input should be a valid number"),
        ("convert", "{amount: 1", "not a JSON object"),
        ("convert", "[" * 100_000, "not a JSON object"),
        ("hang", {}, "timed out after 0.05 s"),
        ("fail", {}, "ValueError: no such city"),
        ("flood", {}, "characters left out"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_what_goes_wrong_in_a_call_goes_back_short_and_the_agent_goes_on(calling, name, arguments, result):
    tools = [f"t.py:{name}" for name in ("convert", "hang", "fail", "flood")]
    bench = calling(Say(calls=[(name, arguments)]), tools=tools, limits={"tool_output": 500}).run()
    assert result in bench.results()[0]
    assert len(bench.results()[0]) < 600
    assert bench.only()["outcome"] == "completed"


def test_an_agent_that_never_stops_is_scored_on_what_it_said(study, server):
    trial = (
        study(
            lambda seen: Say("1", call("note", key="a", text="b").calls),
            items=sums(1),
            tools=["note"],
            limits={"turns": 3},
        )
        .run()
        .only()
    )
    assert (trial["outcome"], trial["scores"], server.count) == ("turn_limit", {"numeric": 1}, 3)


@pytest.mark.parametrize(
    ("tools", "message"), [(["t.py:opaque"], "can't be a tool"), (["t.py:convrt"], "Did you mean `convert`")]
)
def test_a_function_that_cannot_be_a_tool_is_refused(calling, tools, message):
    with pytest.raises(InputError, match=message):
        calling(tools=tools).run()


def test_search_and_read_over_a_folder_that_is_indexed_once(calling):
    replies = (
        call("search", query='title:"when AND (was the lighthouse built?'),
        call("read_doc", id="isles/arvel.md", page=2),
    )
    bench = calling(
        *replies,
        call("read_doc", id="ferry"),
        call("read_doc", id="../items.jsonl"),
        tools=["search", "read_doc"],
        corpus="docs",
    )
    bench.write("docs/isles/arvel.md", "# Arvel\n" + "Gulls nest here. " * 1000 + "Its lighthouses were built in 1871.")
    bench.write("docs/ferry.html", "<script>x()</script><p>The <b>Petrel</b> sails daily.</p>")
    (bench.path / "docs/photo.png").write_bytes(b"\x89PNG\xff")
    found, page, by_title, outside = bench.run().results()
    assert found.startswith("id: isles/arvel.md")
    assert "1871" in found
    assert page.endswith("1871.\n[page 2 of 2]")
    assert by_title == "id: ferry.html\nThe **Petrel** sails daily."
    assert outside.startswith("No document")
    (meta,) = bench.path.glob(".fleetable/index/*/meta.json")
    built = meta.stat().st_mtime_ns
    bench.arm("again", {"system": "x"}).run()
    assert meta.stat().st_mtime_ns == built


def test_an_mcp_server_on_stdio_gets_only_its_own_secrets_and_replay_needs_no_server(calling, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-host-key")
    monkeypatch.setenv("SHOP_TOKEN", "shop-secret")
    source = {"mcp": {"command": ["python", "shop.py"], "env": {"TOKEN": "${SHOP_TOKEN}"}, "only": ["shop.price"]}}
    bench = calling(call("shop_price", item="tea", count=2), call("shop_price", count="x"), tools=[source]).run()
    assert server.requests[0].tools == ["shop_price"]
    assert bench.results()[0] == "2 tea: 6; key: None; token: [key]"
    assert bench.results()[1].startswith("Bad arguments")
    monkeypatch.delenv("SHOP_TOKEN")
    assert "1 of 1" in cli("replay", bench.path).stdout
    with pytest.raises(InputError, match=r"shop\.py: edited"):
        bench.write("shop.py", "").run()


def test_an_mcp_server_over_http(calling):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    bench = calling(call("shop_price", item="tea"), tools=[{"mcp": {"url": f"http://127.0.0.1:{port}/mcp"}}])
    with pytest.raises(Stopped, match=r"MCP server .* can't be reached"):
        bench.run()
    with subprocess.Popen(
        [sys.executable, bench.path / "shop.py", str(port)], stderr=subprocess.PIPE, text=True
    ) as shop:
        try:
            next(line for line in shop.stderr if "running on" in line)
            assert bench.run().results()[0].startswith("1 tea: 3")
        finally:
            shop.kill()


def test_an_mcp_server_that_dies_is_not_the_models_fault_and_is_started_again(calling, server):
    bench = calling(tools=[{"mcp": {"command": ["python", "shop.py"]}}], items=sums(2), limits={"concurrency": 1})
    server.script = lambda seen: (
        call("crash") if server.count == 1 else "1" if seen.turn else call("shop_price", item="tea")
    )
    assert sorted(trial["outcome"] for trial in bench.run().trials()) == ["completed", "unavailable"]


def test_spans_follow_the_genai_conventions_and_are_sent_only_on_request(calling):
    spans = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            spans.extend(request.resource_spans[0].scope_spans[0].spans)
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        env = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}"}
        bench = calling(Say(calls=[("mine", {})], prompt=70, cached=20), tools=["t.py:mine"])
        cli("run", bench.path, env=env)
        assert not spans
        cli("run", bench.arm("x", {"system": "x"}).path, "--otel", env=env)
        collector.shutdown()
    assert [span.name for span in spans] == [
        "invoke_workflow x",
        "invoke_agent main",
        "chat scripted",
        "execute_tool mine",
        "chat scripted",
    ]
    assert {span.parent_span_id for span in spans[2:]} == {spans[1].span_id}
    chat = {attribute.key: attribute.value for attribute in spans[2].attributes}
    assert chat["gen_ai.usage.input_tokens"].int_value == 70
    assert "0+1" not in json.dumps([str(span) for span in spans])
