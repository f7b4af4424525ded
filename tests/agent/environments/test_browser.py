"""The browser, on a real Chromium and two sites on loopback, of which the study allows one."""

import json
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fleetable import InputError, Stopped, Study
from fleetable.agent.environments.chromium import origin_of
from tests.support.commands import command
from tests.support.server import call
from tests.support.shop import refusing_once
from tests.support.studies import need, run_study

FORM = """
    <form action="/sent" onsubmit="return confirm('Send it?')">
      <input aria-label="Name" name="name">
      <select aria-label="Size" name="size"><option>S</option><option>L</option></select>
      <button>Send</button>
    </form>
    <a href="/sent" target="_blank">Help</a>
    <script>document.write(`<p>Visit ${localStorage.visits = Number(localStorage.visits ?? 0) + 1}</p>`)</script>
"""
EMBEDS = """
    <img src="OTHER/image"><iframe src="OTHER/frame"></iframe><script src="OTHER/script"></script>
    <a href="/redirect">Away</a>
    <script>
      fetch("OTHER/fetch", {mode: "no-cors"});
      new WebSocket("OTHER/socket".replace("http", "ws"));
      new Worker("/worker.js");
    </script>
"""
WIDGETS = """
    <title>Widgets</title><body style="margin: 0" onkeydown="say(event.key)">
    <button style="display: block; width: 99px; height: 40px" onclick="say('clicked')" onmouseover="say('hovered')">Go</button>
    <button draggable="true">Box</button><button ondragover="return false" ondrop="say('dropped')">Bin</button>
    <p id="said"></p><script>const say = word => said.textContent = word; say(document.cookie)</script>
"""
WAYS_OUT = {"/image", "/frame", "/script", "/fetch", "/socket", "/worker", "/redirected"}


class Site(ThreadingHTTPServer):
    def __init__(self, pages):
        super().__init__(("127.0.0.1", 0), Page)
        self.pages, self.asked = pages, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        page = self.server.pages.get(self.path, "<p>Thanks.</p>")
        self.send_response(503 if self.path == "/busy" else 302 if page.startswith("http") else 200)
        if page.startswith("http"):
            self.send_header("Location", page)
        self.send_header("Content-Type", "text/javascript" if self.path.endswith(".js") else "text/html")
        self.end_headers()
        self.wfile.write(page.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def sites():
    need("chromium")
    other = Site({})
    pages = {"/": FORM, "/embeds": EMBEDS, "/redirect": "OTHER/redirected", "/worker.js": "fetch('OTHER/worker')"}
    pages |= {"/widgets": WIDGETS, "/long": "<p>A line.</p>" * 30 + "<p>The end.</p>"}
    own = Site({path: page.replace("OTHER", other.url) for path, page in pages.items()})
    yield own, other
    for site in (own, other):
        site.shutdown()
        site.server_close()


def ref(seen, element):
    """The ref of an element, in the latest view that has it."""
    return re.findall(rf"{element}[^\n]*\[ref=(\w+)\]", "\n".join(text for _, text in seen.turns))[-1]


def acting(*actions):
    return lambda seen: actions[seen.turn](seen) if seen.turn < len(actions) else "Done."


def browsing(study, script, items, **options):
    rows = [{"id": name, "question": name, "answer": 1} for name in items]
    bench = study(script, items=rows, environment={"kind": "browser", **options}, scorers=["s.py:url"])
    return bench.write("s.py", "import fleetable\ndef url(trial): return fleetable.Score(1, trial.state['url'])")


def results(trial):
    return [message["content"] for message in trial["messages"] if message["role"] == "tool"]


def test_an_agent_fills_in_a_form_in_a_context_of_its_own_and_a_site_that_is_down_loses_the_trial(study, sites):
    own, _ = sites
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        fill_in = acting(
            lambda seen: call("observe"),
            lambda seen: call("click", ref="e1 >> css=button"),
            lambda seen: call("fill", ref=ref(seen, "textbox"), text="Ada"),
            lambda seen: call("select", ref=ref(seen, "combobox"), options=["L"]),
            lambda seen: call("click_text", text="Help"),
            lambda seen: call("switch_tab", number=1),
            lambda seen: call("click", ref=ref(seen, "button")),
            lambda seen: call("screenshot"),
        )
        scripts = {
            "down": acting(lambda seen: call("goto", url=down)),
            "form": fill_in,
            "look": acting(lambda seen: call("observe")),
        }
        options = {"url": own.url, "origins": [own.url, down], "width": 320, "height": 200}
        lost, form, look = browsing(study, lambda seen: scripts[seen.task](seen), scripts, **options).run().trials()

    assert list(form["reasons"].values()) == [f"{own.url}/sent?name=Ada&size=L"]
    first, refused, _, _, new_tab, _, sent, screenshot = results(form)
    assert refused.startswith("No element has this ref")
    assert new_tab.startswith("Tab 2 of 2")
    assert sent.startswith("A dialog was accepted: Send it?")
    assert "data:image/png;base64," in str(screenshot)
    assert "Visit 1" in first
    assert "Visit 1" in results(look)[0]
    assert lost["outcome"] == "unavailable"
    assert f"{down} can't be reached" in lost["error"]


def test_an_agent_starts_signed_in_and_uses_the_pointer_the_keys_and_the_history(study, server, sites):
    own, _ = sites
    script = acting(
        lambda seen: call("observe"),
        lambda seen: call("hover", ref=ref(seen, 'button "Go"')),
        lambda seen: call("click_at", x=20, y=20),
        lambda seen: call("press", key="Home"),
        lambda seen: call("drag", ref=ref(seen, 'button "Box"'), onto=ref(seen, 'button "Bin"')),
        lambda seen: call("goto", url=f"{own.url}/long"),
        lambda seen: call("observe", part=2),
        lambda seen: call("back"),
    )
    options = {"origins": [own.url], "storage_state": "{{ id }}.json", "characters": 1000, "width": 200, "height": 100}
    bench = browsing(study, script, ["ada"], url=f"{own.url}/widgets", screenshots=True, **options)
    bench.write("ada.json", json.dumps({"cookies": [{"name": "user", "value": "ada", "url": own.url}]})).run()

    views = server.requests[-1].texts("tool")
    expected = ["user=ada", "hovered", "clicked", "Home", "dropped", "[page 1 of 2]", "The end.", "/widgets"]
    assert [word for word, view in zip(expected, views, strict=True) if word not in view] == []
    assert json.dumps(server.requests[-1].body).count("data:image/png") == len(views)


def test_a_site_that_turns_busy_between_two_actions_loses_the_trial(study, sites):
    own, _ = sites
    bench = browsing(study, acting(lambda seen: call("observe")), ["a"], kind="late.py:Late", origins=[own.url])
    late = """
        import fleetable

        class Late(fleetable.Browser):
            async def start(self, item):
                await super().start(item)
                await self.page.goto(self.origins[0] + "/busy")
    """
    trial = bench.write("late.py", late).run().only()
    assert (trial["outcome"], trial["error"]) == ("unavailable", f"{own.url} answered with status 503")


def test_the_browser_reaches_another_origin_only_if_the_study_allows_it(study, sites):
    own, other = sites

    def wait_for_all(seen):
        return call("observe") if WAYS_OUT - {"/redirected"} - set(other.asked) else call("click_text", text="Away")

    def script(seen):
        if seen.task == "allowed":
            return "Done." if "/redirected" in other.asked else wait_for_all(seen)
        return acting(
            lambda seen: call("goto", url=f"{other.url}/typed"),
            lambda seen: call("goto", url=(bench.path / "items.jsonl").as_uri()),
            lambda seen: call("scroll", direction="down"),
            lambda seen: call("click_text", text="Away"),
        )(seen)

    bench = browsing(study, script, ["refused"], url=f"{own.url}/embeds", origins=[own.url])
    typed, file, _, redirected = results(bench.run().only())
    assert typed == file == f"The browser reaches only: {own.url}."
    assert "not among the origins that the study allows" in redirected
    assert "/worker.js" in own.asked
    assert other.asked == []

    browsing(study, script, ["allowed"], url=f"{own.url}/embeds", origins=[own.url, other.url]).run()
    assert set(other.asked) >= WAYS_OUT


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"origins": ["127.0.0.1"]}, "should be an origin"),
        ({"origins": ["http://*"]}, "should be an origin"),
        ({"origins": ["http://127.0.0.1/shop"]}, "should be an origin"),
        ({"url": "http://127.0.0.1:1"}, "is not within `origins`"),
        ({"origin": []}, "Did you mean `origins`"),
    ],
)
def test_origins_that_are_wrong_are_refused(study, options, message):
    need("chromium")
    with pytest.raises(InputError, match=message):
        browsing(study, lambda seen: "Done.", ["a"], **options).run()


