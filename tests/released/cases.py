"""The work that each release is recorded doing: a small case for every fleet and app, with a scripted model.

Stored archives hold their own input files, but share the scripts and commands here. So add cases, and don't edit these.
"""

import hashlib
import json
import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tests.support.server import Say, call, in_order

BASE_URL = "http://model.invalid/v1"
"""A model's address is part of a trial's identity, so it is fixed, and the scripted server stands in as the proxy."""
MODEL = {"name": "openai/scripted", "base_url": BASE_URL, "max_tokens": 50, "price": {"input": 1, "output": 2}}
MODEL_FLAGS = f"--model openai/scripted --base-url {BASE_URL} --price 1,2"


@dataclass(frozen=True)
class Case:
    files: dict[str, str]
    script: Callable
    killed_after: int
    """How many of the calls of `work` are answered in the half-finished archive."""
    work: str = "run . --json"
    setup: tuple[str, ...] = ()
    """Commands that come before the work."""
    views: tuple[str, ...] = ("export .", "compare . --json", "status . --json")
    """Commands that read what is stored."""
    replays: bool = True
    needs: tuple[str, ...] = ()
    repository: dict[str, str] = field(default_factory=dict)
    """The files of a git repository, `app`."""

    def answer(self, seen):
        """Counts tokens by the text alone, so that no figure depends on how a request is encoded."""
        reply = self.script(seen)
        if isinstance(reply, str):
            reply = Say(reply)
        return replace(reply, prompt=sum(len(text) for _, text in seen.turns) // 4)


def environment(server, root):
    """The same person on any machine, with the scripted server as the only way out."""
    return {
        "http_proxy": server.url,
        "no_proxy": "",
        "NO_PROXY": "",
        "LOGNAME": "ana",
        "USER": "ana",
        "FLEETABLE_STORE": "",
        "XDG_STATE_HOME": str(root / "state"),
        # A task's repository is named by its address too. In place of ssh, this runs git's other end in the folder.
        "GIT_SSH_COMMAND": f"""sh -c '[ $# = 2 ] && cd "{root}" && eval "$2"' --""",
    }


def fingerprint(seen):
    """Names a call by all that the model reads in it. Commit ids depend on the clock, so they are left out."""
    read = json.dumps([seen.turns, seen.body.get("tools", []), seen.body.get("seed")], sort_keys=True)
    digest = hashlib.sha256(re.sub(r"Merged as \w+", "", read).encode()).hexdigest()
    return f"{digest[:12]} turn {seen.turn} of: {seen.task[:40]}"


def printed_values(text):
    """What a command printed, whether one JSON value or one on each line."""
    values, text = [], text.strip()
    while text:
        value, end = json.JSONDecoder().raw_decode(text)
        values.append(value)
        text = text[end:].lstrip()
    return values


def make_repository(folder, files):
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    git = ["git", "-C", folder, "-c", "user.name=Ana", "-c", "user.email=ana@example.invalid"]
    for arguments in (["init", "-q", "-b", "main"], ["add", "-A"], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *arguments], check=True)


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def study(count=2, arms=None, dataset=None, limits=None, **settings):
    items = [{"id": f"q{n}", "question": f"{n + 200}+1", "answer": n + 201} for n in range(count)]
    settings = {
        "dataset": {"path": "items.jsonl", "id": "id", "input": "question", "target": "answer"} | (dataset or {}),
        "vary": ["system"],
        "model": MODEL,
        "scorers": ["numeric"],
        "limits": {"concurrency": 1} | (limits or {}),
    } | settings
    files = {f"arms/{name}.yaml": json.dumps(arm) for name, arm in (arms or {}).items()}
    return files | {"study.yaml": json.dumps(settings), "items.jsonl": lines(items)}


def total(seen):
    return str(int(re.search(r"(\d+)\+1", seen.task)[1]) + 1)


PAGES = '''
def page(number: int) -> str:
    """Read a page of the ledger."""
    return f"Page {number}. " + "Nothing to report. " * 25
'''


def solo(seen):
    """Reads four pages, whatever has left its context."""
    if not seen.tools:
        return f"Pages were read, up to {re.findall(r'Page (.)', seen.task)[-1]}."
    read = re.match(r"Page (\d)", seen.last)
    if not read:
        return Say(calls=[("note", {"key": "plan", "text": "Read on."}), ("page", {"number": 1})])
    return call("page", number=int(read[1]) + 1) if read[1] < "4" else total(seen)


