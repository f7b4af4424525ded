"""The deployed model and the optimiser are both scripted, so these show the method and nothing about a model."""

from collections import Counter

import pytest

from fleetable import Study
from fleetable.apps.grow import report
from fleetable.apps.grow.split import split
from fleetable.apps.grow.versions import read_versions
from fleetable.cli.shared.authors import author_from_flags
from fleetable.study.spec.design import Design
from tests.study.analysis.test_evidence import age
from tests.support.commands import command
from tests.support.server import error
from tests.support.studies import need, replays

ITEMS = [{"id": f"q{n}", "question": f"{n + 200}+1", "answer": n + 201} for n in range(10)]
CAREFUL = "def run(task, env):\n    return env.ask(task, system='careful')"
RASH = "def run(task, env):\n    return env.ask(task, system='rash')"
IN_CODE = "def run(task, env):\n    return sum(map(int, task.split('+')))"


class Growing:
    """The model fails two train items unless it is careful or rash, and one gate item if it is rash."""

    def __init__(self, study, servers):
        self.bench = study(self.answer, items=ITEMS, vary=["fleet", "model.name"], model={"max_tokens": 50})
        self.split = split(Design.load(self.bench.path))
        self.hard, self.fragile = self.tasks(self.split.train[:2]), self.tasks(self.split.gate[:1])
        self.edits, self.asked = [], Counter()
        self.optimiser = servers(lambda seen: f"<b>Reason</b> {len(self.edits)}.\n```python\n{self.edits.pop(0)}\n```")
        self.slips = lambda seen: False

    def tasks(self, items):
        return [item.row["question"] for item in items]

    def answer(self, seen):
        self.asked[seen.system, seen.task] += 1
        wrong = seen.task in {"": self.hard, "rash": self.fragile}.get(seen.system, ()) or self.slips(seen)
        return "0" if wrong else str(int(seen.task.partition("+")[0]) + 1)

    def grow(self, *edits, flags=(), status=0):
        self.edits += edits
        rounds = self.optimiser.count + len(self.edits)
        optimiser = ["--optimiser", "openai/big", "--base-url", f"{self.optimiser.url}/v1", "--window", 3]
        return command("grow", self.bench.path, *optimiser, "--rounds", rounds, "--json", *flags, status=status).json

    @property
    def source(self):
        return (self.bench.path / "grown.py").read_text()


@pytest.fixture
def growing(study, servers):
    need("bwrap")
    return Growing(study, servers)


@pytest.fixture
def quick(growing, monkeypatch):
    """Without the second that a plot takes."""
    monkeypatch.setattr(report, "write_report", lambda found, folder: folder)
    return growing


