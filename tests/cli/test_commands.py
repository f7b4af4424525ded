import csv
import io
import json
import subprocess
import sys
from html.parser import HTMLParser

import pyarrow.parquet
import pytest
import typer

from fleetable.cli import app
from tests.support.server import call, error, in_order
from tests.support.studies import add, cli, sums

HOSTILE = "=cmd() <script>alert(1)</script> [bold]$x^2$ \x1b[2J"


class Tags(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.names, self.sources = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.names.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]


def test_from_init_to_a_verdict(tmp_path, server):
    server.script = lambda seen: "42"
    cli("init", tmp_path, "--model", "openai/m", "--base-url", f"{server.url}/v1")
    assert "nothing was written" in cli("init", tmp_path, status=2).stderr
    plan = json.loads(cli("run", tmp_path, "--dry-run", "--json").stdout)
    assert (plan["calls"], plan["usd"], server.count) == (40, None, 0)
    assert plan["detectable_effect"] == pytest.approx(0.343, abs=0.001)
    assert not (tmp_path / "study.lock").exists()
    done = cli("run", tmp_path)
    assert "working against control is inconclusive" in done.stdout
    assert 'system: "Reply with the number alone." → "Work the problem' in done.stdout
    assert "40/40 trials" in done.stderr
    assert "only its control" not in done.stderr
    assert (tmp_path / "report/effect.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / ".fleetable/.gitignore").read_text() == "*\n"
    assert "20/20" in cli("status", tmp_path).stdout
    assert "Frozen as version" in cli("freeze", tmp_path).stdout
    assert "40 of 40 trials replayed exactly" in cli("replay", tmp_path).stdout
    assert json.loads(cli("rescore", tmp_path, "--json").stdout) == json.loads(
        cli("compare", tmp_path, "--json").stdout
    )
    assert server.count == 40


def test_a_run_says_when_it_has_no_arm_or_too_few_items_and_which_scores_should_fall(study):
    bench = study(items=sums(2), scorers=["numeric", {"kind": "exact", "better": "lower"}, "includes"])
    bench.write("arms/x.yaml.txt", "system: Be brief.")
    plan = cli("run", bench.path, "--dry-run")
    assert "needs more items" in plan.stdout
    assert "only its control" in plan.stderr
    done = cli("run", bench.path)
    assert "only its control" in done.stderr
    assert {"exact (lower is better)", "includes"} <= {line.strip() for line in done.stdout.splitlines()}


def test_text_from_users_and_models_stays_text(study):
    bench = study(
        lambda seen: HOSTILE if seen.system else add(seen),
        question=HOSTILE,
        arms={"x": {"system": HOSTILE, "note": HOSTILE}},
    )
    shown = cli("run", bench.path).stdout + cli("show", bench.path, "x", "q3").stdout
    assert "\x1b" not in shown
    assert "[bold]$x^2$" in shown
    page = (bench.path / "report/index.html").read_text()
    assert "script" not in Tags(page).names
    assert "&lt;script&gt;" in page
    assert {source[:5] for source in Tags(page).sources} == {"data:"}
    rows = list(csv.DictReader(io.StringIO(cli("export", bench.path, "--format", "csv").stdout)))
    assert {row["output"] for row in rows if row["arm"] == "x"} == {"'" + HOSTILE}


def test_exports(study):
    bench = study(in_order(call("note", key="a", text="b"), "1"), items=sums(1), tools=["note"]).run()
    line = json.loads(cli("export", bench.path).stdout)
    assert {"arm", "item", "epoch", "outcome", "blame", "output", "scores", "tokens", "usd"} <= line.keys()
    messages = json.loads(cli("export", bench.path, "--format", "messages").stdout)["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "assistant"]
    cli("export", bench.path, "--format", "parquet", "--out", bench.path / "t.parquet")
    assert pyarrow.parquet.read_table(bench.path / "t.parquet")["scores.numeric"].to_pylist() == [1]
    assert '→ note {"key": "a"' in cli("show", bench.path, "control", "q0").stdout
    bench.set(system="new").freeze()
    assert cli("export", bench.path).stdout == ""
    assert json.loads(cli("export", bench.path, "--all").stdout) == line


def test_a_scorer_that_prints_does_not_spoil_the_json(study):
    bench = study(scorers=["s.py:f"]).write(
        "s.py", "import os\nprint('hi')\ndef f(trial):\n    return os.system('echo hi')\n"
    )
    assert json.loads(cli("run", bench.path, "--json").stdout)["metric"] == "f"


def test_exit_status_tells_bad_input_from_a_stop(study, tmp_path):
    assert "no study.yaml" in cli("run", tmp_path, status=2).stderr
    bench = study(lambda seen: error(401))
    assert "Did you mean `control`" in cli("run", bench.path, "contrl", status=2).stderr
    assert "credentials" in json.loads(cli("run", bench.path, "--json", status=3).stdout)["stopped"]


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fleetable", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert all(f"\n  {name} " in done.stdout for name in typer.main.get_command(app).commands)
    assert "typer" in imported
    assert not imported & {"sqlalchemy", "pydantic", "numpy", "aiohttp", "matplotlib"}
