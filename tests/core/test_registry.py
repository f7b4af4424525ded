import ast
import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import fleetable
from fleetable import InputError
from fleetable.core.plugin import installed_plugins
from fleetable.core.registry import Registry
from fleetable.scoring import command
from fleetable.study.spec.design import Design
from tests.support.extending import Machines, examples
from tests.support.server import Say, call, in_order
from tests.support.studies import need, replays, sums

UV = Path(sys.executable).with_name("uv") if Path(sys.executable).with_name("uv").exists() else "uv"

LENGTH = """
import fleetable

class Length(fleetable.Scorer):
    natural_range = None
    per: int = 1

    def score(self, trial):
        return len(trial.output) * self.per
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a package by writing its metadata."""

    def write(name, entry_points):
        info = tmp_path / "site" / f"{name}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(entry_points)
        monkeypatch.syspath_prepend(info.parent)

    return write


def writes_the_file(seen):
    """Asks who owns the file that its task names, and writes the answer into it."""
    role, text = seen.turns[-1]
    file = seen.texts("user")[-1]
    if role == "user":
        return Say(calls=[("owner", {"path": file})])
    if text in ("docs", "platform"):
        return Say(calls=[("bash", {"command": f"echo {text} > {file}"})])
    return "Done."


@pytest.mark.real
def test_the_package_in_the_docs_installs_and_runs_its_study(study, server, tmp_path, monkeypatch):
    files = examples()
    settings = YAML(typ="safe").load(files.pop("study.yaml"))
    for name, text in files.items():
        (tmp_path / "acme" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "acme" / name).write_text(text)
    pip = [UV, "pip", "install", "-q", "--python", sys.executable, "--no-deps", "--target", tmp_path / "site"]
    subprocess.run([*pip, tmp_path / "acme"], check=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("ACME_API_KEY", "key-of-acme")
    machines = Machines(tmp_path / "machines")
    settings["sandbox"]["options"]["login"] = machines.login
    settings["model"] = {"name": settings["model"], "base_url": f"{server.url}/v1"}
    requests = []

    def script(seen):
        requests.append(seen)
        return writes_the_file(seen)

    bench = study(script, items=[{"id": "one", "question": "a.md\nb.py\nc.py"}]).set(**settings)
    bench.write("start/kept", "").write("hidden/one/fails", "test -e nothing").write("hidden/one/kept", "test -e kept")
    bench.write("hidden/one/a", "grep docs a.md").write("hidden/one/b", "grep platform b.py && grep platform c.py")
    trial = bench.run().only()

    assert (trial["outcome"], trial["scores"], trial["reasons"]) == (
        "completed",
        {"checks": 0.75},
        {"checks": "failed: fails"},
    )
    assert {seen.headers["Authorization"] for seen in requests} == {"Bearer key-of-acme"}
    assert any("platf" in seen.texts("tool") for seen in requests)
    assert not machines.running()
    assert replays(bench)
    plugins = installed_plugins(Design.load(bench.path).settings)
    assert {plugin.name for plugin in plugins} == {"crew", "checks", "brief", "ssh", "owner", "acme"}
    assert {(plugin.distribution, plugin.version) for plugin in plugins} == {("acme", "1.4.0")}
    assert json.loads((bench.path / "study.lock").read_text())["plugins"] == {"acme": "1.4.0"}


def test_the_command_scorer_and_the_examples_use_only_public_names():
    sources = [inspect.getsource(command), *(text for name, text in examples().items() if name.endswith(".py"))]
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("fleetable")]
    attributes = [(ast.unparse(node.value), node.attr) for node in nodes if isinstance(node, ast.Attribute)]
    used = {alias.name for node in imports for alias in node.names}
    used |= {name for owner, name in attributes if owner == "fleetable"}
    assert {"Scorer", "Fleet", "RemoteSandbox"} <= used <= set(fleetable.__all__)
    assert not [name for owner, name in attributes if name.startswith("_") and owner != "self"]


