import json

from fleetable.apps.scan.logs import read_logs

SAID = [{"role": "user", "content": "Book it."}, {"role": "assistant", "content": "Booked."}]


def test_tau_benchs_logs_have_a_trajectory_and_a_reward(tmp_path):
    (tmp_path / "runs.json").write_text(json.dumps([{"reward": reward, "traj": SAID} for reward in (0.0, 1.0)]))
    logs = list(read_logs([tmp_path]))
    assert [(log.task, len(log.turns), log.failed) for log in logs] == [("Book it.", 1, True), ("Book it.", 1, False)]
