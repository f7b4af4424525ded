"""What only a browser can show: Back, live pages, drafts, and small screens."""

import re

from playwright.sync_api import expect

from fleetable.report import plots
from fleetable.report.comparison import comparison_of
from fleetable.report.study import write_report
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.spec.design import Design
from tests.servers.viewer.conftest import DESKTOP, PHONE
from tests.servers.viewer.test_server import trial_of
from tests.servers.viewer.test_writes import ask_for_a_right, stored
from tests.support.server import call
from tests.support.studies import add, sums

SWEPT = [
    f"model.temperature={t}+model.max_tokens=4096+limits.tool_output={n}" for t in (0.2, 0.7) for n in (1000, 2000)
]


def overflow(page):
    return page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth")


def test_after_back_each_menu_names_what_is_shown_and_next_keeps_the_arms(study, look):
    arms = {name: {"system": name} for name in ("careful", "rash")}
    page = look(study(lambda seen: f"{seen.system or 'control'} says 0", arms=arms).run().path, "/items?sort=order")
    page.get_by_label("Change").select_option("worse")
    expect(page.get_by_role("status")).to_have_text("0 items")
    page.evaluate("history.back()")
    expect(page.get_by_role("status")).to_have_text("4 items")
    expect(page.get_by_label("Change")).to_have_value("")

    page.locator("[data-row]").first.click()
    menu, answer = page.get_by_label("The arm on the right"), page.locator(".answer").last
    expect(answer).to_have_text("careful says 0")
    menu.select_option("rash")
    expect(answer).to_have_text("rash says 0")
    page.keyboard.press("]")
    expect(page.get_by_label("Other items")).to_contain_text("2 of 4")
    expect(answer).to_have_text("rash says 0")
    page.evaluate("history.go(-2)")
    expect(answer).to_have_text("careful says 0")
    expect(menu).to_have_value("careful")


def test_a_live_page_follows_around_typing_or_says_why_it_does_not(study, look, viewers):
    bench = study(arms={"x": {"system": "x"}, "y": {"system": "y"}}).run("control")
    page = look(bench.path, "/items")
    search, state = page.get_by_label("Search"), page.locator("[data-when]:visible")
    search.fill("half a wor")
    bench.run("x")
    expect(page.locator(".cell .excerpt")).to_have_count(8)
    page.keyboard.type("d")
    expect(search).to_have_value("half a word")
    page.get_by_role("status").select_text()
    bench.run("y")
    expect(state).to_have_text("Paused while text is selected")
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator(".cell .excerpt")).to_have_count(12)
    expect(state).to_have_count(0)

    page.viewer.close()
    expect(state).to_have_text("The viewer has stopped")
    viewers(bench.path, port=int(page.viewer.host.partition(":")[2]), token="new")
    page.get_by_role("link", name="The viewer was restarted").click()
    for token, words in (("old", "That token is wrong"), ("new", "4 items")):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("body")).to_contain_text(words)


def test_requests_come_and_go_under_an_answer_that_is_being_typed(study, look):
    bench = study().run()
    ask_for_a_right(bench, "first", trial_of(bench))
    page = look(bench.path, "/requests")
    first = page.get_by_label("Request first")
    first.get_by_label("Uses").fill("7")
    page.evaluate("""() => new MutationObserver(() => (window.wasGuarded ||= !!document.querySelector("#request-first button:disabled")))
        .observe(document.body, { subtree: true, childList: true })""")
    expect(first.get_by_role("button", name="Grant")).to_be_enabled()
    ask_for_a_right(bench, "second", trial_of(bench), seconds=5)
    expect(page.locator(".request")).to_have_count(2)
    expect(page.locator(".log .pill")).to_have_text(["timed out"])
    expect(first.get_by_label("Uses")).to_have_value("7")
    expect(first.get_by_label("Uses")).to_be_focused()
    assert page.evaluate("wasGuarded")


def test_a_rater_sees_all_of_a_long_answer_with_the_buttons_in_view_and_loses_no_note(study, servers, look, shoot):
    rubric = {f"criterion {n}": "Is it so, and not otherwise? " * 30 for n in range(4)}
    scorers = [{"kind": "judge", "rubric": rubric, "model": servers(lambda seen: "VERDICT: PASS").model()}]
    bench = study(lambda seen: "word " * 3200 + "the middle " + "word " * 3200, items=sums(3), scorers=scorers).run()
    page = look(bench.path, "/label?rater=a")
    for size in (PHONE, DESKTOP):
        page.set_viewport_size(size)
        expect(page.get_by_role("button", name="Fail")).to_be_in_viewport(ratio=1)
    expect(page.locator(".answer")).to_contain_text("the middle")
    shoot(page, "long")
    first, place = page.url, page.locator(".decide h2")
    page.get_by_label("Note").fill("Half a thought")
    page.keyboard.press("Escape")
    page.keyboard.press("]")
    expect(place).to_contain_text("2 of 3")
    expect(page.get_by_label("Note")).to_have_value("")
    page.keyboard.press("[")
    expect(page.get_by_label("Note")).to_have_value("Half a thought")
    page.get_by_role("button", name="Fail").dblclick()
    expect(page.get_by_role("status")).to_have_text("1 of 3 labelled")
    assert [record["note"] for record in stored(bench)] == ["Half a thought"]
    page.goto(first)
    expect(page.locator(".decide")).to_contain_text("Now labelled fail")


def test_a_sweep_s_long_names_stay_apart_and_fit_a_phone_in_the_report_too(study, look, shoot):
    def script(seen):
        return call("note", key="k", text="Zürich") if not seen.turn else "0" if "2" in seen.system else add(seen)

    arms = {name: {"system": str(n)} for n, name in enumerate(SWEPT)}
    bench = study(script, arms=arms, tools=["note"], model={"price": {"input": 3, "output": 15}}, question="Which?")
    page = look(bench.run().path)
    labels = page.locator(".scatter a .value").all_text_contents()
    assert (len(set(labels)), max(map(len, labels)) <= 28) == (5, True)
    for name, path in (
        ("swept", "/"),
        ("swept-items", "/items?q=z%C3%BCrich"),
        ("swept-pair", "/item?id=q1&q=z%C3%BCrich"),
    ):
        page.goto(page.viewer.url + path)
        for size in (PHONE, DESKTOP):
            page.set_viewport_size(size)
            assert overflow(page) == 0, (path, size)
            assert page.locator("th").evaluate_all("cells => cells.every(cell => cell.scrollWidth <= cell.clientWidth)")
        shoot(page, name)
    options = page.get_by_label("The arm on the right").locator("option").all_text_contents()
    assert len({re.sub(", scores.*", "", option) for option in options}) == 5

    evidence = Evidence(Design.load(bench.path))
    comparison, report = comparison_of(evidence), page.context.new_page()
    assert len({text.get_text() for text in plots.cost(comparison).legends[0].texts}) == 5
    report.set_viewport_size(PHONE)
    report.goto(write_report(evidence, comparison).as_uri())
    plot = report.locator("img.effect")
    assert (overflow(report), plot.bounding_box()["width"] / 7 / 72 * 9 > 10) == (0, True)  # 9 points in 7 inches
    report.emulate_media(color_scheme="dark")
    expect(plot).to_have_css("filter", re.compile("invert"))
    shoot(report, "report")
