"""Input past a stated limit, or just odd, gets a clear refusal from every command, and never a traceback."""

import json
import resource

import pytest

from fleetable import InputError
from fleetable.core import tables
from fleetable.core.yamlfile import read_yaml
from tests.support.commands import command
from tests.support.studies import cli, sums

COMMANDS = ["run", "freeze", "status", "compare", "report", "rescore", "replay"]


def test_an_emoji_as_json_writes_it_reaches_the_model_whole(study, server):
    bench = study(items=sums(1), system="Smile 😀", question="😀")
    assert "\\ud83d\\ude00" in (bench.path / "study.yaml").read_text()
    bench.run()
    assert server.requests[0].system == "Smile 😀"


def test_half_a_character_is_refused_with_its_line(study):
    assert "study.yaml:" in command("run", study(system="\ud83d").path, status=2)


@pytest.mark.parametrize("huge", [1e300, 2**63 - 1, 10**30])
def test_a_huge_number_works_or_is_refused(study, huge):
    limits = ["usd", "tokens", "trial_tokens", "trial_seconds", "turns", "concurrency", "retries", "tool_seconds"]
    price = {"input": 1, "output": 1}
    cases = [{"limits": {name: huge}, "model": {"price": price}} for name in limits]
    cases += [{"model": {name: huge, "price": price}, "limits": {"usd": 1e300}} for name in ("max_tokens", "timeout")]
    cases += [{"model": {"price": {"input": huge, "output": 1}}}, {"epochs": huge}]
    for settings in cases:
        try:
            ending = study(items=sums(1), **settings).run().only()["outcome"]
        except InputError as refusal:
            ending = str(refusal)
        assert ending == "completed" or "study.yaml:" in ending, settings


def test_a_long_yaml_list_is_refused_at_the_limit_and_its_rest_is_never_parsed(tmp_path):
    path = tmp_path / "study.yaml"
    path.write_text("vary:\n" + "- a\n" * 240_000 + "}{ broken")
    with pytest.raises(InputError, match=r"study\.yaml:20001: .*20,000 values"):
        read_yaml(path)


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.json", "rows.csv"])
def test_a_cell_past_the_limit_is_refused_in_every_format(tmp_path, name):
    cell = "x" * (tables.MAX_CELL + 1)
    row = json.dumps({"question": [cell]})
    (tmp_path / name).write_text({"rows.jsonl": row, "rows.json": f"[{row}]", "rows.csv": f"question\n{cell}"}[name])
    with pytest.raises(InputError, match="16,000,000 characters"):
        list(tables.read_table(tmp_path / name, ["question"]))


def test_a_line_of_gigabytes_is_refused_under_a_cap_on_memory(study, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    bench = study()
    with (bench.path / "items.jsonl").open("wb") as file:
        file.truncate(4 * 2**30)  # it is sparse, and takes no room
    done = cli("run", bench.path, status=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)))
    assert "items.jsonl:1: this line is longer than the limit" in done.stderr


@pytest.mark.parametrize("name", [*COMMANDS, "gate"])
def test_every_command_refuses_too_many_trials(study, name):
    bench = study(items=sums(1001), epochs=10_000, margin=0.1, arms={"terse": {"system": "Be terse."}})
    arm = ["terse"] if name == "gate" else []
    assert "past the limit of 20,000,000" in command(name, bench.path, *arm, status=2)


@pytest.mark.parametrize("flags", [True, False])
def test_calibrating_inside_a_studys_folder_is_held_to_its_cap(study, server, monkeypatch, flags):
    bench = study(lambda seen: "VERDICT: PASS", limits={"tokens": 6000})
    rows = [{"input": "Add.", "output": f"It is {n}.", "truth": n % 2 == 0} for n in range(200)]
    bench.write("table.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    bench.write("judge.yaml", json.dumps({"rubric": "Is it good?", "model": server.model()}))
    monkeypatch.chdir(bench.path)
    named = ["--rubric", "Is it good?", "--model", "openai/scripted", "--base-url", f"{server.url}/v1"]
    judge = named if flags else ["--judge", "judge.yaml"]
    assert "of 6,000 tokens" in command("judge", "calibrate", "table.jsonl", "--label", "truth", *judge, status=3)
    assert 0 < sum(seen.size // 4 + 5 for seen in server.requests) <= 6000
