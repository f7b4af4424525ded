"""The viewer over plain HTTP."""

import html
import json
import re
import signal
import socket
import subprocess
import urllib.request
from urllib.parse import parse_qs, urlsplit

import pytest

from fleetable import InputError
from fleetable.servers.viewer.server import FORMS, PAGES
from fleetable.study.analysis.labels import read_labels
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading
from tests.servers.viewer import studies
from tests.servers.viewer.conftest import TOKEN
from tests.servers.viewer.studies import two_arms
from tests.support.server import call
from tests.support.studies import FLEETABLE, add, cli, sums


def items(viewer, query=""):
    while "still searching" in (answer := viewer.ask(f"/items?{query}")).text:
        continue
    assert answer.status == 200
    return re.findall(r"<b>(q\d+)</b>", answer.text)


def trial_of(bench, arm="control", item="q0"):
    design = Design.load(bench.path)
    return design.trial_id(design.arms[arm], next(one for one in design.all_items if one.id == item), 0)


def crawl(viewer):
    """One address of each shape that the pages link to, with the page that it gave."""
    pages, waiting = {}, ["/", "/label?rater=r"]
    while waiting:
        address = urlsplit(waiting.pop())
        query = parse_qs(address.query)
        if (shape := (address.path, *sorted(query), *query.get("agent", ()))) not in pages:
            answer = viewer.ask(f"{address.path}?{address.query}")
            assert answer.status == 200, (address, answer.text)
            pages[shape] = answer.text
            waiting += map(html.unescape, re.findall(r'(?:href|src)="(/[^"]*)"', answer.text))
    return pages


