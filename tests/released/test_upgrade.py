"""A released study can be upgraded, even in the middle of a trial."""

import pytest

from fleetable import Study
from tests.released.test_journals import STORED
from tests.released.test_journals import stored as stored

FLEETS = [folder for folder in STORED if folder.name in ("lead", "swarm", "judge", "knowledge")]


@pytest.mark.parametrize("stored", FLEETS, indirect=True, ids=lambda folder: f"{folder.name}-{folder.parent.name}")
def test_an_upgrade_calls_no_model_and_no_trial_then_parts_from_its_journal(stored, server):
    stored.open("half")
    Study(stored.root).freeze(upgrade=True)
    assert server.count == 0
    stored.run(stored.case.work)
    assert {trial["outcome"] for trial in Study(stored.root).trials()} == {"completed"}
    stored.assert_replays()
