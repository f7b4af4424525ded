"""llama-server and Ollama, started on one GGUF file.

`python -m tests.support.stacks` records their replies again, as the fixtures in tests/models/recorded.
"""

import json
import os
import re
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from fleetable.apps.probe.checks import HELLO, SINGLE, WEATHER
from fleetable.models import protocols
from fleetable.models.calls import Request
from fleetable.models.local.weights import find_weights
from fleetable.models.settings import ModelSettings
from tests.support.server import VENDORS

LLAMA_SERVER = Path(__file__).parents[2] / ".tools/llama.cpp/bin/llama-server"
OLLAMA = Path(__file__).parents[2] / ".tools/ollama/bin/ollama"
RECORDED = Path(__file__).parents[1] / "models/recorded"
NAME = "smol"
# Ollama can't use the file's own template. This is the model's usual one, which has no place for tools.
CHATML = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"


@contextmanager
def _serving(command, env, port, health):
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}{health}"):
                    break
                time.sleep(0.1)
            assert process.poll() is None, f"{command[0]} exited"
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def weights(size):
    return find_weights(f"HuggingFaceTB/SmolLM2-{size}-Instruct", Path())


def llama_server(gguf, context=8192, port=None):
    port = port or _free_port()
    options = ["--offline", "--host", "127.0.0.1", "--port", str(port), "--ctx-size", str(context), "--alias", NAME]
    return _serving([LLAMA_SERVER, "--model", gguf, *options], {}, port, "/health")


@contextmanager
def ollama(gguf, context=4096, port=None):
    port = port or _free_port()
    with tempfile.TemporaryDirectory() as home:
        env = {"HOME": home, "PATH": os.defpath, "OLLAMA_NO_CLOUD": "1", "OLLAMA_HOST": f"127.0.0.1:{port}"}
        with _serving([OLLAMA, "serve"], env | {"OLLAMA_CONTEXT_LENGTH": str(context)}, port, "/api/version") as url:
            Path(home, "Modelfile").write_text(f'FROM {gguf}\nTEMPLATE """{CHATML}"""\n')
            subprocess.run([OLLAMA, "create", NAME], cwd=home, env=env, check=True, capture_output=True)
            yield url


def settings(url, protocol, **more):
    return {
        "name": f"{VENDORS[protocol]}/{NAME}",
        "base_url": url + "/v1" * (protocol != "messages"),
        "temperature": 0,
        **more,
    }


def _record(url, protocol, stream, request):
    model, codec = ModelSettings(**settings(url, protocol, stream=stream)), protocols.codec(protocol)
    body = json.dumps(codec.encode(request, model)).encode()
    try:
        response = urllib.request.urlopen(
            urllib.request.Request(model.base_url + codec.PATH, body, {"Content-Type": "application/json"}), timeout=60
        )
    except urllib.error.HTTPError as refusal:
        response = refusal
    return {
        "status": response.status,
        "type": response.headers.get_content_type(),
        "body": re.sub(r"[\w.]+/library/", "", response.read().decode()),
    }


if __name__ == "__main__":
    cases = {
        "text": Request(HELLO, max_tokens=40),
        "cut": Request(HELLO, max_tokens=2),
        "call": Request(SINGLE, [WEATHER], 60),
    }
    for start in (llama_server, ollama):
        with start(weights("360M")) as url:
            shapes = [(protocol, stream, case) for protocol in VENDORS for stream in (False, True) for case in cases]
            lines = [{"protocol": p, "stream": s, "case": c, **_record(url, p, s, cases[c])} for p, s, c in shapes]
        RECORDED.mkdir(exist_ok=True)
        (RECORDED / f"{start.__name__}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