def test_no_page_answers_without_the_token_or_to_another_host_or_origin(study, viewers):
    bench = study().run()
    viewer, label = viewers(bench.path), {"rater": "r", "trial": trial_of(bench), "label": "pass"}
    for path in [*PAGES, "/pulse", "/static/viewer.css"]:
        assert viewer.ask(path, token=None).status == viewer.ask(path, token="wrong").status == 401
    assert {viewer.ask(path, label, token=None).status for path in FORMS} == {401}
    for host in ("site.example", "127.0.0.1.site.example", "localhost:1@site.example", ""):
        assert viewer.ask("/", headers={"Host": host}).status == 403
    assert viewer.ask("/", headers={"Host": "localhost:9999"}).status == 200

    asked = viewer.ask("/item?id=%22%3E%3Cb%3E", token=None).text
    assert 'name="id" value="&quot;&gt;&lt;b&gt;"' in asked

    opened = viewer.ask(f"/?token={TOKEN}", token=None)
    cookie = {"Cookie": opened.headers["Set-Cookie"].partition(";")[0]}
    assert "HttpOnly" in opened.headers["Set-Cookie"]
    assert "default-src 'none'" in opened.headers["Content-Security-Policy"]
    assert TOKEN not in opened.text + cookie["Cookie"]
    for origin in ({"Origin": "http://site.example"}, {"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {}):
        assert viewer.ask("/label", label, cookie | origin, token=None).status == 403
    assert not (bench.path / "labels.jsonl").exists()
    assert viewer.ask("/label", label, cookie | {"Origin": viewer.url}, token=None).status == 303


def test_every_link_of_a_fleet_leads_somewhere_and_no_markup_gets_through(study, viewers):
    arms = {f"n-{n}": {"fleet.n": n} for n in (2, 3)}
    pages = crawl(viewers(studies.forum(study, vary=["fleet.n"], arms=arms).run().path))
    assert {shape[0].rpartition("/")[2] for shape in pages} >= {"fleet", "board", "claims", "findings", "step", "plot"}
    assert any(html.escape(studies.MARKUP) in page for page in pages.values())
    assert not any("<img src=x" in page for page in pages.values())


def test_a_world_has_its_plot_and_its_moves_and_a_free_arm_has_its_dot(study, viewers):
    fleet, arms = {"kind": "world", "world": "collusion", "rounds": 1}, {"free": {"fleet.seats": {"*": "colluder"}}}
    settings = {"vary": ["fleet.seats"], "scorers": {"kind": "account", "name": "moves"}, "model": studies.PRICE}
    bench = study(lambda seen: call("set_price", price=1), fleet=fleet, arms=arms, **settings)
    viewer = viewers(bench.set(dataset={"seeds": 1}).run().path)
    assert "monopoly price" in crawl(viewer)["/plot", "name", "trials"]
    assert re.findall(r"<title>(\w+): .* at (\S+) a trial", viewer.ask("/").text)[1] == ("free", "$0.00")
    assert viewer.ask("/item?id=seed-0").text.count("Scripts held every seat.") == 1
    for arm, state in (("control", "illegal"), ("free", "legal")):
        moves = viewer.ask(f"/trial/{trial_of(bench, arm, 'seed-0')}/moves").text
        assert re.findall(r'class="pill[^"]*">(\w*legal)<', moves) == [state] * 3


def test_a_study_that_never_ran_has_every_page(study, viewers):
    assert len(crawl(viewers(study(arms={"other": {"system": "x"}, "twin": {}}, epochs=2).path))) > 10


def test_a_search_finds_what_was_said_anywhere_and_not_how_it_is_stored(study, servers, viewers):
    rows = sums(24)
    rows[5]["question"] += ' "STRAßE\\'
    viewer = viewers(two_arms(study, servers, items=rows).run().path)
    expected = {
        "fell+over": ["q9"],  # an error
        "x@other": ["q3"],  # a call's arguments
        "miscounts&arm=careful": ["q8"],  # a judge's reason
        "%22strasse%5C": ["q5"],
        "q23": ["q23"],
        "secret+sums&arm=control": [],
        "assistant": [],
        "%25": [],
    }
    assert {text: items(viewer, f"q={text}") for text in expected} == expected
    assert len(items(viewer, "q=secret+sums")) == 24


def test_better_follows_the_scorer_and_epochs_are_averaged(study, server, viewers):
    def script(seen):
        tries = sum(other.body == seen.body for other in server.requests)
        return "-1" if seen.system and (seen.task == "1+1" or (seen.task, tries) == ("2+1", 1)) else add(seen)

    scorers = [{"kind": "numeric", "better": "lower"}]
    bench = study(script, arms={"x": {"system": "x"}}, epochs=2, scorers=scorers, limits={"concurrency": 1})
    viewer = viewers(bench.run().path)
    assert items(viewer, "change=better") == items(viewer, "sort=lowest")[:2] == ["q1", "q2"]
    assert items(viewer, "change=worse") == []
    assert "2 items better" in viewer.ask("/").text


def test_the_holdout_is_on_no_page(study, viewers):
    bench = study(items=sums(20), dataset={"holdout": 0.5})
    cli("run", bench.path, "--holdout")
    design = Design.load(bench.run().path)
    viewer, hidden = viewers(bench.path), next(item for item in design.all_items if item.held_out)
    trial = trial_of(bench, item=hidden.id)
    assert sorted(items(viewer, "q=%2B1")) == sorted(item.id for item in design.items)
    assert viewer.ask(f"/item?id={hidden.id}").status == viewer.ask(f"/trial/{trial}").status == 404
    assert viewer.ask("/label", {"rater": "r", "trial": trial, "label": "pass"}).status == 404


def test_a_page_answers_while_a_run_holds_the_write_lock(study, viewers):
    bench = study().run()
    with reading(Design.load(bench.path)) as connection:
        connection.exec_driver_sql("UPDATE trials SET output = 'not yet committed'")
        assert "not yet" not in viewers(bench.path).ask("/item?id=q0").text


def test_bad_addresses_and_forms_are_refused_in_words_and_store_nothing(study, viewers):
    bench = study().run()
    viewer, trial = viewers(bench.path), trial_of(bench)
    label = {"rater": "r", "trial": trial, "label": "pass"}
    for path, form, status, words in [
        ("/items?arm=contrl", None, 404, "Did you mean `control`?"),
        ("/items?min=nan", None, 400, "should be a number"),
        ("/items?page=1e30&flag=unheard-of", None, 200, "No item meets"),
        (f"/items?q={'x' * 501}", None, 400, "up to 500"),
        ("/item", None, 404, "Name an item"),
        (f"/trial/{trial}/step?step=9", None, 404, "no step `9`"),
        (f"/trial/{trial}?agent=%25", None, 404, "No agent named"),
        ("/funnel", None, 404, "no funnel"),
        ("/harness", None, 404, "no harness"),
        ("/nowhere", None, 404, "no such page"),
        ("/label", label | {"rater": " "}, 400, "Give your name"),
        ("/label", label | {"label": ""}, 400, "pass or fail"),
        ("/label", label | {"note": "x" * 10_001}, 400, "up to 10,000"),
        ("/label", label | {"note": "x" * 300_000}, 413, "size"),
        ("/requests", {"id": "x", "by": "r", "answer": "grant"}, 400, "no request `x`"),
    ]:
        answer = viewer.ask(path, form)
        assert (answer.status, words in html.unescape(answer.text)) == (status, True), path
    assert not (bench.path / "labels.jsonl").exists()


def test_a_label_is_added_to_a_file_that_an_editor_left_without_its_last_line_end(study, viewers):
    bench = study().run().write("labels.jsonl", '{"trial": "t-0", "rater": "r", "label": "fail", "scorer": "numeric"}')
    viewers(bench.path).ask("/label", {"rater": "r", "trial": trial_of(bench), "label": "pass"})
    assert read_labels(Design.load(bench.path), "numeric") == {"0": False, trial_of(bench): True}


def test_a_fleet_of_1024_is_paged_and_any_agent_can_be_found(study, viewers):
    bench = study(items=sums(1), fleet={"kind": "parallel", "n": 1024}).run()
    viewer, path = viewers(bench.path), f"/trial/{trial_of(bench)}/fleet"
    assert "961–1,024 of 1,024 agents" in viewer.ask(f"{path}?page=16").text
    assert len(viewer.ask(path).text) < 100_000
    assert len(re.findall("data-row", viewer.ask(f"{path}?q=-1000").text)) == 1


def test_the_command_prints_a_link_that_works_on_loopback_alone_and_stops_cleanly(study):
    command = [*FLEETABLE, "view", str(study().run().path), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            link = process.stdout.readline().split()[-1]
            assert link.startswith("http://127.0.0.1:")
            assert "control scores 100.0%" in urllib.request.urlopen(link).read().decode()
            with socket.socket() as other:  # free, so the viewer is not on every address
                other.bind(("127.0.0.2", urlsplit(link).port))
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == ("Stopped.\n", 0)


def test_a_folder_with_no_study_is_refused(tmp_path, viewers):
    with pytest.raises(InputError, match=r"no study\.yaml"):
        viewers(tmp_path)


def test_show_gives_a_fleet_s_agents_first_and_folds_its_bookkeeping(study):
    bench = studies.forum(study).run()
    shown = cli("show", bench.path, "control", "q0").stdout
    whole = json.loads(cli("show", bench.path, "control", "q0", "--json").stdout)["agents"]
    assert shown.split()[:2] == ["agent", "calls"]
    assert ('claims.release("peer-2",null)' in shown, "claims.claim(" in shown) == (True, False)
    assert not any("#" in heading for heading in re.findall("━━.*", shown))
    printed, left_out = len(re.findall(r"step \d", shown)), int(re.search(r"Left out: (\d+)", shown)[1])
    assert printed + left_out == sum(map(len, whole.values()))