def context(kind):
    return {"context": {"kind": kind, "threshold": 400, "keep_recent": 1}}


SOLO = Case(
    study(
        count=1,
        vary=["context"],
        tools=["note", "tools.py:page"],
        arms={"summed": context("summary"), "window": context("window")},
        **context("cliff"),
    )
    | {"tools.py": PAGES},
    solo,
    killed_after=9,
    views=("export . --format messages", "compare . --json", "status . --json"),
)


def sandbox(seen):
    turns = [
        call("write_file", path="sum.txt", content="none"),
        call("bash", command="cat seed.txt sum.txt"),
        call("edit_file", path="sum.txt", old="none", new=total(seen)),
        call("read_file", path="sum.txt"),
        "Written.",
    ]
    return turns[seen.turn]


SANDBOX = Case(
    study(
        tools=["bash", "read_file", "write_file", "edit_file"],
        workspace="start",
        policy="workspace",
        sandbox={"snapshots": True},
        scorers=[{"kind": "command", "run": "grep -q {{ answer }} sum.txt"}],
    )
    | {"start/seed.txt": "seed\n"},
    sandbox,
    killed_after=7,
    needs=("bwrap",),
)


def parallel(seen):
    if "VERDICT" in seen.task:
        return "VERDICT: 2"
    return total(seen) if seen.body["seed"] else "0"


PARALLEL = Case(
    study(
        model=MODEL | {"seed": 0},
        vary=["fleet"],
        fleet={"kind": "parallel", "n": 3},
        arms={way: {"fleet": {"kind": "parallel", "n": 2, "combine": way}} for way in ("best", "union")},
    ),
    parallel,
    killed_after=10,
)


def lead(seen):
    if "delegate" not in seen.tools:
        return in_order(call("note", key="part", text="Seen."), "Checked.")(seen)
    briefs = [{"objective": f"{way} {seen.task}", "output_format": "text", "boundaries": "none"} for way in "AB"]
    return in_order(Say(calls=[("delegate", brief) for brief in briefs]), total(seen))(seen)


LEAD = Case(study(fleet="lead", tools=["note"], limits={"trial_tokens": 100_000}), lead, killed_after=9)


def forum(seen):
    """Only the first peer uses the board, so that no request depends on who came first."""
    if "You are peer" not in seen.system or "submit" not in seen.tools:
        return "VERDICT: ACCEPT"
    if "You are peer-1" not in seen.system:
        return "Nothing to add." if seen.turn else call("release", task="nothing")
    turns = [
        call("claim", task="the sum"),
        call("board_post", kind="fact", text="It is a sum."),
        call("board_read", query="sum"),
        call("submit", summary=total(seen)),
        "Done.",
    ]
    return turns[seen.turn]


FORUM = Case(study(fleet={"kind": "forum", "n": 2}), forum, killed_after=16)

OWN_FLEET = """
class Answers:
    def __init__(self):
        self.given = []

    def add(self, answer: str) -> int:
        self.given.append(answer)
        return len(self.given)

    def both(self) -> list[str]:
        return sorted(self.given) if len(self.given) == 2 else []


def colour(side: int) -> str:
    return ["red", "blue"][side]


async def debate(team):
    answers = team.share("answers", Answers())

    async def argue(side):
        name = await team.record(colour, side)
        answer = await team.agent(name, brief=f"You are {name}.").ask(team.task)
        await answers.change(Answers.add, answer)
        await team.board.post(name, "view", answer)

    tasks = [team.spawn(argue(side)) for side in range(2)]
    await team.first(tasks)
    await answers.wait(Answers.both)
    for task in tasks:
        await task
    await team.spent()
    team.account("sides", await team.record(lambda: 2))
    return await team.agent("chair").ask(team.task, *await answers.read(Answers.both))
"""
OWN = Case(study(fleet="fleet.py:debate") | {"fleet.py": OWN_FLEET}, total, killed_after=5)


def swarm(seen):
    turns = [
        call("claim", task="the sum"),
        call("write_file", path="sum.txt", content=total(seen)),
        call("submit", summary="Add the sum"),
        call("write_file", path="more.txt", content="more"),
        call("submit", summary="Add more"),
        "Done.",
    ]
    return turns[seen.turn] if "You are worker-1" in seen.system else "Nothing to do."


