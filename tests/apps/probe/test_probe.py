import json

from tests.support.server import Say, error
from tests.support.studies import cli


def sound(seen):
    """A capable model on a stack that does everything right."""
    if seen.body["model"] != "m":
        return error(404, "no such model")
    if seen.size > 10_000:
        return error(400, "prompt is too long")
    if "Count" in seen.last:
        return Say("1, 2", stop="length", output=16)
    if "weather" not in seen.task:
        return '{"word": "quince"}' if "response_format" in seen.body else "Hello."
    calls = (
        []
        if "37" in seen.last
        else [{"name": "get_weather", "arguments": {"city": c}} for c in ("Paris", "Tokyo") if c in seen.task]
    )
    if "response_format" in seen.body:
        return json.dumps({"tool_calls": calls, "answer": "37" * (not calls)})
    if seen.tools:
        return Say("37" * (not calls), [(call["name"], call["arguments"]) for call in calls])
    return "".join(f"<tool_call>{json.dumps(call)}</tool_call>" for call in calls) or "37"


def careless(seen):
    """The same model, where tools are dropped, long prompts are cut and any name goes."""
    if seen.size > 10_000:
        return Say("Hello.", prompt=2048)
    if "Count" in seen.last:
        return Say("1, 2", output=16)
    if seen.tools or seen.task == "Say hello.":
        return Say("Hello.", prompt=20)
    return sound(seen)


def probe(servers, *scripts, status, flags=("--json",)):
    urls = [part for script in scripts for part in ("--base-url", f"{servers(script).url}/v1")]
    return cli("probe", "--model", "openai/m", *urls, *flags, status=status).stdout


def faults(stack):
    return {name: check["fault"] for name, check in stack["checks"].items() if check["status"] != "pass"}


def test_a_sound_stack_passes_and_a_weak_model_is_not_held_against_it(servers):
    good, weak = json.loads(
        probe(servers, sound, lambda seen: "Lovely." if "Tokyo" in seen.task else sound(seen), status=0)
    )["stacks"]
    assert (faults(good), good["recommended"]) == ({}, {"tool_mode": "native", "stream": True, "notes": []})
    assert faults(weak) == {f"{mode}: parallel calls": "model" for mode in ("native", "hint", "text", "constrained")}


def test_a_refused_setting_does_not_end_the_probe(servers):
    def picky(seen):
        if "temperature" in seen.body:
            return error(400, "Unsupported parameter: 'temperature'")
        return error(400, "response_format is not supported") if "response_format" in seen.body else sound(seen)

    (stack,) = json.loads(probe(servers, picky, status=1))["stacks"]
    assert {name.partition(":")[0] for name in faults(stack)} == {"constrained", "JSON schema"}
    assert stack["recommended"]["stream"]


def test_a_careless_stack_is_blamed_and_a_way_round_it_recommended(servers):
    (stack,) = json.loads(probe(servers, careless, status=1))["stacks"]
    assert set(faults(stack).values()) == {"stack"}
    assert {
        "tools in prompt",
        "native: one call",
        "JSON schema",
        "cut-off reply",
        "long prompt",
        "unknown model",
    } <= faults(stack).keys()
    assert stack["recommended"]["tool_mode"] == "text"


def test_stacks_stand_side_by_side_even_if_one_refuses_all(servers):
    table = probe(servers, sound, lambda seen: error(400, "nope"), status=1, flags=())
    rows = {line.split("  ")[0]: line for line in table.splitlines()}
    assert rows["answers"].split()[1:] == ["pass", "stack's", "fault"]
    assert "not run" in rows["streaming"]
    assert "answers: HTTP 400: nope" in table
