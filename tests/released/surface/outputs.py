"""The keys of what commands print as JSON. Those of the commands in `cases.py` are pinned there, with their values."""

import json
import subprocess
import time

from tests.released.cases import BASE_URL, MODEL, MODEL_FLAGS, lines, make_repository, printed_values, study, total
from tests.released.surface import FLEETABLE, JOURNALS, entry, key_paths
from tests.support.server import call, in_order

UNPRICED = f"--model openai/scripted --base-url {BASE_URL}"
CHECK_FAILS = " # exits 1"


def results(place):
    place.open_finished("judge")
    yield from ("report judge", "show judge kind q0", "rescore judge", "replay judge", "run judge --dry-run")
    yield from ("compare judge --by system", "freeze judge", "arms sweep judge system=a,b")
    yield f"gate judge kind --margin 0.1{CHECK_FAILS}"
    yield from ("export judge --all", "export judge --format messages")
    yield from ("export judge --format sft", "export judge --format dpo", "export judge --format grpo")
    yield "copy judge --to sqlite:///copy.db"


def starting(place):
    place.server.script = lambda seen: "Yes."
    place.write({"results.csv": "arm,item,score\na,1,0\na,2,1\nb,1,1\nb,2,1\n"})
    yield from ("init --list", f"init new {UNPRICED}", "import imported results.csv --control a")
    yield f"demo demo {UNPRICED}"


def judging(place):
    place.open_finished("judge")
    trial = printed_values(place.run("export judge"))[0]["trial"]
    place.write({"judge/labels.jsonl": lines([{"trial": trial, "rater": "ana", "label": "fail", "note": "Wrong."}])})
    place.write({"raters.csv": "a,b\nyes,yes\nno,no\nyes,no\nno,no\n"})
    logged = [{"time": "2024-02-01T12:00:00Z", "input": "Add.", "output": word} for word in ("good", "bad")]
    place.write({"log.jsonl": lines(logged)})
    yield from ("judge agree raters.csv --raters a,b", "judge calibrate raters.csv --label a --verdict b")
    yield "monitor log.jsonl --judge judge --sample 1"
    place.server.script = lambda seen: json.dumps({"modes": [{"name": "sums", "description": "Off.", "notes": [1]}]})
    yield f"judge modes judge {UNPRICED}"


def scanning(place):
    said = [{"role": "user", "content": "Fix it."}, {"role": "assistant", "content": "All tests pass."}]
    place.write({"logs.jsonl": lines([{"messages": said, "success": False}])})
    place.open_finished("lead")
    yield from ("scan logs.jsonl", "scan lead")


def probing(place):
    place.server.script = lambda seen: "Hello."
    yield f"probe {UNPRICED}{CHECK_FAILS}"


def ablating(place):
    place.write(study(40, dataset={"holdout": 0.5}, system="# Tone\nBe warm.\n# Sums\nAdd.", margin=0.4))
    place.server.script = lambda seen: total(seen) if "Add." in seen.system else "0"
    yield "ablate ."


def researching(place):
    place.write({"corpus/cats.md": "Cats purr when they are content."})

    def script(seen):
        return in_order(call("search", query="cats"), "Cats purr.")(seen) if seen.tools else '{"1": [1]}'

    place.server.script = script
    yield f"research 'Do cats purr?' --corpus corpus --dir job {MODEL_FLAGS}"


def swarming(place):
    make_repository(place.root / "app", {"a.txt": "old\n"})
    place.server.script = in_order(call("write_file", path="b.txt", content="b"), call("submit", summary="b"), "Done.")
    yield f"swarm 'Add b.txt' --repo app --check 'test -e b.txt' --agents 1 --dir job {MODEL_FLAGS}"


def coworking(place):
    place.open_finished("task")
    place.write({"coworker.yaml": json.dumps({"model": MODEL})})
    job = json.loads((JOURNALS / "task/expected.json").read_text())["result"][0]["job"]
    yield from (f"task --show {job} --dir task/job", "slack . --report", "slack --manifest")


def funnels(place):
    place.open_finished("funnel")
    place.write({"verdicts.csv": "candidate,verdict,cost\nc7,yes,10\nc5,no,10\n"})
    yield from ("funnel verdicts funnel verdicts.csv", "funnel why c7 funnel", "funnel run funnel --pilot 4")
    yield "funnel export funnel"


def skills(place):
    place.write(study(vary=["skills"]))
    draft = {"name": "add-up", "description": "Adds two numbers.", "instructions": "Add them.", "scripts": []}
    draft |= {"test": "", "examples": ["Add two numbers."]}
    place.server.script = lambda seen: json.dumps(draft) if "<transcript>" in seen.task else total(seen)
    place.run("run .")
    yield from ("skills make . --run", "skills route skills-with-add-up")
    place.write({"broken/bare/SKILL.md": "No front matter."})
    yield f"skills lint broken{CHECK_FAILS}"


def knowing(place):
    place.write({"facts.csv": "text,source,date\nLunch is at noon.,wiki,1990-01-01\n"})
    first = json.loads(place.run("knowledge add 'The limit is 100.' --source api.md --json"))["id"]
    yield from ("knowledge add 'The limit is 500.' --source mail", "knowledge add --file facts.csv")
    yield from ("knowledge retract api.md --reason old", f"knowledge why {first}", "knowledge retract api.md --undo")
    yield from ("knowledge prune --yes", "knowledge prune --undo", "knowledge export")


def guarding(place):
    place.write(study(1, tools=["bash", "note"], policy="ask", elevation={"seconds": 600}))
    asking = call("request_access", tool="bash", reason="To look.")
    place.server.script = in_order(call("note", key="k", text="t"), asking, "201")
    with subprocess.Popen([*FLEETABLE, "run", "."], stdout=subprocess.DEVNULL) as process:
        try:
            while not (place.server.count and (waiting := json.loads(place.run("approve . --json")))):
                assert process.poll() is None
                time.sleep(0.1)
            yield from ("approve .", f"approve . {waiting[0]['id']}")
            process.wait()
        finally:
            process.kill()
    yield from ("audit .", "audit . --verify", """policy explain . note '{"key": "k", "text": "t"}'""")


TOURS = [results, starting, judging, scanning, probing, ablating, researching, swarming, coworking, funnels, skills]
TOURS += [knowing, guarding]


def describe(tour, place):
    """A tour prepares the folder, and yields the commands to run in it."""
    found = {}
    for line in tour(place):
        status = 1 if line.endswith(CHECK_FAILS) else 0
        line = line.removesuffix(CHECK_FAILS)
        if not line.startswith(("export", "funnel export")):
            line += " --json"
        printed = printed_values(place.run(line, status=status))
        found[line] = entry(path for value in printed for path in key_paths(value))
        assert found[line]["offers"], f"`{line}` printed no keys."
    return found
