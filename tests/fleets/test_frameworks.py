"""The agents in docs/own-agent.md, on the real frameworks."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.server import Say, call
from tests.support.studies import add, need, sums

pytestmark = pytest.mark.real

ROOT = Path(__file__).parents[2]
VENV = ROOT / ".tools/frameworks"
_, *FLEETS, COMMAND = re.findall(r"```python\n(.*?)```", (ROOT / "docs/own-agent.md").read_text(), re.DOTALL)
NO_TELEMETRY = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "OTEL_SDK_DISABLED": "true"}
LOOKUP = '''
def lookup(question: str) -> str:
    """Look up a sum."""
    return str(sum(map(int, question.split("+"))))
'''
RUN_AND_REPLAY = """
import json, sys
from pathlib import Path
from fleetable.core.tasks import run_blocking
from fleetable.study.run import replay, runner
from fleetable.study.spec.design import Design

design = Design.load(Path(sys.argv[1]))
run_blocking(runner.run(design, design.select([]), runner.RunOptions()))
print(json.dumps(run_blocking(replay.replay(design, design.select([])))))
"""


@pytest.fixture(autouse=True)
def _installed():
    if not (VENV / "ready").exists():
        pytest.skip("The agent frameworks are not installed. Run scripts/install-test-tools.")


def looks_it_up(seen):
    assert (seen.system, seen.tools) == ("Use the tool.", ["lookup"])
    return Say(seen.last, prompt=30) if seen.turn else call("lookup", question=seen.task)


def test_each_framework_runs_its_tool_on_each_protocol_and_is_journalled(study, server):
    names = [re.search(r"async def (\w+)", fleet)[1] for fleet in FLEETS]
    assert len(names) == 3
    price = {"price": {"input": 1, "output": 2}}
    arms = {
        f"{name}-{protocol}": {"fleet": f"{name}.py:{name}", "model": server.model(protocol, **price)}
        for name in names
        for protocol in ("chat", "messages", "responses")
    }
    control = {"model": price, "system": "Use the tool.", "tools": ["tool.py:lookup"]}
    bench = study(looks_it_up, items=sums(2), arms=arms, vary=["fleet", "model"], **control).write("tool.py", LOOKUP)
    for name, fleet in zip(names, FLEETS, strict=True):
        bench.write(f"{name}.py", f"from tool import lookup\n{fleet}")
    environment = os.environ | NO_TELEMETRY | {"PYTHONPATH": str(ROOT / "src")}
    command = [VENV / "bin/python", "-c", RUN_AND_REPLAY, bench.path]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    trials = bench.trials()
    assert len(trials) == 20
    for trial in trials:
        assert (trial["error"], trial["scores"], trial["calls"]) == (None, {"numeric": 1}, 2), trial
        assert [message["role"] for message in trial["messages"]] == [
            "system",
            "user",
            "assistant",
            "tool",
            "assistant",
        ]
        assert trial["usd"] > 0
    assert json.loads(done.stdout) == {"replayed": 20, "same": 20, "differences": []}
    assert server.count == 40


def test_an_agent_runs_as_a_command_in_its_own_environment(study, server):
    need("bwrap")
    fleet = {"kind": "command", "venv": str(VENV), "command": "python agent.py"}
    trial = study(add, items=sums(1), fleet=fleet).write("agent.py", COMMAND).run().only()
    assert (trial["error"], trial["output"], trial["calls"], server.count) == (None, "1", 1, 1)
