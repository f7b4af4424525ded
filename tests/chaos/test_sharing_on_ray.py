"""Shared steps in a run on Ray."""

from tests.support.studies import cli


def test_a_worker_takes_the_replies_that_another_recorded(study, server):
    bench = study(pairing="shared", vary=["followups"], arms={"x": {"followups": ["Sure?"]}}, limits={"concurrency": 2})
    cli("run", bench.path, "--ray", "local")
    assert (server.count, bench.compare().arms["x"].sharing.shared_calls) == (8, 4)
