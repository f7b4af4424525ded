import subprocess
import sys

import pytest

from tests.study.test_compare import ARM

SLOW = {"aiohttp", "cedarpy", "jinja2", "matplotlib", "scipy"}


@pytest.mark.parametrize(("name", "unneeded"), [("status", SLOW | {"numpy"}), ("compare", SLOW)])
def test_a_command_that_only_reads_loads_no_slow_library_that_it_does_not_need(study, name, unneeded):
    command = [sys.executable, "-X", "importtime", "-m", "fleetable", name, study(arms=ARM).run().path]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "sqlalchemy" in loaded
    assert loaded & unneeded == set()
