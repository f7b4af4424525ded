import csv
import json
import random
import runpy

import pytest

from fleetable import InputError, Study
from fleetable.apps.funnel import run
from fleetable.apps.funnel.results.summary import summarise
from fleetable.apps.funnel.results.why import why
from fleetable.apps.funnel.verification.verdicts import shortlist
from fleetable.core.tasks import run_blocking
from fleetable.study.spec.scaffold import scaffold
from tests.support.studies import need, shared

REPEAT = "GTTTCAATCCCTAATAGGGATTTAAGGT"


def agreeable(seen):
    answer = {"reason": "it looks right", "keep": True, "priority": 3, "winner": "tie"}
    return json.dumps(answer) if "JSON" in seen.task else "A dossier."


def example(name, folder, server):
    server.script = agreeable
    scaffold(folder, name, "openai/m", f"{server.url}/v1")


def test_the_rewrite_rules_example_verifies_true_rules_and_refutes_false_ones(tmp_path, server):
    need("bwrap")
    example("funnel", tmp_path, server)
    run_blocking(run.run(tmp_path))
    assert summarise(tmp_path)["recall"]["planted"]["planted"] == 2
    entries = [entry for entry in shortlist(tmp_path) if "shorter" in entry["fields"]]
    assert {entry["verdict"] for entry in entries} == {"verified", "refuted"}
    for entry in entries:
        agree = eval("lambda x, y: (({expression}) - ({shorter})) % 256 == 0".format(**entry["fields"]))
        assert all(agree(x, y) for x in range(32) for y in range(32)) == (entry["verdict"] == "verified")
    (tmp_path / "items.jsonl").write_text('{"id": "few", "operators": "+ & |"}')
    arms = Study(tmp_path).run()["arms"]
    assert arms["control"]["mean"] == arms["no-triage"]["mean"] > 0


def test_genome_mining_finds_a_family_its_neighbours_and_a_repeat_array(tmp_path, server):
    pyhmmer = pytest.importorskip("pyhmmer")
    example("genome-mining", tmp_path, server)
    with pytest.raises(InputError, match="no proteins here"):
        run_blocking(run.run(tmp_path))
    rng, data, amino = random.Random(0), tmp_path / "data", pyhmmer.easel.Alphabet.amino()

    def text(letters, length):
        return "".join(rng.choices(letters, k=length))

    others = [text("ACDEFGHIKLMNPQRSTVWY", 120) for _ in range(5)]
    seed = pyhmmer.easel.TextSequence(name=b"enzyme", sequence=others[1]).digitize(amino)
    with (data / "e.hmm").open("wb") as file:
        pyhmmer.plan7.Builder(amino).build(seed, pyhmmer.plan7.Background(amino))[0].write(file)
    proteins = [*others, others[1][:100].lower() + "*", "12 34"]
    (data / "p.faa").write_text("".join(f">p{n} hypothetical protein\r\n{p}\r\n" for n, p in enumerate(proteins)))
    array = "".join(REPEAT + text("ACGT", 36) for _ in range(8))
    genes = "".join(
        f"chr\t.\tCDS\t{5000 * n + 1}\t{5000 * n + 360}\t.\t+\t0\tID=cds-p{n};product=thing%2C {n}\n" for n in range(6)
    )
    (data / "a.gff").write_text(f"{genes}##FASTA\n>chr\n{text('ACGT', 6000)}{array}{text('ACGT', 30_000)}\n")
    run_blocking(run.run(tmp_path))
    near, far = (entry["fields"] for entry in sorted(shortlist(tmp_path), key=lambda entry: entry["candidate"]))
    assert near["neighbours"].startswith("thing, 0; [this gene]; thing, 2")
    assert (near["repeats"], far["repeats"]) == (f"8 repeats of {REPEAT} (28 bp) at 6001-6476", "none within 10,000 bp")
    assert (near["group"], far["group"], summarise(tmp_path)["stages"][0]["set_aside"]) == ("like p1", "like p1", 1)
    assert not list(runpy.run_path(str(tmp_path / "context.py"))["arrays"](text("ACGT", 50) * 9))
    assert [arm["mean"] for arm in Study(tmp_path).run()["arms"].values()] == [2, 2]
    for name, content in (("b.gff", genes.replace("\t", " ").encode()), ("q.faa", ">q\nMK".encode("utf-16"))):
        (data / name).write_bytes(content)
        with pytest.raises(InputError, match=f"{name}.*UTF-8 text"):
            run_blocking(run.run(tmp_path))


def test_genome_mining_finds_the_eleven_reverse_transcriptases(tmp_path, server):
    pytest.importorskip("pyhmmer")
    example("genome-mining", tmp_path, server)
    for path in shared("genome_mining").iterdir():
        (tmp_path / "data" / path.name).write_bytes(path.read_bytes())
    run_blocking(run.run(tmp_path))
    reference = csv.DictReader((tmp_path / "data/reference_hits.tsv").read_text().splitlines(), delimiter="\t")
    found = {entry["candidate"]: (entry["fields"]["locus"], entry["fields"]["bits"]) for entry in shortlist(tmp_path)}
    assert found == {row["protein"]: (row["locus"], float(row["rvt1_bits"])) for row in reference}
    assert why(tmp_path, "981_1718")["stage"] == "search"
