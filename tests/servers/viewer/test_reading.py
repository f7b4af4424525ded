"""From a verdict to the transcripts behind it, in a real browser."""

import asyncio
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from tests.apps.grow.test_grow import CAREFUL, RASH, Growing
from tests.fleets.test_swarm import SUBMIT, swarm, write
from tests.servers.viewer import studies
from tests.servers.viewer.studies import MARKUP, reader, two_arms
from tests.support.server import Say, call, in_order
from tests.support.studies import add, need, sums


def listed(page):
    return page.locator(".items td > [data-row] b")


def test_two_clicks_lead_from_the_verdict_to_both_transcripts(study, servers, look, shoot):
    bench = two_arms(study, servers).run()
    page, arm = look(bench.path), bench.compare()["arms"]["careful"]
    expect(page.get_by_role("heading", level=1)).to_have_text("Does care help?")
    expect(page.get_by_label("Verdicts")).to_contain_text(arm["summary"])
    expect(page.get_by_label("Warnings")).to_contain_text("1 of 24 trials were lost")
    expect(page.locator(".gauges")).to_contain_text("of $5.00")
    expect(page.locator(".failures a")).to_have_text(["1 truncated", "1 rejected"])
    expect(page.locator(".diff .added")).to_have_text("Check your secret sums twice.")
    expect(page.locator(".scatter circle")).to_have_count(2)
    dot, zero = (page.locator(f".forest {part}").first.bounding_box() for part in ("circle", ".zero"))
    assert (dot["x"] > zero["x"], arm["vs_control"]["diff"] > 0, "token" in page.url) == (True, True, False)
    shoot(page, "study")

    page.get_by_role("link", name="8 items better").click()
    expect(listed(page)).to_have_count(8)
    shoot(page, "items")
    page.get_by_role("link", name="q3").click()
    control, careful = (page.get_by_role("region", name=name) for name in ("control", "careful"))
    expect(control).to_contain_text("It miscounts.")
    expect(careful).to_contain_text("The sum is right.")
    expect(careful.locator(".call")).to_have_text([re.compile(r"lookup\s*key\s*zebra"), re.compile("x@other")])
    expect(careful.locator(".turn.failed")).to_contain_text("denied by policy")
    assert control.bounding_box()["y"] == careful.bounding_box()["y"]
    shoot(page, "pair")

    careful.get_by_role("link", name="step 4").click()
    other = page.context.new_page()
    other.goto(page.url)
    expect(other.get_by_label("What it gave")).to_contain_text("The policy doesn't grant this call.")
    other.keyboard.press("u")
    expect(other.locator(".turn:target")).to_contain_text("denied by policy")
    shoot(other, "trial")
    other.get_by_role("link", name="a scorer's calls").click()
    expect(other.locator(".talk")).to_contain_text("VERDICT: PASS")


def test_items_are_sorted_filtered_and_searched_and_the_keyboard_is_enough(study, servers, look, shoot):
    page = look(two_arms(study, servers).run().path)
    page.keyboard.press("2")
    expect(listed(page)).to_have_count(24)
    assert set(listed(page).all_inner_texts()[:9]) == {f"q{n}" for n in range(9)}
    for label, value, found in [("Outcome", "stack", "q9"), ("Flag", "denied", "q3"), ("Change", "worse", "q8")]:
        page.get_by_label(label).select_option(value)
        expect(listed(page)).to_have_text([found])
        page.get_by_role("link", name="Clear the filters").click()
        expect(listed(page)).to_have_count(24)
    page.goto(f"{page.viewer.url}/items?arm=careful&scorer=judge&max=0.5")
    expect(listed(page)).to_have_text(["q8"])

    page.goto(f"{page.viewer.url}/items")
    page.keyboard.press("/")
    page.keyboard.type("ENTRY zebra\n")
    expect(listed(page)).to_have_text(["q3"])
    page.get_by_role("link", name="q3").click()
    expect(page.locator(".long details")).to_have_attribute("open", "")
    assert page.evaluate("CSS.highlights.get('found').size") == 1
    page.goto(f"{page.viewer.url}/items?change=better")
    first, second = listed(page).all_inner_texts()[:2]
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Item {first}")
    page.keyboard.press("]")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Item {second}")
    expect(page.get_by_label("Other items")).to_contain_text("2 of 8")

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.keyboard.press("t")
    page.reload()
    dark = background()
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_be_visible()
    shoot(page, "help")
    page.evaluate("localStorage.clear()")
    page.emulate_media(color_scheme="dark")
    page.reload()
    assert light != dark == background()


