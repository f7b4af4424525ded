"""Images on the viewer's pages."""

from playwright.sync_api import expect

from fleetable import Image
from tests.support.images import data_url, picture
from tests.support.server import call
from tests.support.studies import sums

TOOLS = '''
    import PIL.Image

    def look(turn: int):
        """Take a screenshot."""
        return [f"Page {turn}.", PIL.Image.new("RGB", (1200, 500), (60 * turn, 120, 200))]
'''
RED = picture("red", (300, 200))


def widths(page):
    for image in page.locator("a.image img").all():
        image.scroll_into_view_if_needed()
        expect(image).not_to_have_js_property("naturalWidth", 0)
    return page.locator("a.image img").evaluate_all("images => images.map(image => image.naturalWidth)")


def test_the_tasks_and_the_tools_images_are_shown_and_a_step_shows_which_were_dropped(study, look, shoot):
    bench = study(
        lambda seen: call("look", turn=seen.turn) if seen.turn < 2 else "1",
        items=[sums(1)[0] | {"photo": data_url(RED)}],
        dataset={"images": "photo"},
        tools=["t.py:look"],
        context={"kind": "cliff", "threshold": 1500, "keep_recent": 1},
    ).write("t.py", TOOLS)
    assert widths(look(bench.path, "/item?id=q0")) == [300]  # It comes from the data set, since nothing has run.
    page = look(bench.run().path, "/item?id=q0")
    assert widths(page) == [300, 300, 1200, 1200]
    shoot(page, "images")
    expect(page.locator(".compaction")).to_contain_text("no longer saw the images in messages 2 to 3")
    page.get_by_text("What it saw next").click()
    expect(page.get_by_text("Page 0.[an earlier image, dropped to save space]")).to_be_visible()
    assert widths(page) == [300, 1200]
    assert page.viewer.ask(f"/image/{Image.of(RED).digest}", token=None).status == 401
    assert page.viewer.ask("/image/none").status == 404
