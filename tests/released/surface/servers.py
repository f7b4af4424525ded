"""The routes of the viewer, the gateway and the funnel's server, and the tools of the MCP server."""

import asyncio
import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import contextmanager

import httpx2
from mcp import Client
from mcp.client.stdio import StdioServerParameters

from tests.released.cases import MODEL_FLAGS, printed_values
from tests.released.surface import FLEETABLE, entry, key_paths

TOKEN = "only-for-tests"

PAGES = {
    "forum": "/ /items /item?id=q0 /label /disputes /requests /pulse /trial/{trial} /trial/{trial}/step?step=1"
    " /trial/{trial}/fleet /trial/{trial}/board /trial/{trial}/claims /trial/{trial}/findings /trial/{trial}/moves"
    " /trial/{trial}/merges /trial/{trial}/changes",
    "grow": "/harness",
    "funnel": "/ /funnel /why?candidate=c7 /verify",
}
FORMS = {"forum": ("/label", "/disputes", "/requests"), "grow": (), "funnel": ("/verify",)}
"""An empty form is refused as bad input, which shows that its route is there."""

SAID = [{"role": "user", "content": "Hello."}]
GATEWAY = {
    "/v1/chat/completions": {"model": "any", "messages": SAID},
    "/v1/messages": {"model": "any", "messages": SAID, "max_tokens": 9},
    "/v1/messages/count_tokens": {"model": "any", "messages": SAID},
    "/v1/responses": {"model": "any", "input": SAID},
}
MCP_CALLS = {
    "read_study": {},
    "add_arm": {"name": "new", "changes": {"system": "Be new."}},
    "estimate_arm": {"arm": "new"},
    "run_arm": {"arm": "new"},
    "compare": {},
    "list_trials": {},
    "read_transcript": {"arm": "new", "item": "q0"},
}


@contextmanager
def _serving(line):
    """Gives a client, and the first line that the server printed, or all of its JSON."""
    arguments, variables = [*FLEETABLE, *shlex.split(line), "--port", "0"], os.environ | {"FLEETABLE_TOKEN": TOKEN}
    with subprocess.Popen(arguments, env=variables, stdout=subprocess.PIPE, text=True) as process:
        try:
            printed = process.stdout.readline()
            while printed.startswith("{") and not printed.endswith("}\n"):
                printed += process.stdout.readline() or "}\n"
            url = re.search(r"http://127\.0\.0\.1:\d+", printed)[0]
            headers = {"Authorization": f"Bearer {TOKEN}"}
            with httpx2.Client(base_url=url, headers=headers, trust_env=False, timeout=120) as client:
                yield client, printed
        finally:
            process.kill()


def _answer(reply):
    assert reply.status_code not in (404, 405), f"{reply.request.method} {reply.request.url} is not served."
    kind = reply.headers.get("Content-Type", "").partition(";")[0]
    keys = key_paths(reply.json()) if kind == "application/json" else ()
    return entry([f"status {reply.status_code} as {kind}", *keys])


def viewer(place):
    found = {}
    for case, pages in PAGES.items():
        place.open_finished(case)
        with _serving(f"view {case} --json") as (client, printed):
            found["view --json"] = entry(key_paths(json.loads(printed)))
            trial = printed_values(place.run(f"export {case}"))[0]["trial"] if "{trial}" in pages else ""
            for page in pages.split():
                found[f"view {case}: GET {page}"] = _answer(client.get(page.format(trial=trial)))
            for form in FORMS[case]:
                found[f"view {case}: POST {form}"] = _answer(client.post(form))
    return found


def gateway(place):
    place.server.script = lambda seen: "Hello."
    with _serving(f"serve {MODEL_FLAGS}") as (client, _):
        found = {f"serve: POST {route}": _answer(client.post(route, json=body)) for route, body in GATEWAY.items()}
        return found | {"serve: GET /v1/models": _answer(client.get("/v1/models"))}


def funnel_server(place):
    place.open_finished("funnel")
    verdict = {"candidate": "c7", "verdict": "verified", "usd": 1, "note": "It holds."}
    with _serving("funnel serve funnel") as (client, _):
        return {
            "funnel serve: POST /verdicts": _answer(client.post("/verdicts", json=verdict)),
            "funnel serve: GET /shortlist": _answer(client.get("/shortlist")),
        }


def mcp_server(place):
    async def describe():
        command = StdioServerParameters(
            command=sys.executable, args=[*FLEETABLE[1:], "mcp", "lead"], env=dict(os.environ)
        )
        async with Client(command) as client:
            schemas = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
            found = {}
            for name, arguments in MCP_CALLS.items():
                result = await client.call_tool(name, arguments)
                assert not result.is_error, result.content[0].text
                offers = [*_parameters(schemas[name]), *key_paths(result.structured_content, "result")]
                found[f"mcp: {name}"] = entry(offers, schemas[name].get("required", ()))
            return found

    place.open_finished("lead")
    return asyncio.run(describe())


def _parameters(schema):
    for name, described in schema.get("properties", {}).items():
        yield name
        if "default" in described:
            yield f"{name} with the default {json.dumps(described['default'])}"
