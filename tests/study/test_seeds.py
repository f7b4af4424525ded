"""With `model.seed`, each epoch is a sample of its own."""

from fleetable.study.spec.arms import Arm
from tests.support.studies import replays, sums


def seeds(server, system=""):
    return sorted(seen.body["seed"] for seen in server.requests if seen.system == system)


def test_each_epoch_has_its_own_seed_which_all_arms_share(study, server):
    bench = study(items=sums(1), epochs=5, model={"seed": 7}, arms={"terse": {"system": "Be terse."}}).run()
    assert seeds(server) == seeds(server, "Be terse.") == [7, 100_010, 200_013, 300_016, 400_019]
    assert [threat["code"] for threat in bench.compare()["arms"]["terse"]["vs_control"]["threats"]] == ["cost_unknown"]
    assert replays(bench)


def test_no_agent_of_a_parallel_fleet_shares_a_seed_with_one_of_another_epoch(study, server):
    study(items=sums(1), epochs=3, model={"seed": 0}, fleet={"kind": "parallel", "n": 3}).run()
    assert len({seen.body["seed"] for seen in server.requests}) == server.count == 9


def test_later_epochs_that_ran_on_the_first_ones_seed_no_longer_count_and_run_again(study, server, monkeypatch):
    with monkeypatch.context() as as_released:
        as_released.setattr(Arm, "is_seeded", False)
        bench = study(items=sums(1), epochs=3, model={"seed": 7}).run()
    assert [trial["epoch"] for trial in bench.trials()] == [0]
    server.requests.clear()
    assert [trial["epoch"] for trial in bench.run().trials()] == [0, 1, 2]
    assert seeds(server) == [100_010, 200_013]
