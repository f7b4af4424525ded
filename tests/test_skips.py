import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import pytest
from tests.support.skips import skip_for_good

def test_silent(): pytest.skip()
def test_program(): pytest.skip("gitea is not installed")
def test_package(): pytest.importorskip("no_such_package")
def test_data(): skip_for_good("the data set is private")
"""


@pytest.mark.parametrize(("ci", "failed"), [("", {"silent"}), ("true", {"silent", "program", "package"})])
def test_a_skip_fails_if_it_gives_no_reason_or_ci_could_have_avoided_it(tmp_path, ci, failed):
    (tmp_path / "test_all.py").write_text(TESTS)
    variables = {"CI": ci, "PYTHONPATH": str(Path(__file__).parents[1]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-v", "-p", "tests.support.skips"]
    printed = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True).stdout
    for name in ("silent", "program", "package", "data"):
        assert f"test_{name} {'FAILED' if name in failed else 'SKIPPED'}" in printed
