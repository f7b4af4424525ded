from fleetable.scoring import findings
from tests.support.studies import need, sql, sums


def test_findings_past_the_limit_are_not_cut_in_silence(study, caplog, monkeypatch):
    need("bwrap")
    monkeypatch.setattr(findings, "MAX_FINDINGS", 2)
    scorer = {"kind": "findings", "run": "cat $FLEETABLE_ANSWER"}
    bench = study(lambda seen: "- a\n- b\n- c", items=sums(1), scorers=[scorer]).run()
    note = "The answer lists 3 findings, and only the first 2 were checked."
    assert bench.only()["scores"] == {"findings": 2}
    assert note in caplog.messages
    assert sql(bench.path, "SELECT reason FROM scores")[0][0].startswith(note)
