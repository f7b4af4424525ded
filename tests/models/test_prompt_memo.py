"""A memo saves CPU, and never changes a byte of a request."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fleetable.core.messages import Message, ToolCall, ToolSpec
from fleetable.models.calls import Request
from fleetable.models.prompt_memo import LONG, PromptMemo
from fleetable.models.protocols import chat, codec
from fleetable.models.settings import ModelSettings
from tests.support.server import call
from tests.support.studies import add, sums

MODELS = [
    ModelSettings(name="openai-chat/m"),
    ModelSettings(name="openai-chat/m", base_url="https://api.mistral.ai/v1"),
    ModelSettings(name="openai-chat/deepseek-chat"),
    ModelSettings(name="openrouter/anthropic/m"),
    ModelSettings(name="openai-responses/m"),
    ModelSettings(name="anthropic/m"),
    ModelSettings(name="gemini/m"),
]
TOOLS = [ToolSpec("echo", "Echo.", {"type": "object", "properties": {}})]

texts = st.sampled_from(["", "a", 'é "\0"'])
calls = st.builds(ToolCall, st.just("c"), st.just("echo"), st.sampled_from(['{"a": 1}', '{"a": true}', "{"]))
messages = st.one_of(
    st.builds(Message, st.sampled_from(["system", "user"]), texts),
    st.builds(Message, st.just("assistant"), texts, texts, st.lists(calls, max_size=2).map(tuple)),
    st.builds(Message, st.just("tool"), texts, call_id=st.just("c")),
)
dropped = st.one_of(st.just(slice(0, 0)), st.builds(slice, st.integers(0, 6), st.integers(0, 9)))
edits = st.tuples(dropped, st.lists(messages, max_size=1), st.lists(messages, max_size=3))


def assert_sent_alike(request, model, memo):
    encode = codec(model.protocol).encode
    assert memo.payload(encode(replace(request, memo=memo), model)) == msgspec.json.encode(encode(request, model))


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.base_url or model.name)
@given(st.lists(edits, max_size=8))
def test_a_conversation_that_grows_and_is_cut_is_sent_as_if_each_request_were_the_first(model, edits):
    history, memo = [], PromptMemo()
    for cut, bridge, new in edits:
        if history[cut]:
            history[cut] = bridge
        history += new
        assert_sent_alike(Request(history, TOOLS, continues=True), model, memo)


def test_arguments_that_only_python_takes_for_equal_are_not_mixed_up():
    memo = PromptMemo()
    for arguments in ('{"a": 1}', '{"a": true}'):
        history = [Message("assistant", tool_calls=(ToolCall("c", "echo", arguments),)), Message("tool", call_id="c")]
        assert_sent_alike(Request(history), ModelSettings(name="anthropic/m"), memo)


def test_an_agent_encodes_each_message_of_a_long_conversation_once(study, monkeypatch):
    encoded, encode, at_each_request = [], chat.encode_message, []
    monkeypatch.setattr(chat, "encode_message", lambda message: encoded.append(message) or encode(message))

    def script(seen):
        at_each_request.append(len(encoded))
        return call("echo") if seen.turn < LONG else add(seen)

    bench = study(script, items=sums(1), tools=["tools.py:echo"])
    bench.write("tools.py", "def echo() -> str:\n    return 'x'\n").run()
    assert at_each_request[-1] - at_each_request[-4] == 2 * 3
