"""All that rests on the viewer's script and style sheet, in a stock Firefox.

Selenium drives it, since Playwright needs commands that Firefox ESR lacks.
"""

import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.common.exceptions import JavascriptException, StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from tests.access.test_guard import records
from tests.servers.viewer.conftest import PATIENCE_MS, TOKEN
from tests.servers.viewer.test_server import trial_of
from tests.servers.viewer.test_writes import ask_for_a_right, stored
from tests.support.studies import need

GECKODRIVER = Path(__file__).parents[3] / ".tools/geckodriver/bin/geckodriver"
QUIET = ("network.captive-portal-service.enabled", "network.connectivity-service.enabled", "toolkit.telemetry.enabled")


class Firefox(webdriver.Firefox):
    def until(self, condition):
        leaving = (JavascriptException, StaleElementReferenceException)  # These come while a page gives way to another.
        return WebDriverWait(self, PATIENCE_MS / 1000, 0.1, leaving).until(lambda _: condition())

    def one(self, selector):
        return self.until(lambda: self.find_element(By.CSS_SELECTOR, selector))

    def shows(self, selector, words):
        self.until(
            lambda: words in self.one(selector).text and self.execute_script("return document.readyState") == "complete"
        )

    def press(self, *keys):
        webdriver.ActionChains(self).send_keys(*keys).perform()


@pytest.fixture(scope="module")
def firefox():
    need("firefox-esr")
    need(GECKODRIVER)
    options = webdriver.FirefoxOptions()
    options.binary_location = str(Path(shutil.which("firefox-esr")).resolve())
    options.add_argument("-headless")
    for name in QUIET:
        options.set_preference(name, False)
    with Firefox(options, webdriver.FirefoxService(str(GECKODRIVER))) as driver:
        yield driver


def test_a_page_follows_a_run_a_search_opens_its_step_and_back_restores_the_menu(study, viewers, firefox):
    arms = {name: {"system": name} for name in ("careful", "rash")}
    bench = study(lambda seen: f"{seen.system or 'control'} says Zürich", arms=arms).run("careful")
    firefox.get(f"{viewers(bench.path).url}/items?token={TOKEN}")
    firefox.press("/", "RASH SAYS")
    bench.run()
    firefox.shows(".items", "rash says")
    firefox.press(" zü", Keys.ENTER)
    firefox.shows(".hits", "rash · main · step 1 · reply")
    firefox.press("jj", Keys.ENTER)
    firefox.shows("h1", "Step 1")
    assert firefox.execute_script("return CSS.highlights.get('found').size") == 1

    firefox.get(firefox.current_url.partition("/trial")[0] + "/item?id=q0")
    Select(firefox.one("[name=b]")).select_by_value("rash")
    firefox.shows(".side:last-child .answer", "rash says")
    firefox.back()
    firefox.shows(".side:last-child .answer", "careful says")
    firefox.until(lambda: firefox.one("[name=b]").get_property("value") == "careful")

    light = firefox.one("body").value_of_css_property("background-color")
    firefox.press("t")
    assert firefox.one("body").value_of_css_property("background-color") != light


def test_labels_and_grants_are_given_by_keyboard_and_a_double_click_answers_once(study, viewers, firefox):
    bench = study().run()
    firefox.get(f"{viewers(bench.path).url}/label?token={TOKEN}")
    firefox.press("/", "ann", Keys.ENTER)
    firefox.shows(".decide", "1 of 4")
    firefox.press("n", "So.", Keys.ESCAPE, "]")
    firefox.shows(".decide", "2 of 4")
    firefox.press("[")
    firefox.shows(".decide", "1 of 4")
    firefox.press("f")
    firefox.shows(".decide", "2 of 4")
    firefox.back()
    firefox.shows(".decide", "Now labelled fail")
    assert [(record["rater"], record["note"]) for record in stored(bench)] == [("ann", "So.")]

    firefox.press("5")
    firefox.shows("main", "No agent is waiting")
    for id in ("first", "second"):
        ask_for_a_right(bench, id, trial_of(bench))
    firefox.one("#request-second")
    webdriver.ActionChains(firefox).double_click(firefox.one("#request-first .primary:enabled")).perform()
    firefox.shows("[role=status]", "granted by ann")
    firefox.one("#request-second .primary:enabled")
    firefox.press("j", Keys.ENTER, *[Keys.TAB] * 6, Keys.ENTER)  # past the link to its trial, and four fields
    firefox.shows("[role=status]", "denied by ann")
    assert [record["decision"] for record in records(bench)] == ["grant", "deny"]
