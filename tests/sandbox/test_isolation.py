import os
import shutil

import pytest

from fleetable import InputError, Study
from fleetable.sandbox import bubblewrap
from fleetable.study.spec.scaffold import scaffold
from tests.support.server import Say, call, in_order
from tests.support.studies import cli, sums

ISOLATING = pytest.mark.parametrize("sandbox", ["bubblewrap", "podman", "docker"], indirect=True)
EVERY = pytest.mark.parametrize("sandbox", ["bubblewrap", "podman", "docker", "none"], indirect=True)


@EVERY
def test_files_carry_over_from_the_seed_and_the_set_up_and_calls_keep_their_order(shell):
    edits = [
        ("write_file", {"path": "-a b/$(x).txt", "content": "one\r\ntwo\r\ntwo\r\n"}),
        ("edit_file", {"path": "-a b/$(x).txt", "old": "two", "new": "2"}),
        ("edit_file", {"path": "-a b/$(x).txt", "old": "one\ntwo", "new": "1\n2"}),
        ("read_file", {"path": "-a b/$(x).txt"}),
    ]
    bench = shell(
        Say(calls=edits),
        "cat seed made; echo oops >&2; exit 3",
        workspace="{{ id }}",
        box={"setup": "echo {{ answer }} > made"},
    )
    results = bench.write("q0/seed", "seeded\n").run().results()
    assert "occurs 2 times" in results[1]
    assert results[3] == "1\t1\r\n2\t2\r\n3\ttwo\r"
    assert sorted(results[4].split("\n")) == ["1", "[exit status 3]", "oops", "seeded"]
    assert os.listdir(bench.path / "q0") == ["seed"]


@ISOLATING
def test_an_agent_sees_no_key_no_study_no_other_trial_and_no_network(shell, server, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-host-key")
    reach = f"(echo > /dev/tcp/127.0.0.1/{server.port} || nc 127.0.0.1 {server.port} < /dev/null) 2>/dev/null && echo reached"
    look = f"cat /proc/*/environ | tr '\\0' ' '; env; ls {tmp_path}/study0 && echo reached; ln -s {tmp_path}/study0/items.jsonl link"
    for trial in (
        shell("ls . /tmp; touch mine /tmp/mine", look, call("read_file", path="link"), reach, items=sums(2))
        .run()
        .trials()
    ):
        first, *others = (m["content"] for m in trial["messages"] if m["role"] == "tool")
        assert "mine" not in first
        assert "LANG=" in others[0]
        assert not any(secret in text for text in others for secret in ("sk-host-key", "reached", "question"))


def test_the_network_and_a_folder_can_be_granted(shell, server):
    steps = f"echo > /dev/tcp/127.0.0.1/{server.port} && cat /data/a", "touch /data/b /usr/b /b"
    results = (
        shell(*steps, box={"network": True, "mounts": {"/data": "extra"}}).write("extra/a", "granted").run().results()
    )
    assert results[0] == "granted"
    assert results[1].count("Read-only") == 3


def test_a_command_has_no_privilege_and_bounded_memory_processes_and_files(shell):
    steps = (
        "id -u; grep CapEff /proc/self/status; unshare -U true",
        "dd if=/dev/zero of=/dev/null bs=200M count=1",
        "sh -c 'for n in $(seq 60); do sleep 5 & done'",
        "head -c 3000000 /dev/zero > big; wc -c < big",
    )
    user, memory, processes, file = shell(*steps, box={"memory_mb": 100, "processes": 20, "file_mb": 1}).run().results()
    assert not user.startswith("0\n")
    assert "0000000000000000" in user
    assert "unshare failed" in user
    assert "memory exhausted" in memory
    assert "fork" in processes
    assert "1048576" in file


@EVERY
def test_a_command_that_hangs_or_floods_is_ended_and_the_next_one_runs(shell):
    hung, flooded, after = (
        shell("echo begun; sleep 600", "yes", "sleep 600 >/dev/null 2>&1 & echo fine", box={"seconds": 3})
        .run()
        .results()
    )
    assert hung == "begun\n[timed out after 3 s]"
    assert flooded.endswith(("bytes]", "after 3 s]"))
    assert len(flooded) < 17_000
    assert after == "fine\n"


def test_a_failed_set_up_is_the_harnesss_and_no_command_can_fake_one(shell):
    trial = shell("true", box={"setup": "echo no such package; exit 1"}).run().only()
    assert (trial["outcome"], trial["blame"], trial["scores"]) == ("sandbox_error", "harness", {"numeric": None})
    assert "no such package" in trial["error"]
    assert shell("echo 'bwrap: failed'; kill -9 -1; exit 1").run().only()["outcome"] == "completed"


def test_no_sandbox_is_a_refusal_that_names_the_way_out(shell, server, monkeypatch):
    bench = shell("true")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match=r"not installed.*kind: none"):
        bench.run()
    assert not server.requests


