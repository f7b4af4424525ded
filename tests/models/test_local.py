"""The converter and SmolLM3's template, in the embedded llama.cpp, on a tiny model with random weights."""

import hashlib
import json
import os
import subprocess
import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf.vocab import bytes_to_unicode

from fleetable import InputError
from fleetable.core.messages import Message, ToolCall, ToolSpec
from fleetable.models.calls import Request
from fleetable.models.local.convert import convert
from fleetable.models.local.server import serve
from fleetable.models.protocols import codec
from fleetable.models.settings import ModelSettings

WIDTH, LAYERS = 32, 4
ADDED = {"<|im_start|>": True, "<|im_end|>": True, "<think>": False, "</think>": False, "<tool_call>": False}
"""Each added token, and whether it is special."""
WEATHER = ToolSpec("weather", "Give the weather.", {"type": "object", "properties": {"city": {"type": "string"}}})
HISTORY = [
    Message("user", "Is it wet?"),
    Message("assistant", tool_calls=(ToolCall("c", "weather", '{"city": "Oslo"}'),)),
    Message("tool", "Rain.", call_id="c"),
]


def write_model(folder, **changes):
    """Write a model as Hugging Face publishes SmolLM3."""
    vocabulary = {token: id for id, token in enumerate([*bytes_to_unicode().values(), "ab"])}
    added = [
        {"content": token, "id": id, "special": ADDED[token]} for id, token in enumerate(ADDED, start=len(vocabulary))
    ]
    tokenizer = {"model": {"vocab": vocabulary, "merges": [["a", "b"]]}, "added_tokens": added}
    tokenizer["pre_tokenizer"] = {"pretokenizers": [{"type": "Split"}, {"type": "ByteLevel"}]}
    config = {"model_type": "smollm3", "num_hidden_layers": LAYERS, "hidden_size": WIDTH, "intermediate_size": WIDTH}
    config |= {"num_attention_heads": 1, "num_key_value_heads": 1, "rope_theta": 1e4, "rms_norm_eps": 1e-6}
    config |= {"max_position_embeddings": 8192, "vocab_size": len(vocabulary) + len(added)}
    config |= {"bos_token_id": added[0]["id"], "eos_token_id": added[1]["id"]}
    shapes = {"model.embed_tokens": [config["vocab_size"], WIDTH], "model.norm": [WIDTH]}
    matrices = [f"self_attn.{name}_proj" for name in "qkvo"] + [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
    for layer in range(LAYERS):
        shapes |= {f"model.layers.{layer}.{name}": [WIDTH, WIDTH] for name in matrices}
        shapes |= {f"model.layers.{layer}.{name}_layernorm": [WIDTH] for name in ("input", "post_attention")}
    header, data, random = {}, b"", np.random.default_rng(0)
    for name, shape in shapes.items():
        values = random.standard_normal(shape, np.float32).tobytes()
        header[f"{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data + values)]}
        data += values
    head = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(head).to_bytes(8, "little") + head + data)
    (folder / "config.json").write_text(json.dumps(config | changes))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    write_model(folder)
    convert(folder, folder / "tiny.gguf")
    return folder / "tiny.gguf"


def prompt_for(tiny, messages, **settings):
    """Give the prompt that llama.cpp makes of a request."""
    url, key = serve(tiny.name, tiny.parent)
    body = codec("chat").encode(Request(messages, [WEATHER]), ModelSettings(name="local/tiny.gguf", **settings))
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    request = urllib.request.Request(url.replace("/v1", "/apply-template"), json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)["prompt"]


def test_the_tags_of_thinking_and_calls_stay_visible_and_those_of_turns_do_not(tiny):
    types = gguf.GGUFReader(tiny).fields["tokenizer.ggml.token_type"].contents()[-len(ADDED) :]
    assert types == [gguf.TokenType.CONTROL] * 2 + [gguf.TokenType.USER_DEFINED] * 3


def test_the_model_is_shown_its_tools_and_its_earlier_calls(tiny):
    tools, _, turns = prompt_for(tiny, HISTORY).partition("Is it wet?")
    assert "Give the weather." in tools
    assert '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>' in turns
    assert "<tool_response>\nRain.\n</tool_response>" in turns


def test_the_model_thinks_unless_it_is_told_not_to(tiny):
    closed = "<think>\n\n</think>\n"
    assert not prompt_for(tiny, HISTORY).endswith(closed)
    assert prompt_for(tiny, HISTORY, reasoning="none").endswith(closed)
    assert prompt_for(tiny, [Message("system", "/no_think"), *HISTORY]).endswith(closed)


def test_another_family_is_refused(tmp_path):
    write_model(tmp_path, model_type="qwen3")
    with pytest.raises(InputError, match="Only SmolLM2 and SmolLM3"):
        convert(tmp_path, tmp_path / "other.gguf")


@pytest.fixture
def mirror(tmp_path):
    """A hub that has only the main branch of `a/b`. Gives its folder, and a function that finds the model's weights."""
    (folder := tmp_path / "repository").mkdir()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            listing = [{"type": "file", "path": path.name, "size": 1, "oid": "0"} for path in folder.iterdir()]
            pages = {f"/a/b/resolve/main/{path.name}": path.read_bytes() for path in folder.iterdir()}
            pages["/api/models/a/b/tree/main"] = json.dumps(listing).encode()
            body = pages.get(self.path.partition("?")[0], b"")
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", "1" * 40)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    def find():
        """The hub's client reads its settings once, when it is imported."""
        code = "from fleetable.models.local.weights import find_weights; print(find_weights('a/b', None))"
        own = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": tmp_path, "XDG_CACHE_HOME": tmp_path}
        return subprocess.run([sys.executable, "-c", code], env=os.environ | own, capture_output=True, text=True)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield folder, find
        server.shutdown()


def test_a_model_is_downloaded_from_a_mirror_of_its_main_branch(mirror, tiny):
    folder, find = mirror
    write_model(folder)
    done = find()
    assert done.returncode == 0, done.stderr
    assert Path(done.stdout.strip()).read_bytes() == tiny.read_bytes()


def test_a_repository_with_no_weights_is_refused(mirror):
    folder, find = mirror
    (folder / "config.json").write_text("{}")
    assert "local/a/b has no GGUF or safetensors weights" in find().stderr
