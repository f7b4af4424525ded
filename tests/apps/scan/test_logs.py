import json

from fleetable.apps.scan.logs import LogKeys, read_logs

SAID = [{"role": "user", "content": "Book it."}, {"role": "assistant", "content": "Booked."}]


def test_tau_benchs_logs_have_a_trajectory_and_a_reward(tmp_path):
    (tmp_path / "runs.json").write_text(json.dumps([{"reward": reward, "traj": SAID} for reward in (0.0, 1.0)]))
    logs = list(read_logs([tmp_path]))
    assert [(log.task, len(log.turns), log.failed) for log in logs] == [("Book it.", 1, True), ("Book it.", 1, False)]


def test_other_keys_can_be_named(tmp_path):
    (tmp_path / "runs.jsonl").write_text(json.dumps({"run": {"said": SAID}, "won": False, "score": 1}))
    (log,) = read_logs([tmp_path], keys=LogKeys(messages="run.said", success="won"))
    assert (log.task, log.failed) == ("Book it.", True)