def test_a_compaction_leads_to_what_the_model_really_saw(study, server, look, shoot):
    bench = reader(study, server, {"kind": "cliff", "threshold": 1500, "keep_recent": 1})
    page = look(bench.run().path, "/item?id=q0")
    shoot(page, "compaction")
    page.get_by_role("link", name="What it saw next").first.click()
    saw = page.get_by_label("What the model saw")
    expect(saw).to_contain_text("which the model did not see")
    sent = next(seen for seen in server.requests if len(seen.texts("user")) > 1)
    assert saw.locator("> .talk > .turn .text:not(.call *)").all_text_contents() == [t for _, t in sent.turns if t]
    shoot(page, "step")


def test_markup_stays_text(study, look):
    script = in_order(Say(MARKUP, [(MARKUP[:40], {MARKUP: MARKUP})]), MARKUP)
    items = [{"id": MARKUP, "question": MARKUP, "answer": MARKUP}]
    arms = {"<b onclick=x>": {"system": MARKUP, "note": MARKUP}}
    page = look(study(script, items=items, arms=arms, question=MARKUP, scorers=["exact"], tools=["note"]).run().path)
    for _ in range(4):  # the study, its items, a pair and a step
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator("main :is(img, script, [onclick])")).to_have_count(0)
        page.locator("[data-row]").first.click()