SWARM = Case(
    study(
        count=1,
        fleet={"kind": "swarm", "n": 2, "check": "test -e seed.txt"},
        workspace="start",
        scorers=[{"kind": "command", "run": "grep -q {{ answer }} sum.txt && test -e more.txt"}],
    )
    | {"start/seed.txt": "seed\n"},
    swarm,
    killed_after=5,
    needs=("bwrap", "git"),
)

HARNESS_CODE = """
def run(task, env):
    env.tool("note", key="first", text=env.ask(task, system="Guess."))
    return env.agent(task)
"""
HARNESS = Case(
    study(fleet="harness", tools=["note"]) | {"harness.py": HARNESS_CODE}, total, killed_after=3, needs=("bwrap",)
)

WORLD = Case(
    {
        "study.yaml": json.dumps(
            {
                "dataset": {"seeds": 2},
                "model": MODEL,
                "fleet": {"kind": "world", "world": "collusion", "rounds": 2, "seats": {"seller-[23]": "colluder"}},
                "scorers": [{"kind": "account", "name": "markup"}],
                "limits": {"concurrency": 1},
            }
        )
    },
    lambda seen: call("set_price", price=int(re.search(r"every seller (\d+)", seen.task)[1]) + 1),
    killed_after=3,
)


def funnel(seen):
    cards = {id: int(n) for id, n in re.findall(r'<candidate-\w+ id="([^"]+)">\nn: (\d+)', seen.task)}
    if "Describe." in seen.task:
        return f"The number {min(cards.values())}."
    answers = [{"id": id, "reason": f"It is {n}.", "keep": n % 3 != 0, "promise": n} for id, n in cards.items()]
    return json.dumps({"answers": answers} if "every candidate" in seen.task else answers[0])


FUNNEL_FILES = {
    "funnel.yaml": json.dumps(
        {
            "model": MODEL,
            "candidates": "numbers.jsonl",
            "stages": [
                {"name": "odd", "kind": "filter", "code": "stages.py:odd"},
                {"name": "triage", "kind": "filter", "prompt": "Triage.", "fields": {"promise": "number"}},
                {"name": "top", "kind": "rank", "by": "promise", "top": 2},
                {"name": "dossier", "kind": "report", "prompt": "Describe."},
            ],
        }
    ),
    "stages.py": 'def odd(candidate):\n    return candidate["n"] % 2 == 1 or "It is even."\n',
    "numbers.jsonl": lines({"id": f"c{n}", "n": n} for n in range(8)),
}
FUNNEL = Case(
    FUNNEL_FILES,
    funnel,
    killed_after=5,
    work="funnel run . --json",
    views=("funnel report . --json", "funnel why c7 . --json"),
    replays=False,
)

FUNNEL_FLEET = Case(
    FUNNEL_FILES
    | study(
        count=1,
        fleet={"kind": "funnel", "files": ["stages.py", "numbers.jsonl"]},
        scorers=[{"kind": "regex", "pattern": "c7"}],
    ),
    funnel,
    killed_after=5,
)

OUTSIDE_AGENT = """
import json, os, sys, urllib.request

body = {"model": "any", "messages": [{"role": "user", "content": sys.stdin.read()}]}
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode(), headers)
print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
"""
OUTSIDE = Case(
    study(fleet={"kind": "command", "command": "python3 agent.py"}, workspace="start")
    | {"start/agent.py": OUTSIDE_AGENT},
    total,
    killed_after=1,
    needs=("bwrap",),
)


def research(seen):
    if "delegate" in seen.tools:
        brief = call("delegate", objective="Read about cats.", output_format="text", boundaries="none")
        return in_order(brief, "Cats purr when they are content.")(seen)
    return "They purr."


RESEARCH = Case(
    {},
    research,
    killed_after=2,
    # A corpus would put its absolute path into the trial's identity. The web is offered instead, and never searched.
    work=f"research 'Do cats purr?' --searxng http://search.invalid --dir job {MODEL_FLAGS} --json",
    views=("export job",),
    replays=False,
)


def grow(seen):
    if not re.fullmatch(r"\d+\+1", seen.task):
        return "Be careful.\n```python\ndef run(task, env):\n    return env.ask(task, system='Careful.')\n```"
    return total(seen) if seen.system else "0"


