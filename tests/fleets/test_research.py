"""Research reports, their citations, and the web tools, on the tests' own servers."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetable import Stopped
from fleetable.agent.tools import web
from fleetable.agent.tools.fetch_guard import may_fetch
from fleetable.fleets import citations
from tests.support.server import Say, call, error, in_order
from tests.support.studies import cli, sums

DRAFT = 'The Petrel carries salt. It was "built of solid gold in a day".\n\nSee https://made-up.example/x [3].'


def researcher(seen):
    if "delegate" in seen.tools:
        return in_order(call("delegate", objective="cargo"), DRAFT)(seen)
    if seen.tools:
        return in_order(call("search", query="Petrel"), "Salt.")(seen)
    return json.dumps({"1": [1, 99], "77": [1]})


def test_research_cites_only_what_was_read_and_the_same_command_pays_nothing_twice(tmp_path, server, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (corpus := tmp_path / "docs").mkdir()
    (corpus / "ferry.html").write_text("<p>The Petrel is old. The Petrel mainly carries salt &lt;img&gt;.</p>")
    (corpus / "unread.md").write_text("Another ferry carries salt.")
    server.script = researcher
    command = ["research", "What is carried?", "--corpus", ".", "--model", "openai/m", "--base-url", f"{server.url}/v1"]
    stopped = cli(*command, "--tokens", "1", cwd=corpus, status=3)
    assert "Raise --tokens," in stopped.stderr
    unpriced = cli(*command, "--usd", "1", cwd=corpus, status=2).stderr
    assert "Error: --usd can't be enforced: openai/m has no known price. Set --price, as in 3,15 USD" in unpriced
    done = cli(*command, cwd=corpus)
    assert "worker-1" in done.stderr
    body, sources = done.stdout.split("\n\n## Sources")
    assert body == DRAFT.replace("salt.", "salt.[^s1]")
    assert "[^s1]: ferry.html: “The Petrel mainly carries salt \\<img\\>.”" in sources
    assert "unread" not in sources
    assert [word in sources.partition("## Not verified")[2] for word in ("solid gold", "made-up", "3")] == [True] * 3
    assert json.loads(cli(*command, "--json", cwd=corpus).stdout)["report"] == done.stdout.strip()
    assert server.count == 5
    assert sorted(path.name for path in corpus.iterdir()) == ["ferry.html", "unread.md"]


@pytest.mark.parametrize(("status", "outcome"), [(400, "completed"), (503, "retries_exhausted")])
def test_a_server_that_fails_the_citer_never_leaves_a_scored_report_with_no_citation(study, status, outcome):
    def script(seen):
        return error(status) if "response_format" in seen.body else researcher(seen)

    settings = {"tools": ["search"], "corpus": "docs", "fleet": {"kind": "lead", "cite": True}}
    trial = study(script, items=sums(1), **settings).write("docs/a.md", "The Petrel carries salt.").run().only()
    assert (trial["outcome"], "salt.[^s1]" in trial["output"]) == (outcome, outcome == "completed")


@pytest.mark.parametrize(("reply", "is_read"), [('Here:\n```\n{"1": [1]}\n```\nDone.', True), ("The first.", False)])
def test_the_citer_may_wrap_its_json_and_the_report_says_if_it_gave_none(study, reply, is_read):
    settings = {"tools": ["search"], "corpus": "docs", "fleet": {"kind": "lead", "cite": True}}
    bench = study(lambda seen: researcher(seen) if seen.tools else reply, items=sums(1), **settings)
    report = bench.write("docs/a.md", "The Petrel carries salt.").run().only()["output"]
    assert ("salt.[^s1]" in report, "no readable answer for 1 of" in report) == (is_read, not is_read)


def test_table_rows_and_telling_headings_are_cited_and_a_search_hit_was_not_read(study, server):
    report = "# Findings\n\n## The Petrel carries mainly salt\n\n| Ship | Cargo |\n|---|:-:|\n| Petrel | salt |\n| Zed | tin |"

    def script(seen):
        if seen.tools:
            return in_order(call("search", query="carries"), call("read_doc", id="Tern"), report)(seen)
        return json.dumps({"1": [1], "2": [1]})

    bench = study(
        script, items=sums(1), tools=["search", "read_doc"], corpus="c.jsonl", fleet={"kind": "lead", "cite": True}
    )
    cargoes = {"Petrel": "salt", "Gull": "wool", "Tern": "coal"}
    lines = [json.dumps({"title": ship, "text": f"The {ship} carries {cargo}."}) for ship, cargo in cargoes.items()]
    output = bench.write("c.jsonl", "\n".join(lines)).run().only()["output"]
    assert "Claim 2: Ship: Petrel; Cargo: salt" in server.requests[-1].task
    assert "mainly salt[^s1]\n\n| Ship | Cargo |\n|---|:-:|\n| Petrel | salt[^s1] |\n| Zed | tin |" in output
    assert "2 of 3 sentences, table rows and headings have a citation." in output
    assert "Read, but not cited: Tern." in output


@given(st.text(alphabet='ab A.!?"\n#`。|-:', max_size=60))
def test_citing_changes_no_other_text(report):
    chosen = {end: [citations.Passage("s", "t")] for end, _, _ in citations.statements(report)}
    written = citations._written(report, chosen, len(chosen), [], []).partition("\n\n## Sources")[0]
    assert written.replace("[^s1]", "") == report.rstrip()


def test_the_research_rubric_scores_five_criteria_in_one_call_that_sees_the_tool_calls(study, servers):
    judge = servers(lambda seen: "Mostly sound.\nVERDICT: PPFPP")
    scorers = [{"kind": "judge", "rubric": "research", "model": judge.model()}]
    script = in_order(call("note", key="plan", text="x"), "report")
    assert study(script, items=sums(1), tools=["note"], scorers=scorers).run().only()["scores"]["judge"] == 0.8
    (seen,) = judge.requests
    assert "5. tool efficiency" in seen.task
    assert 'note {"key": "plan"' in seen.task


@pytest.fixture
def sites():
    servers = []

    def start(answer, host="127.0.0.1"):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                site.asked.append(self)
                status, headers, body = answer(self)
                self.send_response(status)
                for pair in headers.items():
                    self.send_header(*pair)
                self.end_headers()
                self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

            def log_message(self, *_):
                return

        servers.append(site := ThreadingHTTPServer((host, 0), Handler))
        site.asked, site.url = [], f"http://{host}:{site.server_port}"
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        return site

    yield start
    for site in servers:
        site.shutdown()
        site.server_close()


def use(study, settings, *calls):
    return study(in_order(Say(calls=list(calls)), "1"), items=sums(1), tools=[{"web": settings}]).run()


def test_pages_come_only_from_allowed_private_addresses_also_after_a_redirect(study, sites):
    other = sites(lambda asked: (200, {}, b"secret"), "127.0.0.2")
    pages = {
        "/page": (
            200,
            {"Content-Type": "text/html; charset=latin-1"},
            "<h1>Café</h1><script>x()</script>".encode("latin-1"),
        ),
        "/away": (302, {"Location": other.url}, b""),
        "/big": (200, {"Content-Type": "text/plain"}, b"x" * (web.MAX_BYTES + 1)),
        "/image": (200, {"Content-Type": "image/png"}, b"x"),
    }
    site = sites(lambda asked: pages[asked.path])
    calls = [("fetch", {"url": site.url + path}) for path in pages] + [("fetch", {"url": "file:///etc/hostname"})]
    page, away, big, image, file = use(study, {"allow": ["127.0.0.1"]}, *calls).results()
    assert page == f"id: {site.url}/page\n# Café"
    assert ("private" in away, "limit" in big, "not text" in image, "no http" in file) == (True,) * 4
    site.asked.clear()
    by_name = ("fetch", {"url": f"http://localhost:{site.server_port}/page"})
    assert all("private address" in text for text in use(study, {}, calls[0], by_name).results())
    assert not site.asked + other.asked


@pytest.mark.parametrize(
    "host",
    [
        "10.0.0.1",
        "100.64.0.1",
        "169.254.1.1",
        "0.0.0.0",
        "::1",
        "fe80::1%lo",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
        "2002:a00:1::",
        "224.0.0.1",
    ],
)
def test_an_address_that_is_not_public_is_classed_so(host):
    assert (may_fetch(host, []), may_fetch("93.184.216.34", [])) == (False, True)


def test_both_providers_are_asked_in_their_own_format(study, sites, monkeypatch):
    monkeypatch.setenv("BRAVE_API_KEY", "a-long-secret-key")
    hit = {"url": "https://a.example", "title": "T"}
    replies = iter(
        [(429, {}, {}), (200, {}, {"web": {"results": [hit | {"description": "<strong>a</strong> &amp;\n\nb"}]}})]
    )
    brave, searx = (
        sites(lambda asked: next(replies)),
        sites(lambda asked: (200, {}, {"results": [hit | {"content": "a & b"}]})),
    )
    for kind, site in (("brave", brave), ("searxng", searx)):
        bench = use(study, {"search": kind, "url": site.url}, ("web_search", {"query": "x&y=1"}))
        assert bench.results() == ["id: https://a.example\nT. a & b"]
        assert not any(b"a-long-secret" in file.read_bytes() for file in bench.path.rglob("*") if file.is_file())
    assert brave.asked[0].headers["X-Subscription-Token"] == "a-long-secret-key"
    assert parse_qs(urlsplit(searx.asked[0].path).query) == {"q": ["x&y=1"], "format": ["json"]}


def test_a_provider_that_fails_is_not_the_models_fault(study, sites):
    down = sites(lambda asked: (200, {}, {"results": [], "unresponsive_engines": [["one", "timeout"]]}))
    assert use(study, {"search": "searxng", "url": down.url}, ("web_search", {"query": "x"})).only()["blame"] == "stack"
    with pytest.raises(Stopped, match=re.escape("search.formats")):
        use(
            study, {"search": "searxng", "url": sites(lambda asked: (403, {}, b"")).url}, ("web_search", {"query": "x"})
        )