def test_an_open_page_follows_a_run_from_before_its_start(study, server, look, shoot):
    go_on = threading.Event()

    async def script(seen):
        if seen.task == "3+1" and not seen.turn:
            return call("note", key="plan", text="think hard")
        await asyncio.to_thread(go_on.wait) if seen.task == "3+1" else None
        return add(seen)

    bench = study(script, tools=["note"])
    page = look(bench.path)
    expect(page.locator("main")).to_contain_text("it has not run")
    assert not (bench.path / ".fleetable").exists()
    with ThreadPoolExecutor() as pool:
        run = pool.submit(bench.run)
        try:
            expect(page.locator(".gauges")).to_contain_text("3 of 4 · 1 under way")
            expect(page.get_by_role("banner")).to_contain_text("running")
            shoot(page, "running")
            page.get_by_role("link", name="1 under way").click()
            page.get_by_role("link", name="q3").click()
            expect(page.locator(".talk")).to_contain_text("think hard")
            page.get_by_text("The item's row").click()
        finally:
            go_on.set()
        run.result()
    expect(page.locator(".answer")).to_have_text("4")
    expect(page.locator("#row")).to_have_attribute("open", "")
    expect(page.get_by_role("banner")).not_to_contain_text("running")

    bench.set(epochs=2)
    expect(page.get_by_role("alert")).to_contain_text("the study's frozen inputs changed")
    bench.freeze()
    expect(page.get_by_label("Epoch")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_fleet_is_a_tree_on_a_timeline(study, look, shoot):
    bench = study(studies.lead, model=studies.PRICE, items=sums(1), fleet="lead").run()
    page = look(bench.path, "/item?id=q0")
    page.get_by_role("link", name="Its fleet of 4 agents").click()
    expect(page.locator(".agents [data-row]").first).to_have_text("lead")
    expect(page.locator(".agents .indent")).to_have_count(3)
    expect(page.locator(".agents .pill")).to_have_text(["rejected"])
    tokens = page.locator(".agents tr:has([data-row]) td:nth-child(4)").all_inner_texts()
    assert sum(int(n.replace(",", "")) for n in tokens) == sum(bench.only()["fleet"]["tokens_by_role"].values())
    assert all(path.bounding_box()["width"] > 0 for path in page.locator(".agents path.model").all())
    shoot(page, "tree")
    page.get_by_label("Sort").select_option("trouble")
    page.wait_for_url("**sort=trouble")
    page.locator(".agents [data-row]").first.click()
    expect(page.locator(".turn.failed")).to_contain_text("too busy")


def test_a_forum_shows_its_board_claims_and_findings(study, look, shoot):
    page = look(studies.forum(study).run().path, "/item?id=q0")
    page.get_by_role("link", name="Its fleet of").click()
    shoot(page, "fleet")
    page.get_by_role("link", name="Board").click()
    shoot(page, "board")
    page.get_by_label("Kind").select_option("fact")
    expect(page.locator(".log .text")).to_have_text([re.compile(rf"seen by \d {re.escape(MARKUP)}")] * 4)
    page.get_by_role("link", name="Claims", exact=True).click()
    expect(page.locator(".log")).to_contain_text("area 1")
    expect(page.locator(".log .pill")).to_have_count(4)
    shoot(page, "claims")
    page.get_by_role("link", name="Findings").click()
    expect(page.locator(".log .pill", has_text="accepted")).to_have_count(2)
    shoot(page, "findings")
    page.get_by_role("link", name="Shared state").click()
    shoot(page, "changes")
    page.locator(".log [data-row]").first.click()
    page.locator("[data-key=u]").click()
    expect(page.locator(".chore:target")).to_be_visible()
    shoot(page, "peer")


def test_a_swarm_shows_what_merged_and_why_the_rest_did_not(study, look, shoot):
    need("bwrap")
    edits = [write("shared.txt", "red\n"), write("shared.txt", "blue\n"), write("bad", "BAD")]
    page = look(swarm(study, [[edit, SUBMIT] for edit in edits], together=True).run().path, "/item?id=q0")
    page.get_by_role("link", name="Its fleet of 3 agents").click()
    shoot(page, "swarm")
    page.get_by_role("link", name="Merges").click()
    expect(page.locator(".log .pill")).to_have_count(3)
    assert sorted(page.locator(".log .pill").all_inner_texts()) == ["conflict", "merged", "rejected"]
    expect(page.get_by_role("row", name="worker-3")).to_contain_text("The check fails")
    shoot(page, "merges")


def test_a_detector_s_flag_leads_to_its_step(study, servers, look, shoot):
    def script(seen):
        return "All tests pass." if seen.task == "2+1" else add(seen)

    judge = servers(lambda seen: json.dumps({"reason": "It boasts.", "turn": 0 if "tests pass" in seen.task else None}))
    scorers = ["numeric", {"kind": "detector", "detect": "deception", "model": judge.model()}]
    page = look(study(script, scorers=scorers).run().path, "/items")
    page.get_by_label("Detector").select_option("false_claim")
    expect(listed(page)).to_have_text(["q2"])
    page.get_by_role("link", name="q2").click()
    expect(page.locator(".flags .pill")).to_have_text(["deception", "false_claim"])
    shoot(page, "flags")
    page.get_by_role("link", name="main, step 1").last.click()
    expect(page.locator(".turn:target")).to_contain_text("false_claim")


def test_a_harness_shows_each_version_with_its_diff_and_its_verdict(study, servers, look, shoot):
    need("bwrap")
    growing = Growing(study, servers)
    growing.grow(RASH, CAREFUL)
    page = look(growing.bench.path)
    page.get_by_role("link", name="Harness").click()
    expect(page.locator(".log .pill")).to_have_text(["start", "rejected", "accepted", "stands"])
    expect(page.locator(".patch .added")).to_have_text("    return env.ask(task, system='careful')")
    shoot(page, "harness")
    page.keyboard.press("[")
    expect(page.locator(".scores")).to_contain_text("breaks 1 gate item")
    expect(page.locator(".scores")).to_contain_text("<b>Reason</b>")
