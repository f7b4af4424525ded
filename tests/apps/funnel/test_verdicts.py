"""Verdicts come back, and make the accounts, the next round and the rewards."""

import csv
import json

import pytest
from aiohttp.test_utils import TestClient, TestServer

from fleetable import InputError
from fleetable.apps.funnel.results.report import write_report
from fleetable.apps.funnel.results.rewards import rollouts
from fleetable.apps.funnel.results.summary import summarise
from fleetable.apps.funnel.verification import sheet
from fleetable.apps.funnel.verification.server import application
from fleetable.apps.funnel.verification.verdicts import read_cost, record_verdict, shortlist
from fleetable.study.io.training import preferences, supervised
from tests.support.funnels import DOSSIER, ODD, TOP, TRIAGE, agents, cards, each, stage
from tests.support.server import Say
from tests.support.studies import cli


def fill(made, **verdicts):
    path = made.path / "verify/sheet.csv"
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    for row in rows:
        row |= zip(("verdict", "cost", "notes"), verdicts.get(row["candidate"], ()), strict=False)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, [*rows[0], *["Freezer"] * ("Freezer" not in rows[0])], "B2", delimiter=";")
        writer.writeheader()
        writer.writerows(rows)
    return rows


def test_verdicts_typed_into_the_sheet_days_later_give_the_cost_per_verified(funnel, server):
    made = funnel()
    before = made.run()
    assert (before["pending"], before["cost_per_verified"], before["precision"]) == (4, None, None)
    fill(made, c19=("Yes", "$1,200.50"), c17=("REFUTED ", "99,5", "no activity"), c13=("?", "100"))
    after = json.loads(cli("funnel", made.path, "--json").stdout)
    assert [after[key] for key in ("verified", "refuted", "inconclusive", "pending")] == [1, 1, 1, 1]
    assert after["cost_per_verified"] == pytest.approx(1400 + before["model_usd"])
    assert (server.count, (made.path / "report/funnel.png").exists()) == (14, True)
    assert (
        "c17: refuted at `verify` in round 1: no activity" in cli("funnel", "why", "c17", cwd=made.path.parent).stdout
    )


def test_the_verifier_and_its_dossiers_never_see_a_score(funnel, server):
    copy = {"name": "copy", "kind": "map", "code": "v.py:copy"}
    made = funnel([ODD, TRIAGE, copy, TOP, DOSSIER], verify={"code": "v.py:look", "audit": 1})
    made.write("v.py", "def copy(c): return {'again': c['promise']}\ndef look(c): return True, ' '.join(sorted(c))")
    made.run()
    assert {entry["note"] for entry in shortlist(made.path)} == {"dossier id n"}
    made.set(verify="people").run()
    seen = [path.read_text() for path in (made.path / "verify").rglob("*.*")] + [json.dumps(shortlist(made.path))]
    seen += [request.task for request in server.requests if "Describe." in request.task]
    assert not [text for text in seen if ".125" in text or "about " in text or "rank" in text]
    assert [row["candidate"] for row in fill(made)] not in (["c19", "c17", "c13", "c11"], ["c11", "c13", "c17", "c19"])


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        ("c19,yes,1\nc17,perhaps,1", r"s.csv:3: `perhaps` is no verdict"),
        ("c19,yes,1\nc4,no,1", "never sent out"),
        ("c19,yes,1\nc19,no,1", "two rows that differ"),
        ('c19,yes,"1,250"', "could be 1250 or 1.250"),
        ('c19,yes,1.250\nc17,no,"99,5"', "point in `1.250` is unclear"),
        ("c19,yes,-3", "no amount"),
        ("c19,yes,€3", "no amount"),
    ],
)
def test_a_sheet_with_a_fault_records_nothing(funnel, rows, problem):
    made = funnel().write("s.csv", f"id,Verdict,USD\n{rows}\n")
    made.run()
    with pytest.raises(InputError, match=problem):
        sheet.collect(made.path, made.path / "s.csv")
    assert summarise(made.path)["pending"] == 4


def test_an_edit_withdraws_untouched_rows_and_a_late_verdict_on_one_is_kept(funnel):
    made = funnel()
    made.run()
    rows = fill(made, c11=("", "", "started"))
    (made.path / "verify/sheet.csv").write_text(
        "candidate,verdict,notes,dossier\n" + "".join(f"{r['candidate']},,{r['notes']},{r['dossier']}\n" for r in rows)
    )
    made.set(stages=[ODD, TRIAGE, TOP | {"top": 2}, DOSSIER]).run()
    assert sorted(row["candidate"] for row in fill(made)) == ["c11", "c17", "c19"]
    record_verdict(made.path, "c13", "confirmed")
    assert (summarise(made.path)["verified"], summarise(made.path)["withdrawn"]["verified"]) == (0, 1)


def test_costs_are_read_as_people_type_them():
    typed = ["12", " $ 1,250 ", "1.250,75", "1 250.5 USD", "0,125", 1e-5, 0, "", "n/a"]
    assert list(map(read_cost, typed)) == [12, 1250, 1250.75, 1250.5, 0.125, 1e-5, 0, None, None]


