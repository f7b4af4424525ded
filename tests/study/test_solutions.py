"""`check` on a study's own hidden tests."""

import pytest

from fleetable.core.errors import InputError
from fleetable.core.tasks import run_blocking
from fleetable.study.run.solutions import check_solutions
from fleetable.study.spec.design import Design
from tests.support.studies import cli, need, sums

TESTS = {
    "kind": "command",
    "run": '[ "$(cat sum "$FLEETABLE_ANSWER" 2>/dev/null)" = "{{ answer }}" ] || [ {{ id }} = q0 ]',
}


def problems(bench):
    need("bwrap")
    return {item.item: item.problems for item in run_blocking(check_solutions(Design.load(bench.path))).items}


@pytest.mark.parametrize("solution", [{"answer": "2"}, {"run": "echo 2 > sum"}, {"files": "solved"}])
def test_a_solution_that_fails_and_a_test_that_passes_nothing_are_named(study, server, solution):
    bench = study(items=sums(3), scorers=[TESTS | {"solution": solution}]).write("solved/sum", "2")
    assert problems(bench) == {"q0": ["doing nothing passes"], "q1": [], "q2": ["its solution fails"]}
    assert server.count == 0
    assert not (bench.path / ".fleetable").exists()


def test_the_command_fails_on_a_faulty_item_and_says_what_it_could_not_try(study):
    need("bwrap")
    said = cli("check", study(items=sums(2), scorers=[TESTS]).path, status=1).stdout
    assert "q0: doing nothing passes" in said
    assert "has no `solution`" in said


def test_a_study_with_no_hidden_tests_is_refused(study):
    with pytest.raises(InputError, match="no hidden tests"):
        problems(study())
