"""A person forks a trial from a step's page."""

import asyncio
import re
import time

from playwright.sync_api import expect

from tests.servers.viewer.test_server import trial_of
from tests.support.server import call
from tests.support.studies import sums

MESSAGE = "Check <b>it</b>.\nTwice."


async def careless(seen):
    await asyncio.sleep(0.05)
    if seen.turn == 0:
        return call("note", key="k", text="x")
    return "1" if seen.last == MESSAGE else "0"


def failed_trial(study):
    bench = study(careless, items=sums(1), tools=["note"], model={"price": {"input": 3, "output": 15}}).run()
    return bench, f"/trial/{trial_of(bench)}"


def test_a_steps_page_leads_to_the_cost_then_the_effect_and_each_continuation(study, server, look, shoot):
    bench, trial = failed_trial(study)
    page = look(bench.path, f"{trial}/step?agent=main&step=3")
    page.get_by_role("link", name="Fork here").click()
    expect(page.get_by_role("heading", name="Fork before turn 2 of main")).to_be_visible()
    page.get_by_label("A message for the agent").fill(MESSAGE)
    page.get_by_label("Continuations on each side").fill("5")
    page.get_by_role("button", name="Run this").click()  # The cost that it showed is another fork's.
    expect(page.get_by_text("Likely cost: 10 continuations, 10 calls")).to_be_visible()
    assert server.count == 2
    shoot(page, "fork")

    page.get_by_role("button", name="Run this").dblclick()
    expect(page.get_by_text("The change makes it better")).to_be_visible()
    assert server.count == 12
    page.get_by_text("10 continuations, 10 calls").click()
    shoot(page, "forks")
    page.get_by_role("link", name="turn 2 of main").last.click()
    expect(page.locator(".talk .turn")).to_have_text(["user " + MESSAGE, "assistant 1"])
    shoot(page, "continuation")


def test_a_form_that_is_sent_again_pays_nothing_and_a_bad_one_says_why(study, server, viewers):
    bench, trial = failed_trial(study)
    viewer = viewers(bench.path)

    def ended():
        while "pill running" in (text := viewer.ask(f"{trial}/forks").text):
            time.sleep(0.05)
        return text

    def priced(form):
        return form | {"priced": re.search(r'name="priced" value="(\w+)"', viewer.ask(f"{trial}/fork", form).text)[1]}

    form = priced({"agent": "main", "turn": "2", "n": "3"})
    for _ in range(2):
        assert [viewer.ask(f"{trial}/fork", form).status for _ in range(2)] == [303, 303]
        assert "3 continuations, 3 calls" in ended()
    assert server.count == 2 + 3
    assert "main had turns 1 to 2" in viewer.ask(f"{trial}/fork", {"agent": "main", "turn": "7"}).text
    assert viewer.ask(f"{trial}/fork?agent=main&step=2").status == 404
    assert viewer.ask(f"{trial}/continuation?id=other").status == 404
    assert "The search ends after" in viewer.ask(f"{trial}/fork").text

    bench.set(limits={"tokens": 1})
    viewer.ask(f"{trial}/fork", priced({"find": "yes"}))
    assert "The budget is spent" in ended()
