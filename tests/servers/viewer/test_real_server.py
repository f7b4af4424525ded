"""The viewer beside a run on llama.cpp's own server, which goes away midway."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fleetable.report.numbers import money
from tests.servers.viewer.test_server import items
from tests.support import stacks
from tests.support.studies import Bench, need, sums

SCORER = '''
    import pathlib, time

    def waits(trial):
        """Holds the run after its first trial, until the test lets it go on."""
        while not pathlib.Path(GO_ON).exists():
            time.sleep(0.05)
        return True
'''


@pytest.mark.real
@pytest.mark.timeout(900)
def test_live_spend_is_what_the_server_billed_and_trials_lost_to_it_name_the_cause(tmp_path, viewers):
    need(stacks.LLAMA_SERVER)
    go_on, shown = tmp_path / "go-on", []
    with ThreadPoolExecutor() as pool:
        try:
            with stacks.llama_server(stacks.weights("135M"), context=512) as url:
                model = stacks.settings(url, "chat", max_tokens=12, price={"input": 1000, "output": 1000})
                limits = {"usd": 5, "concurrency": 1, "retries": 1}
                bench = Bench(tmp_path / "study", model, sums(3), scorers=["s.py:waits"], limits=limits)
                viewer = viewers(bench.write("s.py", SCORER.replace("GO_ON", repr(str(go_on)))).path)
                run = pool.submit(bench.run)
                while "1 of 3" not in (words := viewer.ask("/").words):
                    assert not run.done(), run.result()
                    shown.append(re.search(r"Money (\S+) spent", words)[1])
                    time.sleep(0.2)
                (first,) = bench.trials()
                billed = money((first["tokens"]["input"] + first["tokens"]["output"]) / 1000)
                viewer.until("/", f"Money {billed} spent of $5.00 Tokens")
        finally:
            go_on.touch()
        run.result()
    assert set(shown) <= {"$0.00", billed}  # The reservation, which is several times that, never showed as spent.
    page = viewer.until("/", f"3 of 3 Money {billed} spent")
    assert re.search(r"2 retries_exhausted the stack's: lost .*127\.0\.0\.1", page.words)
    assert len(items(viewer, page.link("2 retries_exhausted").partition("?")[2])) == 2