def test_a_class_in_a_file_gets_typed_settings_and_the_lock_covers_its_file(study):
    bench = study(items=sums(1), scorers=[{"kind": "s.py:Length", "per": "3"}]).write("s.py", LENGTH)
    assert bench.run().only()["scores"] == {"Length": 3}
    with pytest.raises(InputError, match=r"s\.py: edited"):
        bench.write("s.py", LENGTH + "# changed").run()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scorers": [{"kind": "s.py:Length", "per": "many"}]}, r"study.yaml:\d+: `scorers\[0\].per`: should be"),
        ({"scorers": [{"kind": "s.py:Length", "pre": 1}]}, "unknown key. Did you mean `per`"),
        ({"fleet": "s.py:Length"}, "should be a function, or a subclass of `fleetable.Fleet`"),
        ({"scorers": ["other.py:Length"]}, "Name the file that defines it"),
        ({"scorers": ["s.py:length"]}, "no function or class `length`. Did you mean `Length`"),
        ({"sandbox": {"options": {"size": 1}}}, "`auto` takes no options"),
    ],
)
def test_a_class_that_does_not_fit_is_refused_before_any_call(study, server, settings, message):
    bench = study(**settings).write("s.py", LENGTH).write("other.py", "from s import Length")
    with pytest.raises(InputError, match=message):
        bench.run()
    assert server.count == 0


def test_a_scorers_sandbox_is_a_copy_that_it_can_read_and_write(study):
    need("bwrap")
    scorer = """
        import fleetable

        async def score(trial):
            async with trial.sandbox(answer="another") as sandbox:
                await sandbox.write("new/file", b"written ")
                await sandbox.exec('cat new/file state "$FLEETABLE_ANSWER" > all; rm state')
                left = await sandbox.read("all")
            async with trial.sandbox(untouched=True) as sandbox:
                at_first = await sandbox.read("state")
            seen = [left.decode(), at_first.decode(), (trial.workspace / "state").read_text()]
            return fleetable.Score(1, "|".join(seen), curve=[(0, 0), (2, 1)])
    """
    script = in_order(call("write_file", path="state", content="changed "), "1")
    bench = study(script, items=sums(1), tools=["write_file"], workspace="start", scorers=["s.py:score"])
    reason = bench.write("start/state", "seed").write("s.py", scorer).run().only()["reasons"]["score"]
    assert reason == "at 0 units: 0\nat 2 units: 1\nwritten changed another|seed|changed"


def test_a_file_of_functions_does_not_run_when_a_study_is_only_opened(study):
    bench = study(scorers=["s.py:score"]).write("s.py", "import not_installed_anywhere\ndef score(trial): return 1")
    assert Design.load(bench.path).metric.label == "score"


def test_a_builtin_name_wins_and_is_imported_only_when_it_is_used(install):
    install("other", "[test.things]\ndumps = pickle:dumps\nloads = pickle:loads\n")
    things = Registry("thing", "test.things", {"dumps": "json:dumps", "absent": "not_installed_anywhere:name"})
    assert "absent" in things
    assert things.load("dumps") is json.dumps
    assert things.installed("dumps") is None
    assert things.installed("loads") == ("test.things", "loads", "other", "1.0")
    assert "Did you mean `loads`?" in things.unknown("lods")


def test_a_name_that_two_packages_provide_is_refused(install):
    install("one", "[test.things]\nloads = pickle:loads\n")
    install("two", "[test.things]\nloads = json:loads\n")
    with pytest.raises(InputError, match=r"one 1\.0 and two 1\.0 each provide a thing named `loads`"):
        Registry("thing", "test.things").load("loads")


def test_a_funnel_stage_a_world_and_a_policy_can_come_from_a_package(install, study, tmp_path):
    groups = {"stages": "odd = parts:odd", "worlds": "vote = parts:Vote", "policies": "aye = parts:aye"}
    install("parts", "".join(f"[fleetable.{group}]\n{line}\n" for group, line in groups.items()))
    (tmp_path / "site/parts.py").write_text(
        "import fleetable\n"
        "def odd(candidate): return candidate['n'] % 2 == 1\n"
        "def aye(seat): return 'aye'\n"
        "class Vote(fleetable.World):\n"
        "    def cast(self): return ['ann']\n"
        "    async def play(self, stage): return '1'\n"
        "    def measure(self): return {}\n"
    )
    world = study(items=sums(1), fleet={"kind": "world", "world": "vote", "seats": {"ann": "aye"}})
    assert world.run().only()["output"] == "1"
    assert [plugin.name for plugin in installed_plugins(Design.load(world.path).settings)] == ["aye", "vote"]

    stages = [{"name": "odd", "kind": "filter", "code": "odd"}]
    funnel = study(items=sums(1), fleet={"kind": "funnel", "candidates": "rows.jsonl", "stages": stages})
    funnel.write("rows.jsonl", '{"id": "a", "n": 1}\n{"id": "b", "n": 2}\n')
    assert json.loads(funnel.run().only()["output"])["shortlist"] == ["a"]