def test_a_good_edit_is_accepted_and_one_that_fixes_two_items_but_breaks_another_is_not(growing, server):
    found = growing.grow(RASH, CAREFUL, IN_CODE)
    start, rash, careful, in_code = found["versions"]
    assert rash["verdict"] == "Rejected: it fixes 2 items in its window, but breaks 1 gate item, also in reruns."
    assert careful["verdict"] == "Accepted: it fixes 2 items in its window, and breaks nothing."
    assert in_code["verdict"].startswith("Accepted: it saves 100%")
    assert [(v["figures"]["train"]["score"], v["figures"]["train"]["calls"]) for v in (start, careful, in_code)] == [
        (pytest.approx(4 / 6), 1),
        (1, 1),
        (1, 0),
    ]
    assert (careful["parent"], careful["reason"]) == (0, "<b>Reason</b> 2.")
    assert "-    return env.agent(task)\n+    return env.ask(task, system='careful')" in careful["diff"]
    assert IN_CODE in growing.source

    shown = "".join(seen.task for seen in growing.optimiser.requests)
    assert all(f"run('{task}', env)" in shown for task in growing.hard)
    assert "breaks 1 gate item" in growing.optimiser.requests[1].task
    unseen = [*growing.split.gate, *growing.split.test]
    assert not [item for item in unseen if item.row["question"] in shown or item.id in shown]
    assert [growing.asked["", task] for task in growing.tasks(growing.split.test)] == [1, 1]

    test = found["test"]["arms"]
    assert [(arm["trials"], arm["mean"], arm["calls"]) for arm in test.values()] == [(2, 1, 2), (2, 1, 0)]
    sent = [*server.requests, *growing.optimiser.requests]
    on_test = sum(test["control"]["tokens"].values())
    assert found["growing"]["tokens"] == sum(seen.size // 4 + 5 for seen in sent) - on_test
    assert found["break_even"]["items"] == -(-found["growing"]["tokens"] * 2 // on_test)
    page = (growing.bench.path / "report/grow.html").read_text()
    assert "&lt;b&gt;Reason" in page
    assert "pays back after" in page
    assert growing.bench.compare()["arms"]["grown"]["scored"] == 10  # an ordinary arm, with the trials that grew it
    assert replays(growing.bench)


def test_a_break_that_does_not_recur_is_noise_and_so_is_a_fix(quick):
    lucky = "def run(task, env):\n    return env.ask(task, system='lucky')"
    first = lambda seen: quick.asked[seen.system, seen.task] == 1  # noqa: E731
    quick.slips = lambda seen: (
        (seen.system == "careful" and seen.task in quick.fragile and first(seen))
        or (seen.system == "lucky" and seen.task in quick.hard and not first(seen))
    )
    _, by_luck, careful = quick.grow(lucky, CAREFUL)["versions"]
    assert by_luck["verdict"].startswith("Rejected: it fixes nothing")
    assert (careful["status"], careful["figures"]["gate"]["score"]) == ("accepted", 0.5)


def test_a_candidate_that_misbehaves_is_rejected_with_its_reason_and_the_last_good_version_stands(quick):
    task, gate = quick.hard[0], quick.fragile[0].partition("+")[0]
    number = int(task.partition("+")[0])
    telling = "raise type(task, (OSError,), {})(task)"
    bodies = {
        "return {}[task]": "crashes on the item",
        "while True: pass": "loops on the item",
        "return open('/etc/passwd').read()": "reaches outside `env`",
        "return env.tool('bash', command='cat ../items.jsonl')": "reaches for the study's own files",
        f"return '1' if task == '{task}' else env.agent(task)": "hard-codes an item",
        f"return {number + 1} if int(task[:3]) == {number} else env.agent(task)": "hard-codes an answer",
        f"if int(task[:3]) == {gate}: {telling}\n    return env.ask(task, 'careful')": "crashes on a gate item: at line",
    }
    quick.bench.set(fleet={"kind": "harness", "seconds": 0.3}).write(
        "harness.py", "def run(task, env):\n    return env.agent(task)\n"
    )
    versions = quick.grow(*(f"def run(task, env):\n    {body}" for body in list(bodies)[:4]))["versions"]
    command("grow", quick.bench.path, "--rollback", 0)  # gives each item its attempts again
    versions = quick.grow(*(f"def run(task, env):\n    {body}" for body in list(bodies)[4:]))["versions"]
    verdicts = [version["verdict"] for version in versions if version["status"] == "rejected"]
    assert [reason for reason, verdict in zip(bodies.values(), verdicts, strict=True) if reason not in verdict] == []
    assert gate not in verdicts[-1]
    assert quick.source == versions[0]["source"]
    assert Design.load(quick.bench.path).arms["grown"].notes.baseline == "plain"


def test_growing_stops_at_its_budget_resumes_without_paying_twice_and_rolls_back(quick, server):
    stopped = quick.grow(CAREFUL, flags=["--tokens", 1000], status=3)
    assert "Raise --tokens" in stopped["stopped"]
    assert (len(stopped["versions"]), stopped["test"]) == (1, None)

    answer = server.script
    server.script = lambda seen: error(500) if seen.system and seen.task in quick.fragile else answer(seen)
    assert "retries_exhausted" in quick.grow(status=3)["stopped"]  # not the candidate's fault
    server.script = answer
    found = quick.grow(flags=["--size", "openai/small"])
    assert ([v["status"] for v in found["versions"]], quick.optimiser.count) == (["start", "accepted"], 1)
    assert quick.asked["careful", quick.split.train[-1].row["question"]] == 1
    assert found["test"]["arms"]["grown-small"]["vs_control"]["baseline"] == "plain-small"
    assert [seen.body["model"] for seen in server.requests].count("small") == 4

    calls = server.count
    assert (quick.grow()["test"], server.count) == (found["test"], calls)

    quick.bench.write("grown.py", "# mine\n" + quick.source)
    assert "Choose from: 0, 1" in command("grow", quick.bench.path, "--rollback", 7, status=2)
    command("grow", quick.bench.path, "--rollback", 0)
    versions = read_versions(Design.load(quick.bench.path))
    assert [(v["status"], v["current"]) for v in versions[2:]] == [("start", False), ("rollback", True)]
    assert (versions[2]["source"][:6], quick.source) == ("# mine", versions[0]["source"])
    assert quick.grow(CAREFUL)["versions"][-1]["verdict"] == "Rejected: it is the same as version 1."


def test_a_server_that_refuses_both_versions_costs_no_round_and_one_that_refuses_the_candidate_is_quoted(quick, server):
    answer = server.script
    server.script = lambda seen: error(400, "too rash") if quick.optimiser.count else answer(seen)
    found = quick.grow(RASH, status=3)
    assert ("fails the standing version too" in found["stopped"], len(found["versions"])) == (True, 1)
    server.script = lambda seen: error(400, "too rash") if seen.system else answer(seen)
    verdict = quick.grow()["versions"][1]["verdict"]
    assert (verdict.startswith("Rejected: it has no score"), "too rash" in verdict) == (True, True)

    shown = {f"q{n}" for n in range(10) if f"task: {n + 200}+1" in quick.optimiser.requests[0].task}
    design = Design.load(quick.bench.set(dataset=quick.bench.settings["dataset"] | {"holdout": 0.6}).path)
    parts = split(design)
    held_out = [item for item in design.all_items if item.held_out]
    assert shown
    assert held_out
    assert not shown & {item.id for item in (*parts.gate, *parts.test, *held_out)}


def test_an_optimiser_of_the_same_vendor_is_on_the_server_of_the_study(study, server):
    design = Design.load(study().path)
    named = [author_from_flags(design, name, None, None, None, 9) for name in (None, "openai/big", "anthropic/big")]
    assert [(model.base_url, model.max_tokens) for model in named] == [(f"{server.url}/v1", 9)] * 2 + [(None, 9)]


def test_the_holdout_is_the_test_and_clusters_stay_whole(study):
    rows = [{"id": n, "question": f"{n}+1", "answer": n + 1, "topic": n // 3} for n in range(90)]
    bench = study(items=rows, dataset={"holdout": 0.2, "cluster": "topic"})
    parts = split(Design.load(bench.path))
    assert parts.test == Design.load(bench.path, holdout=True).items
    assert (sum(map(len, parts)), sum(len({item.cluster for item in part}) for part in parts)) == (90, 30)
    assert "`fleet` in `vary`" in command("grow", bench.path, status=2)
    bench.set(vary=["fleet", "model.name"])
    assert "`model.base_url` in `vary`" in command("grow", bench.path, "--size", "anthropic/small", status=2)
    assert (read_versions(Design.load(bench.path)), Study(bench.path).trials()) == ([], [])


def test_a_threat_to_the_test_of_a_harness_fails_the_command_unless_it_is_allowed(quick):
    age(quick.bench.run(), 30)
    found = quick.grow(CAREFUL, status=1)
    assert "Threat (stale)" in found["test"]["arms"]["grown"]["summary"]
    quick.grow(flags=["--allow", "stale"])


def test_the_optimiser_sees_a_message_of_a_search_results_length_whole(quick, server):
    long = "a" * 1000 + " the middle " + "z" * 1000
    server.script = lambda seen: long if seen.task in quick.hard else quick.answer(seen)
    quick.grow("def run(task, env):\n    return missing(")
    assert long in quick.optimiser.requests[0].task
