"""A schedule's study, on disk."""

import json

from tests.support.extending import Machines, examples
from tests.support.faults.services import FINE
from tests.support.studies import Bench

LIMITS = {"retries": 1}

_CODE = f'''
import fleetable
from tests.support.faults import services

@fleetable.tool(read_only=True)
async def look(who: str) -> str:
    """Look something up."""
    services.current.use("tool", who)
    return "{FINE}"

async def put(who: str) -> str:
    """Put something in the cart."""
    services.current.use("cart", who)
    services.current.memory[who] = "{FINE}"
    return "{FINE}"

@fleetable.tool(read_only=True)
async def look_in_cart(who: str) -> str:
    """Say what is in the cart."""
    return services.current.memory.get(who, "nothing")

class Shop(fleetable.Environment):
    def start(self, item):
        self.cart = {{}}

    @fleetable.tool()
    def put(self, who: str) -> str:
        """Put something in the cart."""
        services.current.use("environment", who)
        self.cart[who] = "{FINE}"
        return "{FINE}"

    @fleetable.tool(read_only=True)
    def look_in_cart(self, who: str) -> str:
        """Say what is in the cart."""
        return self.cart.get(who, "nothing")

async def forgiving(team):
    try:
        return await team.agent("helper", model=services.current.role("worker")).ask(team.task)
    except Exception:
        return "BAD"

class Panel(fleetable.World):
    def cast(self):
        return ["ann", "bob"]

    async def play(self, stage):
        self.said = []
        for seat in stage.seats:
            seat.can(self.say)
        stage.announce(stage.item["question"])
        await stage.together()
        return " ".join(self.said)

    def say(self, seat, word: str):
        """Say a word."""
        self.said.append(word)

    def measure(self):
        return {{}}
'''
_REMOTE = """
from ssh import Ssh
from tests.support.faults import services

class Remote(Ssh):
    async def start(self, settings):
        await super().start(settings)
        services.current.use("image")

    async def exec(self, argv, stdin=b""):
        if "arm-" in argv[-1]:
            services.current.use("remote", argv[-1])
        return await super().exec(argv, stdin)
"""
_HARNESS = """
def run(task, env):
    try:
        return env.agent(task)
    except Exception:
        return "BAD"
"""
_OUTSIDE_AGENT = """
import json, os, socket, sys
messages = [{"role": "system", "content": open(os.environ["FLEETABLE_SYSTEM"]).read()}]
body = json.dumps({"model": "x", "messages": [*messages, {"role": "user", "content": sys.stdin.read()}]})
head = f"POST /v1/chat/completions HTTP/1.0\\r\\nx-api-key: {os.environ['FLEETABLE_TOKEN']}\\r\\nContent-Length: {len(body)}"
gateway = socket.create_connection(("127.0.0.1", int(os.environ["FLEETABLE_URL"].rpartition(":")[2])))
gateway.sendall(f"{head}\\r\\nHost: localhost\\r\\n\\r\\n{body}".encode())
print("GOOD" if b"GOOD" in gateway.makefile("rb").read() else "BAD")
"""


def write_study(schedule, services, path):
    items = [{"id": str(n), "question": f"Case {n}.", "answer": "-"} for n in range(len(schedule.truth["x"]))]
    bench = Bench(
        path,
        services.role("model"),
        items,
        {"x": {"system": "You work for arm-x."}},
        system="You work for arm-control.",
        sandbox={"kind": "none", "env": {"PATH": f"{services.bin}:/usr/bin:/bin"}},
        limits=LIMITS | {"concurrency": schedule.concurrency},
    ).write("own.py", _CODE)
    _add_fleet(bench, schedule, services)
    _add_tool(bench, schedule.tool, services)
    if schedule.has_guard:
        bench.set(auto={"model": services.role("guard")})
    scorers = {
        "regex": {"kind": "regex", "pattern": "GOOD"},
        "judge": {"kind": "judge", "rubric": "It is right.", "model": services.role("judge")},
        "runner": {"kind": "command", "run": "bats"},
    }
    return bench.set(scorers=[scorers[schedule.scorer]])


def _add_fleet(bench, schedule, services):
    fleet = schedule.fleet
    worker, referee = services.role("worker"), services.role("referee")
    stage = {"name": "triage", "kind": "filter", "prompt": "Triage."}
    fleets = {
        "solo": "solo",
        "conversation": "solo",
        "vote": {"kind": "parallel", "n": 3},
        "best": {"kind": "parallel", "n": 2, "combine": "best", "judge_model": referee},
        "lead": {"kind": "lead", "worker_model": worker},
        "forum": {"kind": "forum", "n": 2, "arbiter_model": referee},
        "world": {"kind": "world", "world": "own.py:Panel", "seats": {"bob": {"model": worker}}},
        "funnel": {"kind": "funnel", "candidates": "cases/{{ id }}.jsonl", "stages": [stage]},
        "own": "own.py:forgiving",
        "swarm": {"kind": "swarm", "n": 1, "check": "true", "review": True},
        "harness": "harness",
        "command": {"kind": "command", "command": "python3 -S agent.py"},
    }
    bench.set(fleet=fleets[fleet])
    if fleet == "conversation":
        bench.set(followups=[{"simulate": "You doubt.", "model": services.role("user")}])
    elif fleet in ("vote", "best"):  # Their workers differ in the seed alone.
        bench.set(model=services.role("model") | {"seed": 0})
    elif fleet == "funnel":
        for n in range(len(schedule.truth["x"])):
            bench.write(f"cases/{n}.jsonl", json.dumps({"id": "GOOD", "n": n}))
    elif fleet == "harness":
        bench.write("harness.py", _HARNESS)
    elif fleet in ("swarm", "command"):
        bench.set(workspace="start").write("start/agent.py", _OUTSIDE_AGENT)


def _add_tool(bench, tool, services):
    tools = {
        "tool": ["own.py:look"],
        "cart": ["own.py:put", "own.py:look_in_cart"],
        "mcp": [{"mcp": {"url": f"{services.url}/mcp"}}],
        "search": [{"web": {"search": "searxng", "url": services.url}}],
        "disk": ["bash"],
        "remote": ["bash"],
    }
    if tool == "environment":
        bench.set(environment="own.py:Shop")
    elif tool:
        bench.set(tools=tools[tool])
    if tool == "remote":
        machines = Machines(bench.path.with_name(f"{bench.path.name}-machines"))
        bench.write("ssh.py", examples()["acme/ssh.py"]).write("remote.py", _REMOTE)
        bench.set(sandbox={"kind": "remote.py:Remote", "options": {"login": machines.login}})
