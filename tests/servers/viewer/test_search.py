"""A search finds steps, and each hit opens where it was found."""

import json
import re

from hypothesis import given
from hypothesis import strategies as st

from fleetable.servers.viewer.search import index
from fleetable.servers.viewer.snippets import folded, snippet
from tests.servers.viewer import studies
from tests.servers.viewer.conftest import Answer
from tests.servers.viewer.test_server import items
from tests.support.server import Say, call, error
from tests.support.studies import add, sums


def hits(viewer, query):
    items(viewer, query)
    found = re.findall(r"<li><a data-row href=.*?</li>", viewer.ask(f"/items?{query}").text, re.DOTALL)
    return [Answer(0, {}, text) for text in found]


def test_a_hit_names_its_arm_epoch_agent_and_step_and_opens_there(study, server, viewers):
    def script(seen):
        if "delegate" in seen.tools:
            return "1" if seen.turn else call("delegate", objective="look")
        looked = sum("delegate" not in other.tools and other.system == seen.system for other in server.requests)
        return "Done." if seen.turn else call("read", rare="careful" in seen.system and looked > 2)

    tool = 'def read(rare: bool) -> str: return "hay " * 9000 + "the Needle " * rare + "hay " * 9000'
    settings = {
        "fleet": "lead",
        "epochs": 2,
        "tools": ["t.py:read"],
        "limits": {"concurrency": 1, "tool_output": 90_000},
    }
    bench = study(script, items=sums(1), arms={"x": {"system": "Be careful."}}, **settings).write("t.py", tool)
    viewer = viewers(bench.run().path)
    (hit,) = hits(viewer, "q=needle")
    assert re.fullmatch(r"x · epoch 1 · lead/worker-1 · step 2 · tool result ….* the Needle hay .*…", hit.words)
    assert "the Needle" in viewer.ask(hit.link("Needle")).words
    assert 'max="1" value="1"' in viewer.ask(viewer.ask("/items?q=needle").link("q0")).text
    assert hits(viewer, "q=needle&arm=control") == []
    assert len(hits(viewer, "q=hay")) == 3
    assert viewer.ask(viewer.ask("/items?q=hay").link("All 4 hits")).text.count("<mark>") == 4


def test_arguments_are_searched_as_they_read_and_not_as_they_are_escaped(study, viewers):
    arguments = json.dumps({"key": 'Zürich, die "Altstadt"', "more": {"list": ["a\\b\0c"]}})
    bench = study(
        lambda seen: "1" if seen.turn else Say(calls=[("lookup", arguments)]), items=sums(1), tools=["t.py:lookup"]
    )
    viewer = viewers(bench.write("t.py", studies.TOOLS).run().path)
    for text in ("Z%C3%9CRICH", "zu%CC%88rich", "%22Altstadt%22", "a%5Cb%00c", "%C3%BC"):
        assert hits(viewer, f"q={text}")[0].words.startswith("control · main · step 1 · tool call"), text
    assert items(viewer, "q=u00fc") == items(viewer, "q=%22+OR+*") == []


def test_the_index_reads_only_what_changed_and_forgets_what_a_retry_replaced(study, server, viewers, monkeypatch):
    read, original = [], index.read_passages
    monkeypatch.setattr(index, "read_passages", lambda journal, ids: read.extend(ids) or original(journal, ids))
    bench = study(lambda seen: error(400, "it fell over") if seen.task == "2+1" else add(seen)).run()
    assert not (bench.path / ".fleetable" / index.FILE).exists()  # A run writes none of it.
    assert (items(viewers(bench.path), "q=fell+over"), len(read)) == (["q2"], 4)
    server.script = lambda seen: "At last, 3"
    viewer = viewers(bench.run(retry=True).path)
    assert (items(viewer, "q=fell+over"), items(viewer, "q=at+last"), len(read)) == ([], ["q2"], 5)
    (bench.path / ".fleetable" / index.FILE).unlink()
    assert items(viewer, "q=last,+3") == ["q2"]


@given(*[st.text("aAßSİü \0", min_size=size, max_size=200) for size in (0, 1, 0)])
def test_a_snippet_marks_what_was_searched_for(before, wanted, after):
    found = snippet(before + wanted + after, wanted).found
    assert folded(wanted) in folded(found)
    assert len(found) <= len(folded(wanted))
