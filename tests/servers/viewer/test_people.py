"""The work that falls to people, in a real browser."""

from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from fleetable.apps.funnel.results.summary import summarise
from fleetable.judge.sheets import read_sheet
from fleetable.study.analysis import labels
from fleetable.study.spec.design import Design
from tests.access.test_guard import records
from tests.servers.viewer.studies import POLICY, TOOLS, two_arms
from tests.support import funnels
from tests.support.server import call, in_order
from tests.support.studies import sums


def test_two_raters_label_blind_by_keyboard_and_a_third_settles_their_dispute(study, servers, look, shoot):
    bench = two_arms(study, servers).run()
    page, design = look(bench.path, "/label?scorer=judge&size=3"), Design.load(bench.path)
    sample = labels.sample(design, 3, "judge")
    for rater, keys in (("first", "pfp"), ("second", "ppp")):
        page.get_by_label("Your name").fill(rater)
        page.keyboard.press("Enter")
        for done, (key, trial) in enumerate(zip(keys, sample, strict=True)):
            expect(page.get_by_role("status")).to_have_text(f"{done} of 3 labelled")
            expect(page.locator(".answer")).to_have_text(trial["output"])
            expect(page.get_by_label("Criteria")).to_contain_text("Is the sum right?")
            assert not any(word in page.content() for word in ("careful", "control", "secret", "VERDICT", "off by"))
            if key == "f":
                page.keyboard.type("noff by one, pfft")  # `n` opens the note, in which no key labels
                page.keyboard.press("Escape")
                shoot(page, "label")
            page.keyboard.press(key)
        expect(page.locator("main")).to_contain_text("You have labelled the whole sample")
        page.keyboard.press("[")
        expect(page.locator(".decide")).to_contain_text("3 of 3")
        page.keyboard.press("u")
    expect(page.get_by_role("row")).to_have_text(["first 3 of 3", "second 3 of 3"], use_inner_text=True)
    shoot(page, "raters")
    ids = [trial["trial"].removeprefix(labels.PREFIX) for trial in sample]
    assert labels.read_labels(design, "judge") == {ids[0]: True, ids[2]: True}

    page.get_by_role("link", name="1 dispute to settle").click()
    expect(page.get_by_label("The raters' labels")).to_contain_text("off by one, pfft")
    shoot(page, "dispute")
    page.get_by_label("Settled by").fill("third")
    page.keyboard.press("Enter")
    page.keyboard.press("f")
    expect(page.locator("main")).to_contain_text("Every dispute is settled")
    expect(page.locator("main")).to_contain_text("2 raters of judge disagree on 1 of the 3")
    assert labels.read_labels(design, "judge") == {ids[0]: True, ids[1]: False, ids[2]: True}
    assert [record.get("settled_by") for record in labels.label_records(design)] == [None] * 6 + ["third"]
    disputed = read_sheet(labels.labels_path(design), [])[1]
    assert (disputed["raters"], disputed["label"]) == (["first", "second"], "fail")


def test_a_waiting_agent_is_denied_then_granted_and_the_audit_names_who(study, look, shoot):
    asks = [
        call("request_access", tool="wipe", reason="It is in the way."),
        call("request_access", tool="mail", reason="The customer asked.", arguments={"to": "x@other"}),
    ]
    settings = {"tools": ["t.py:wipe", "t.py:mail"], "policy": "p.cedar", "elevation": {"seconds": 200}}
    bench = study(in_order(*asks, call("wipe"), call("mail", to="x@other"), "1"), items=sums(1), **settings)
    page = look(bench.write("t.py", TOOLS).write("p.cedar", POLICY).path)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(bench.run)
        page.get_by_role("link", name="Requests 1").click()
        expect(page.locator(".request")).to_contain_text("It is in the way.")
        page.get_by_label("Your name").fill("on-call")
        page.keyboard.press("Escape")
        page.keyboard.type("j\n")  # This only goes to the request.
        page.get_by_role("button", name="Deny").dblclick()
        expect(page.locator(".request")).to_contain_text("x@other")
        shoot(page, "requests")
        page.get_by_label("Uses").fill("2")
        expect(page.get_by_role("button", name="Grant")).to_be_enabled()
        for key in ("Tab", "Tab", "Tab", "Enter"):  # past the name, which is remembered, and past Deny
            page.keyboard.press(key)
        run.result()
    assert [result[:6] for result in bench.results()[2:]] == ["Denied", "sent"]
    expect(page.locator(".log")).to_contain_text("used 1 of 2")
    page.get_by_label("Revoked by").fill("the lead")
    page.get_by_role("button", name="Revoke").click()
    expect(page.locator(".log .pill")).to_have_text(["revoked", "denied"])
    expect(page.locator(".log")).to_contain_text("on-callrevoked by the lead")
    for person, decided in (("on-call", ["deny", "grant", "allow"]), ("the lead", ["revoke"])):
        assert [record["decision"] for record in records(bench, authorized_by=person)] == decided


def test_candidates_are_verified_without_their_scores_and_give_a_cost_for_each(tmp_path, servers, look, shoot):
    model, stages = servers(funnels.agents).model(price=funnels.PRICE), [funnels.ODD, funnels.TRIAGE, funnels.TOP]
    funnel = funnels.Funnel(tmp_path / "primes", model, [*stages, funnels.DOSSIER], question="Which are prime?")
    page = look(funnel.path)
    expect(page.locator("main")).to_contain_text("has not finished a run")
    spent = funnel.run()["model_usd"]
    expect(page.locator(".stages td.n b")).to_have_text(["20", "10", "7", "4", "4"])
    page.get_by_label("What became of").fill("c19")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("The number 19.")
    page.get_by_label("Your name").fill("the lab")
    for done, key in enumerate("vrvi"):
        expect(page.get_by_role("status")).to_have_text(f"{done} of 4 have a verdict")
        assert not any(opinion in page.content() for opinion in ("promise", ".125", "about 1"))
        page.get_by_label("What checking it cost").fill("$12.50")
        page.keyboard.press("Enter")
        shoot(page, "verify")
        page.keyboard.press(key)
    page.get_by_role("link", name="See the accounts").click()
    expect(page.locator(".stat b").first).to_have_text(f"${(spent + 50) / 2:.2f}")
    assert [summarise(funnel.path)[key] for key in ("verified", "refuted", "inconclusive")] == [2, 1, 1]
    shoot(page, "funnel")
    page.get_by_role("link", name="c19").click()
    page.get_by_role("link", name="How it got here").click()
    expect(page.get_by_role("row", name="triage")).to_contain_text("19.125")
    shoot(page, "why")
    assert "it is even" in page.viewer.ask("/why?candidate=c4").text
