"""Images on the wire of each protocol, and what a budget reserves for them."""

import pytest

from fleetable import Image, InputError, Stopped
from fleetable.models.settings import ModelSettings
from fleetable.models.vision import most_tokens
from tests.support.images import data_url, images_sent, noise, picture
from tests.support.server import Say, in_order
from tests.support.studies import replays, sql

TOOLS = '''
    import fleetable, PIL.Image

    def look(colour: str):
        """Take a picture."""
        return ["Before.", fleetable.Image.of(PIL.Image.new("RGB", (64, 48), colour)), "After."]
'''
LOOK_TWICE = Say(calls=[("look", {"colour": "red"}), ("look", {"colour": "blue"})])
MODELS = {
    "chat": ("chat", {}),
    "responses": ("responses", {"name": "openai-responses/gpt-6.1-sol"}),
    "messages": ("messages", {"name": "anthropic/claude-sonnet-5-5"}),
    "gemini": ("gemini", {"name": "gemini/gemini-3.8-flash"}),
    "older gemini": ("gemini", {"name": "gemini/gemini-2.5-flash"}),
}


def item(data):
    return [{"id": "a", "question": "What is it?", "answer": 1, "photo": data_url(data)}]


@pytest.mark.parametrize("name", MODELS)
def test_the_items_and_the_tools_images_reach_the_model_and_each_is_stored_once(study, server, name):
    protocol, model = MODELS[name]
    settings = {"items": item(picture("red")), "dataset": {"images": "photo"}, "tools": ["t.py:look"], "epochs": 2}
    bench = study(in_order(LOOK_TWICE, "1"), protocol=protocol, model=model, **settings).write("t.py", TOOLS).run()
    expected = [picture("red"), picture("red"), picture("blue")]
    assert [images_sent(seen.body) for seen in server.requests if seen.turn] == [expected] * 2
    assert [images_sent(trial["messages"]) for trial in bench.trials()] == [expected] * 2
    assert sql(bench.path, "SELECT count(*) FROM images") == [(2,)]
    assert sql(bench.path, "SELECT count(*) FROM steps WHERE CAST(result AS TEXT) LIKE '%iVBOR%'") == [(0,)]
    assert replays(bench)


def test_chat_completions_get_a_turns_results_first_and_then_their_images(study, server):
    study(in_order(LOOK_TWICE, "1"), items=item(picture("red")), tools=["t.py:look"]).write("t.py", TOOLS).run()
    *_, first, second, images = server.requests[-1].body["messages"]
    marker = Image.of(picture("blue")).marker
    assert (first["role"], second["content"], images["role"]) == ("tool", f"Before.{marker}After.", "user")
    assert marker in images["content"][2]["text"]


def test_results_that_are_written_as_text_keep_their_images(study, server):
    script = in_order('<tool_call>{"name": "look", "arguments": {"colour": "blue"}}</tool_call>', "1")
    study(script, items=item(b""), model={"tool_mode": "text"}, tools=["t.py:look"]).write("t.py", TOOLS).run()
    before, image, after = server.requests[-1].body["messages"][-1]["content"]
    assert (before["text"], after["text"]) == ("<tool_response>\nBefore.", "After.\n</tool_response>")
    assert images_sent(image) == [picture("blue")]


@pytest.mark.parametrize(
    ("name", "size", "counted"),
    [
        ("anthropic/claude-sonnet-5-5", (960, 540), 700),
        ("bedrock/us.anthropic.claude-sonnet-5-5", (4000, 4000), 4784),
        ("openai/gpt-4o", (1024, 1024), 765),
        ("openai/gpt-4o", (2048, 4096), 1105),
        ("openai/gpt-4o-mini", (1024, 1024), 25_501),
        ("openai/gpt-5.4-nano", (1024, 1024), 2520),
        ("openai/gpt-6.1-sol", (1024, 1024), 1024),
        ("gemini/gemini-3.8-flash", (64, 64), 2240),
        ("openrouter/qwen/qwen2.5-vl-72b-instruct", (8000, 8000), 16_384),
    ],
)
def test_the_reservation_covers_what_the_vendor_counts_and_not_much_more(name, size, counted):
    assert counted <= most_tokens(Image("", "image/png", *size, 1), ModelSettings(name=name)) <= 1.6 * counted


def test_a_cap_counts_an_image_by_its_pixels_and_not_by_its_bytes(study, server):
    def capped(data):
        model = {"name": "anthropic/claude-sonnet-5-5", "max_tokens": 100}
        settings = {"items": item(data), "dataset": {"images": "photo"}, "limits": {"tokens": 3000}}
        return study(lambda seen: Say("1", prompt=200), protocol="messages", model=model, **settings)

    assert capped(noise((300, 300))).run().only()["outcome"] == "completed"  # It has 270,000 bytes.
    with pytest.raises(Stopped):
        capped(picture("white", (2000, 2000), "WEBP")).run()
    assert server.count == 1


def test_a_model_that_reads_only_text_is_refused_before_any_call_and_at_a_tools_first_image(study, server):
    blind = {"name": "openai/gpt-oss-20b"}
    server.strict = False
    with pytest.raises(InputError, match=r"items.jsonl:1: openai/gpt-oss-20b can't be shown an image"):
        study(model=blind, items=item(picture("red")), dataset={"images": "photo"}).run()
    assert server.count == 0
    with pytest.raises(InputError, match="can't be shown an image"):
        study(in_order(LOOK_TWICE), model=blind, items=item(b""), tools=["t.py:look"]).write("t.py", TOOLS).run()
    assert server.count == 1
