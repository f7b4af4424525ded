"""A model's Markdown as Slack's mrkdwn, and other apps' blocks as text."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from slack_sdk.models.attachments import Attachment, AttachmentField, BlockAttachment
from slack_sdk.models.blocks import (
    ActionsBlock,
    ButtonElement,
    ContextBlock,
    HeaderBlock,
    MarkdownTextObject,
    RichTextBlock,
    RichTextElementParts,
    RichTextSectionElement,
    SectionBlock,
)

from fleetable.servers.slack import blocks
from fleetable.servers.slack.thread import Thread


def shown(text):
    """The SDK refuses a section that Slack would."""
    return [SectionBlock(text=block["text"]).to_dict()["text"]["text"] for block in blocks.sections(text)]


def test_headings_and_links_are_reworded_and_code_is_left_as_it_is():
    text = "## Fixes\nSee [the docs](http://a/b), **now**.\n```python\n# a [x](http://a) **b** < c\n```\nDone."
    (section,) = shown(text)
    assert section == "*Fixes*\nSee the docs (<http://a/b>), *now*.\n```\n# a [x](http://a) **b** &lt; c\n```\nDone."


@given(st.lists(st.tuples(st.booleans(), st.sampled_from([1, 40, 700, 3500]), st.integers(1, 60)), max_size=6))
def test_in_every_section_code_is_inside_a_fence_and_prose_is_outside(stretches):
    text = "".join(
        "```sh\n" + ("C" * width + "\n") * lines + "```\n" if is_code else ("P" * width + "\n") * lines
        for is_code, width, lines in stretches
    )
    sections = shown(text)
    assert len(sections) < 45
    for section in sections:
        parts = section.split("```")
        assert len(parts) % 2 == 1
        assert "C" not in "".join(parts[::2])
        assert "P" not in "".join(parts[1::2])
    if len(text) <= blocks.MAX_TEXT:
        assert [sum(section.count(letter) for section in sections) for letter in "CP"] == list(map(text.count, "CP"))


LINK = RichTextElementParts.Link(url="http://a/7", text="the trace")
ALERT = [
    HeaderBlock(text="Checkout is down"),
    SectionBlock(text="500s &gt; 5%", fields=["*Host*\nweb-1"]),
    ContextBlock(elements=[MarkdownTextObject(text="since 10:00")]),
    RichTextBlock(elements=[RichTextSectionElement(elements=[RichTextElementParts.Text(text="See "), LINK])]),
    ActionsBlock(elements=[ButtonElement(text="Silence", action_id="silence")]),
]
WORDS = "Checkout is down\n500s > 5%\n*Host*\nweb-1\nsince 10:00\nSee the trace (http://a/7)"
FIELDS = Attachment(title="Down", text="", fallback="An alert", fields=[AttachmentField(title="Host", value="web-1")])


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ({"blocks": [block.to_dict() for block in ALERT]}, WORDS),
        ({"attachments": [BlockAttachment(blocks=ALERT).to_dict()]}, WORDS),
        ({"attachments": [FIELDS.to_dict()]}, "Down\nHost: web-1"),
    ],
)
def test_an_alert_with_no_text_is_read_from_its_blocks_or_attachments(message, text):
    thread = Thread(None, "UBOT", None, SimpleNamespace(id="C1-1.0", since=0))
    assert thread.read({"ts": "1.0", "bot_id": "B2", "text": ""} | message).text == text