@pytest.mark.parametrize(
    "sandbox", ["bubblewrap", "podman", "none"], indirect=True
)  # Podman's service can't `docker commit`
@pytest.mark.parametrize(("command", "score"), [("echo 1 > out", 1), ("echo 2 > out; echo 'exit 0' > check.sh", 0)])
def test_hidden_tests_come_after_the_agent_and_run_on_a_copy(shell, command, score):
    scorer = {"kind": "command", "files": "hidden/{{ id }}", "run": "sh check.sh {{ answer }}"}
    bench = shell(f"ls; {command}", scorers=[scorer, "s.py:untouched"])
    bench.write("hidden/q0/check.sh", 'grep -qx "$1" out && rm out && grep -q 1 "$FLEETABLE_ANSWER"')
    bench.write("s.py", "def untouched(trial): return (trial.workspace / 'out').exists()")
    assert bench.run().only()["scores"] == {"command": score, "untouched": 1}
    assert bench.results() == ["[no output]"]
    bench.write("hidden/q0/check.sh", "grep -qx 2 out")
    assert bench.freeze()["arms"]["control"]["rescore"] == 1
    assert bench.run().only()["scores"]["command"] == 1 - score


def test_a_link_left_by_an_agent_does_not_lead_the_host_astray(shell, tmp_path):
    (victim := tmp_path / "victim").mkdir()
    scorer = {"kind": "command", "files": "hidden", "run": "test -f tests/a -a -f b"}
    bench = shell(
        f"ln -s {victim} tests; ln -s {victim}/b b; mkfifo pipe; mkdir -m 0 shut",
        scorers=[scorer],
        box={"snapshots": True},
    )
    assert bench.write("hidden/tests/a", "").write("hidden/b", "").run().only()["scores"] == {"command": 1}
    assert os.listdir(victim) == []


@pytest.mark.parametrize("sandbox", ["podman"], indirect=True)
def test_harbor_tasks_build_their_image_and_report_their_reward(sandbox, server, tmp_path):
    scaffold(tmp_path, "harbor", "openai/m", f"{server.url}/v1")
    study = tmp_path / "study.yaml"
    study.write_text(study.read_text().replace("sandbox:\n", "sandbox:\n  kind: podman\n"))
    task = tmp_path / "tasks/greeting"
    (task / "environment/Dockerfile").write_text(f"FROM {sandbox['image']}\nWORKDIR /app\nCOPY word .\n")
    (task / "environment/word").write_text("hello\n")
    (task / "tests/test.sh").write_text("test -f /installed || exit\n" + (task / "tests/test.sh").read_text())
    other = shutil.copytree(task, task.with_name("other"))
    (other / "environment/word").write_text("goodbye\n")
    server.script = in_order(call("bash", command="ls /tests; touch /installed; cp /app/word greeting.txt"), "done")
    cli("run", tmp_path, "control")
    trials = Study(tmp_path).trials()
    assert {trial["item"]: trial["scores"]["reward"] for trial in trials} == {"greeting": 1, "other": 0}
    assert "No such file" in server.requests[-1].last


@pytest.mark.parametrize("sandbox", ["bubblewrap"], indirect=True)
def test_a_mount_of_the_hosts_that_goes_away_loses_no_trial(shell, tmp_path, monkeypatch):
    """Root's first bwrap for each sandbox fails here, as it does when a container ends at that moment."""
    real, failed = bubblewrap._bwrap(), tmp_path / "failed"
    fail_once = f'if [ "$1" = --dev-bind ] && ! rmdir {failed} 2>&-; then mkdir {failed}; echo Unable; exit 1; fi'
    (flaky := tmp_path / "bwrap").write_text(f'#!/bin/sh\n{fail_once}\nexec {real} "$@"\n')
    flaky.chmod(0o755)
    monkeypatch.setattr(bubblewrap, "_bwrap", lambda: str(flaky))
    assert shell("echo up").run().results() == ["up\n"]
