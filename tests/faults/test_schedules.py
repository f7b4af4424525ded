"""A fault outside the model can withhold a verdict, and never change one.

`python -m benchmarks.faults --schedules N` runs more schedules, and `--seed N` starts from another.
"""

import pytest

from tests.support.faults.checks import check, running_services
from tests.support.faults.schedules import FLEETS, KINDS, draw
from tests.support.studies import need


def _covering_seeds():
    """The first seeds that between them have every fleet, and a fault of every dependency."""
    wanted = {*FLEETS, *KINDS}
    for seed in range(10_000):
        schedule = draw(seed)
        has = {schedule.fleet, *(fault.dependency for run in schedule.runs for fault in run.faults)}
        if has & wanted:
            wanted -= has
            yield seed
        if not wanted:
            return
    raise AssertionError(f"no schedule has {wanted}")


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    need("bwrap")
    with running_services(tmp_path_factory.mktemp("services")) as running:
        yield running


@pytest.mark.parametrize("seed", list(_covering_seeds()))
def test_no_fault_changes_a_score_and_a_retry_reaches_the_true_result(seed, services):
    check(draw(seed), services)
