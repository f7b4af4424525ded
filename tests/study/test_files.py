"""Files that a study's own code reads: frozen by `files:`, and otherwise noticed when they change."""

import pytest

from fleetable import InputError
from tests.support.server import call
from tests.support.studies import sums

TOOLS = '''
    import sqlite3
    from pathlib import Path

    HERE = Path(__file__).parent
    AT_IMPORT = (HERE / "data/early.txt").read_text()

    def look() -> str:
        """Look the answer up."""
        with open(HERE / "log.txt", "a") as log:
            log.write("looked")
        (HERE / "log.txt").read_text()
        sqlite3.connect(HERE / "data/rows.db").close()
        return (HERE / "db.txt").read_text()
'''


@pytest.fixture
def bench(study):
    bench = study(lambda seen: seen.last if seen.turn else call("look"), items=sums(1), tools=["tools.py:look"])
    return bench.write("tools.py", TOOLS).write("db.txt", "1").write("data/early.txt", "").write("data/rows.db", "")


@pytest.mark.parametrize("name", ["db.txt", "data/early.txt", "data/rows.db"])
def test_each_run_warns_of_a_changed_file_that_the_code_read_and_of_no_other(bench, caplog, name):
    bench.write("notes.txt", "a").run().write("notes.txt", "b").write("log.txt", "").run()
    assert not caplog.messages
    bench.write(name, "2").run().run()
    assert [message.partition(" changed after")[0] for message in caplog.messages] == [name, name]


def test_a_listed_file_is_frozen_and_an_accepted_edit_runs_the_trials_again(bench, caplog):
    assert bench.set(files=["db*.txt", "data"]).run().only()["scores"] == {"numeric": 1}
    with pytest.raises(InputError, match=r"db\.txt: edited"):
        bench.write("db.txt", "2").run()
    assert bench.freeze()["arms"]["control"]["run"] == 1
    assert bench.run().only()["scores"] == {"numeric": 0}
    assert not caplog.messages
    with pytest.raises(InputError, match=r"data/more\.txt: now used"):
        bench.write("data/more.txt", "").run()


def test_a_wide_pattern_leaves_out_what_a_run_writes(study, server):
    study(files="**").run().arm("terse", {"system": "Be terse."}).run()
    assert server.count == 8


def test_a_pattern_that_matches_nothing_is_refused_and_no_arm_may_vary_the_list(study):
    with pytest.raises(InputError, match=r"study\.yaml:\d+: .*`db\.txt` matches no file"):
        study(files=["db.txt"]).run()
    with pytest.raises(InputError, match="all arms must share `files`"):
        study(vary=["files"]).run()