def test_text_stays_text_and_an_id_survives_a_spreadsheet(funnel):
    made = funnel([DOSSIER], lambda _: "<script>x</script> ![a](http://127.0.0.1/a)", verify={"usd": 5})
    made.write("numbers.jsonl", '{"id": "=1+1", "n": 1}\n{"id": "007", "n": 2}\n{"id": "../x", "n": 3}')
    page = write_report(made.path, made.run()).read_text()
    dossiers = [path.read_text() for path in (made.path / "verify/dossiers").iterdir()]
    assert ["\\<script>x\\</script> \\![a]" in text for text in dossiers] == [True] * 3
    assert "<script>" not in page
    path = made.path / "verify/sheet.csv"
    path.write_text(path.read_text().replace("007,,", "7,TRUE,").replace("'=1+1,,", "'=1+1,0,"))
    assert (made.run()["cost_per_verified"] > 10, made.why("007")["status"], made.why("=1+1")["status"]) == (
        True,
        "verified",
        "refuted",
    )


async def test_verdicts_come_over_http_and_a_stale_row_does_not_undo_them(funnel):
    made = funnel()
    made.run()
    fill(made, c19=("no", "1"))
    made.run()
    key = {"Authorization": "Bearer secret"}
    async with TestClient(TestServer(application(made.path, "secret"))) as client:
        verdict = {"candidate": "c19", "verified": True, "usd": 30}
        assert (await client.post("/verdicts", json=verdict)).status == 401
        for bad in (
            [verdict, {"candidate": "c4", "verdict": "yes"}],
            {"candidate": "c19"},
            [[1]],
            verdict | {"usd": -1},
        ):
            assert (await client.post("/verdicts", json=bad, headers=key)).status == 400
        assert summarise(made.path)["verified"] == 0
        assert (await client.post("/verdicts", json=verdict, headers=key)).status == 200
        listed = (await (await client.get("/shortlist", headers=key)).json())["candidates"]
    assert {entry["candidate"]: entry["usd"] for entry in listed if entry["verdict"] == "verified"} == {"c19": 30}
    assert made.run()["verifier_usd"] == 30


def test_recall_comes_from_planted_positives_and_from_audited_rejects(funnel):
    made = funnel(count=30, planted="known.csv", verify={"code": "v.py:big", "audit": 50, "usd": 1})
    made.write("known.csv", "id,n\np1,101\np2,102\np3,105\np4,103").write("v.py", "def big(c): return c['n'] >= 20")
    made.write("stages.py", "def odd(c): return int(c['n']) % 2 == 1")
    found = made.run()
    planted, audit = found["recall"]["planted"], found["recall"]["audit"]
    assert (planted["value"], planted["lost_at"]) == (0.5, {"odd": 1, "triage": 1})
    assert (found["candidates"], found["shortlist"], found["verified"], found["verifier_usd"]) == (30, 4, 3, 4)
    assert audit["value"] == audit["low"] == audit["high"] == 3 / 10  # every reject was audited
    assert all(entry["dossier"] for entry in shortlist(made.path))
    sampled = made.set(verify=made.settings["verify"] | {"audit": 3}, planted=["c29", "c2", "absent"]).run()["recall"]
    assert sampled["audit"]["low"] < 3 / 10 < sampled["audit"]["high"]
    assert sampled["planted"]["lost_at"] == {"odd": 1, "candidates": 1}


def test_agents_cannot_tell_a_planted_positive_by_its_id_or_its_columns(funnel, server):
    made = funnel([TRIAGE | {"batch": 5}], count=4, planted="known.jsonl").write(
        "known.jsonl", '{"id": "known-1", "from": "a known paper", "N": 7}'
    )
    assert made.run()["recall"]["planted"]["value"] == 1
    (seen,) = server.requests
    assert "known" not in seen.task
    assert "\nn: 7\n" in seen.task
    assert [len(id) for id in cards(seen.task)] == [12] * 5


def test_planted_positives_gain_nothing_by_their_place(funnel):
    """Only those that come before the first real candidate of their group pass, and here that is a fifth of all."""
    made = funnel([{"name": "kin", "kind": "group", "by": "kin", "top": 1}], planted="known.jsonl")
    made.write("numbers.jsonl", "\n".join(json.dumps({"n": n, "kin": n >= 1000}) for n in range(5000)))
    made.write("known.jsonl", "\n".join(json.dumps({"id": f"p{n}", "kin": True}) for n in range(200)))
    assert made.run()["recall"]["planted"]["value"] == pytest.approx(0.2, abs=0.08)


def test_a_verdict_that_is_read_again_changes_no_cycle_time_and_undoes_no_later_one(funnel):
    made = funnel([TOP | {"by": "n", "top": 1}]).write("s.csv", "id,verdict,cost\nc19,yes,1")
    made.run()
    fill(made, c19=("yes", "1"))
    sheet.collect(made.path, made.path / "verify/sheet.csv")
    first = summarise(made.path)
    sheet.collect(made.path, made.path / "s.csv")
    assert summarise(made.path) == first
    record_verdict(made.path, "c19", False)
    assert made.run()["refuted"] == 1