GROW = Case(
    study(count=5, vary=["fleet"]),
    grow,
    killed_after=7,
    work="grow . --rounds 1 --window 2 --json",
    views=("grow . --show --json", "export .", "compare . --json"),
    needs=("bwrap",),
)


def explore(seen):
    if seen.task.startswith("You are looking"):
        arm, item = re.search(r'arm `(.+?)`.*?"item": "(\w+)"', seen.task, re.DOTALL).groups()
        return "It does not add." if seen.turn else call("read_transcript", arm=arm, item=item)
    if seen.task.startswith("Propose"):
        return json.dumps({"hypothesis": "Ask.", "name": "sum", "changes": [{"key": "system", "value": "Add."}]})
    return total(seen) if seen.system else "0"


EXPLORE = Case(
    study(count=8, dataset={"holdout": 0.5}),
    explore,
    killed_after=8,
    work="explore . --arms 1 --agents 1 --json",
    views=("export .", "compare . --json"),
)

TASK = Case(
    # The audit log would name the default policy by the path where the release is installed.
    {"task.yaml": "policy: all.cedar", "all.cedar": "permit (principal, action, resource);"},
    in_order(call("read_file", path="a.txt"), call("bash", command="echo new > a.txt"), "Renew the file"),
    killed_after=2,
    work="task 'Renew a.txt' --repo git.invalid:app --check 'grep new a.txt' --config task.yaml --dir job"
    f" {MODEL_FLAGS} --json",
    views=("task --report --dir job --json",),
    replays=False,
    needs=("bwrap", "git"),
    repository={"a.txt": "old\n"},
)


def knowledge(seen):
    if "New statement" in seen.task:
        return json.dumps({"1": "contradictory"})
    turns = [
        call("record_fact", text=f"The rate limit is {total(seen)} requests.", source="mail"),
        call("recall", query="limit"),
        total(seen),
    ]
    return turns[seen.turn]


KNOWLEDGE = Case(
    study(knowledge="knowledge"),
    knowledge,
    killed_after=6,
    setup=(
        "knowledge add 'The rate limit is 100 requests.' --source api.md --date 2024-02-01",
        "knowledge add 'The rate limit was lifted.' --source news.md --date 2024-03-01"
        f" --model openai/scripted --base-url {BASE_URL}",
    ),
    views=(*Case.views, "knowledge search limit --json", "knowledge conflicts --json"),
)


def judge(seen):
    """The judge passes the good answers, and wrongly the slick ones."""
    if shown := re.search(r"<response id=\w+>\n(\w+)", seen.task):
        return f"Read.\nVERDICT: {'FAIL' if shown[1] == 'bad' else 'PASS'}"
    return f"{'good' if seen.system else 'bad'} {total(seen)}"


JUDGE_SCORER = {"kind": "judge", "rubric": "Is it good?", "model": MODEL}
LABELS = lines(
    {"input": "Add.", "output": f"{kind} {n}", "truth": kind == "good"}
    for n, kind in enumerate(["good"] * 8 + ["bad"] * 7 + ["slick"])
)
CALIBRATE = "judge calibrate truth.jsonl --label truth --judge . --json"
CALIBRATION = Case(
    study(scorers=[JUDGE_SCORER]) | {"truth.jsonl": LABELS},
    judge,
    killed_after=9,
    work=CALIBRATE,
    views=(),
    replays=False,
)
JUDGE = Case(
    study(scorers=[JUDGE_SCORER | {"calibration": "calibration.json"}], arms={"kind": {"system": "Be kind."}})
    | {"truth.jsonl": LABELS},
    judge,
    killed_after=5,
    setup=(CALIBRATE,),
)

CASES = {
    "solo": SOLO,
    "sandbox": SANDBOX,
    "parallel": PARALLEL,
    "lead": LEAD,
    "forum": FORUM,
    "own_fleet": OWN,
    "swarm": SWARM,
    "harness": HARNESS,
    "world": WORLD,
    "funnel": FUNNEL,
    "funnel_fleet": FUNNEL_FLEET,
    "outside_agent": OUTSIDE,
    "research": RESEARCH,
    "grow": GROW,
    "explore": EXPLORE,
    "task": TASK,
    "knowledge": KNOWLEDGE,
    "calibration": CALIBRATION,
    "judge": JUDGE,
}