def test_an_origin_is_its_scheme_host_and_port():
    assert origin_of("HTTPS://Example.test/a?b") == "https://example.test:443"
    assert origin_of("http://shop.test:80@other.test/") == "http://other.test:80"
    assert origin_of("http://[::1]:8080") == "http://[::1]:8080"
    assert origin_of("http://a.test,b.test") is None


@pytest.fixture
def miniwob(tmp_path, server):
    """The template, with one task."""
    need("chromium")
    command("init", tmp_path, "--template", "miniwob", "--model", "openai/m", "--base-url", f"{server.url}/v1")
    (tmp_path / "items.jsonl").write_text('{"id": "a", "task": "enter-text", "seed": 1}')
    return tmp_path


def test_miniwob_is_restored_after_a_stop_and_its_page_ends_the_episode(miniwob, server):
    def solve(seen):
        if seen.turn == 0:
            return call("fill", ref=ref(seen, "textbox"), text=seen.task.split('"')[1])
        return call("click", ref=ref(seen, "button"))

    server.script = refusing_once(solve, lambda seen: seen.turn == 1)
    (miniwob / "arms/harness.yaml").unlink()
    with pytest.raises(Stopped):
        run_study(miniwob)
    run_study(miniwob)
    (trial,) = Study(miniwob).trials()
    assert (trial["outcome"], trial["scores"], server.count) == ("completed", {"solved": 1}, 3)


def test_miniwobs_harness_acts_on_what_the_model_chooses(miniwob, server):
    need("bwrap")

    def choose(seen):
        if seen.tools:
            return "I give up."
        element = "textbox" if "Done so far: nothing" in seen.task else "button"
        return json.dumps({"ref": ref(seen, element), "text": seen.task.split('"')[1]})

    server.script = choose
    run_study(miniwob)
    solved = {trial["arm"]: trial["scores"]["solved"] for trial in Study(miniwob).trials()}
    assert solved == {"control": 0, "harness": 1}
