"""The viewer beside a run on llama.cpp's own server, which refuses the one item that has an image."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fleetable.report.numbers import money
from fleetable.study.spec.design import Design
from tests.servers.viewer.test_server import items
from tests.support import stacks
from tests.support.images import data_url, picture
from tests.support.studies import Bench, need, sums

SCORER = '''
    import pathlib, time

    def waits(trial):
        """Holds the run after its first trial, until the test lets it go on."""
        while not pathlib.Path(GO_ON).exists():
            time.sleep(0.05)
        return True
'''


def billed(bench):
    """What the server's own counts of tokens come to."""
    counts = [trial["tokens"][kind] or 0 for trial in bench.trials() for kind in ("input", "cached", "output")]
    return money(sum(counts) / 1000)


@pytest.mark.real
@pytest.mark.timeout(900)
def test_live_spend_is_what_the_server_billed_and_trials_lost_to_it_name_the_cause(tmp_path, viewers):
    need(stacks.LLAMA_SERVER)
    go_on, shown = tmp_path / "go-on", []
    with stacks.llama_server(stacks.weights("135M"), context=512) as url, ThreadPoolExecutor() as pool:
        model = stacks.settings(url, "chat", max_tokens=12, price={"input": 1000, "output": 1000})
        rows, limits = [row | {"photo": ""} for row in sums(3)], {"usd": 50, "concurrency": 1, "retries": 1}
        bench = Bench(tmp_path / "s", model, rows, scorers=["s.py:waits"], limits=limits, dataset={"images": "photo"})
        last = Design.load(bench.write("s.py", SCORER.replace("GO_ON", repr(str(go_on)))).path).items[-1].id
        bench.items([row | {"photo": data_url(picture("red", (8, 8)))} if row["id"] == last else row for row in rows])
        viewer, run = viewers(bench.path), pool.submit(bench.run)
        try:
            while "1 of 3" not in (words := viewer.ask("/").words):
                assert not run.done(), run.result()
                shown.append(re.search(r"Money (\S+) spent", words)[1])
                time.sleep(0.2)
            viewer.until("/", f"Money {billed(bench)} spent of $50.00 Tokens")
            assert set(shown) <= {"$0.00", billed(bench)}  # The reservation, which is larger, never showed as spent.
        finally:
            go_on.touch()
        run.result()
    page = viewer.until("/", f"3 of 3 Money {billed(bench)} spent of $50.00 Tokens")
    assert re.search(r"the stack's: lost .*image input is not supported", page.words)
    assert items(viewer, "outcome=stack") == [last]