def test_a_pilot_forecasts_the_campaign_and_its_calls_are_reused(funnel, server):
    made = funnel(count=400, verify={"usd": 10})
    forecast = made.pilot(100)["forecast"]
    assert not (made.path / "verify").exists()
    found = made.run()
    for name in ("odd", "triage"):
        assert stage(forecast, name)["out_low"] < stage(found, name)["out"] < stage(forecast, name)["out_high"]
    assert forecast["usd_low"] < found["model_usd"] + 40 < forecast["usd_high"] < 2 * forecast["usd_low"]
    assert made.set(verify="people").pilot(100)["forecast"]["model_usd"] == pytest.approx(forecast["usd"] - 40)
    assert (forecast["candidates"], forecast["shortlist"]) == (400, 4)
    assert sum("Triage." in seen.task for seen in server.requests) == 200


def test_a_pilot_that_nothing_survives_says_that_the_cost_is_unknown(funnel):
    made = funnel().write("stages.py", "def odd(c): return False")
    found = made.pilot(5)
    assert (found["forecast"]["usd"], "larger pilot" in found["warnings"][0]) == (None, True)


def test_the_next_round_learns_from_verdicts_and_repeats_no_candidate(funnel, server):
    made = funnel(verify={"usd": 1})
    made.run()
    fill(made, c19=("yes", "", "a twin prime"), c17=("no",))
    first = server.count
    found = made.run(round=0)
    taught = {("Triage." in one.task, "VERIFIED. a twin prime\nn: 19" in one.task) for one in server.requests[first:]}
    assert taught == {(True, True), (False, False)}
    assert [round["shortlist"] for round in found["rounds"]] == [4, 3]
    rows = fill(made, c13=("yes",), c11=("no",), c7=("yes",))
    assert [(row["round"], row["Freezer"]) for row in rows] == [("1", "B2")] * 4 + [("2", "")] * 3
    second, found = server.count, made.run(round=2)
    assert (server.count, found["verified"], [round["yield"] for round in found["rounds"]]) == (second, 3, [0.5, 1 / 3])
    assert (found["rounds"][0]["cycle_seconds"] > 0, found["rounds"][1]["cycle_seconds"]) == (True, None)
    assert write_report(made.path, found).with_name("rounds.png").exists()


@pytest.mark.parametrize(("learn", "verified"), [(True, 10), (False, 5)])
def test_verdicts_move_the_next_ranking(funnel, learn, verified):
    rows = [{"id": f"c{n}", "merit": 100 - n // 20, "colour": ("red", "blue")[n % 2]} for n in range(24)]
    made = funnel([TOP | {"by": "merit", "top": 10, "learn": learn}], verify="v.py:red")
    made.write("numbers.jsonl", "\n".join(map(json.dumps, rows + [row | {"id": f"d{row['id']}"} for row in rows])))
    made.write("v.py", "def red(c): return c['colour'] == 'red'").run()
    assert [round["verified"] for round in made.run(round=2)["rounds"]] == [5, verified]


def test_a_call_that_two_rounds_share_is_charged_once(funnel):
    made = funnel([TRIAGE | {"learn": False}, TOP])
    made.run()
    found = made.run(round=2)
    assert (found["tokens"], found["rounds"][1]["tokens"]) == (found["charged"]["tokens"], 0)


def test_reruns_show_their_overlap_and_give_preference_pairs(funnel, server):
    made = funnel([ODD, TRIAGE, TOP], verify={"usd": 1})
    made.run()
    server.script = lambda seen: each(seen, lambda n: {"keep": n % 3 != 0 and n < 17, "promise": n + 0.125})
    overlap = made.run(reruns=1)["overlap"]
    assert (overlap["jaccard"], overlap["missed"]) == (2 / 6, ["c5", "c7"])
    server.script = agents
    assert made.run()["overlap"] == overlap
    record_verdict(made.path, "c19", True)
    record_verdict(made.path, "c17", "refuted")
    pairs = {pair["item"]: pair for pair in preferences(rollouts(made.path))}
    assert {id: json.loads(pair["chosen"][0]["content"])["keep"] for id, pair in pairs.items()} == {
        "triage: c19": True,
        "triage: c17": False,
    }


def test_rewards_pair_no_two_stages_and_teach_no_dossier_that_was_cut_off(funnel):
    def script(seen):
        return Say("It is", stop="length") if "Describe." in seen.task and "n: 1" in seen.task else agents(seen)

    made = funnel([TRIAGE, DOSSIER], script, count=2, verify={"audit": 1})
    made.run()
    record_verdict(made.path, "c0", True)  # triage dropped it
    record_verdict(made.path, "c1", True)
    assert [line["item"] for line in supervised(rollouts(made.path), None)] == ["audit: c0", "triage: c1"]
    assert not list(preferences(rollouts(made.path)))
