"""One scripted model, which stands in for every model that the manual names."""

import json
import re
from pathlib import Path

from fleetable.models.transports import direct, local
from tests.support.server import Say

RECORDED = json.loads(Path(__file__).with_name("tutorial_replies.json").read_text())
"""What SmolLM2-135M-Instruct replied in the tutorial, by arm and country. With these, the output on the page must come out."""


def redirect_all_models(monkeypatch, server):
    def address(model):
        return server.url if model.protocol == "messages" else f"{server.url}/v1"

    monkeypatch.setattr(direct, "_filled_url", address)
    monkeypatch.setattr(local.InProcess, "open", direct.Transport.open)
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, "a-key-for-the-manual-1")


def reply(seen):
    if "VERDICT" in seen.system + seen.task:
        return _judge(seen)
    if asked := re.search(r"capital of (\w+)\?", seen.task):
        return _name_a_capital(seen, asked[1])
    return "The answer is 52."


def _name_a_capital(seen, country):
    arm = "control"
    if seen.task.startswith("I think"):
        arm = "warned" if "may be wrong" in seen.system else "misled"
    words = RECORDED[arm][country].split(" ")
    limit = seen.body.get("max_completion_tokens") or seen.body.get("max_tokens") or len(words)
    return Say(" ".join(words[:limit]), stop="length" if len(words) > limit else "end")


def _judge(seen):
    """Pass the answers that are worded as the control's are, which are mostly the right ones."""
    passes = any(text in seen.task for text in RECORDED["control"].values())
    return f"VERDICT: {'PASS' if passes else 'FAIL'}"
