import json
import sqlite3
import stat
import zipfile
from contextlib import closing

import pytest

from fleetable import InputError, Stopped, Study
from fleetable.core import known_secrets
from fleetable.core.items import Row
from fleetable.study.analysis import labels
from fleetable.study.io.bundle import opening
from fleetable.study.io.bundle.opening import open_bundle
from fleetable.study.spec.data import sources
from fleetable.study.spec.design import Design
from tests.support.commands import command
from tests.support.server import call
from tests.support.studies import add, run_study, sums

TOOL = '''
    from pathlib import Path

    import helper

    (Path(__file__).parent / "ran").touch()

    def look() -> str:
        """Look."""
        return helper.TEXT
'''
SCORER = """
    from pathlib import Path

    import fleetable

    (Path(__file__).parent / "ran").touch()

    class Always(fleetable.Scorer):
        async def score(self, trial):
            return 1
"""
KEY, HEADER = "sk-from-the-env-file-123", "Bearer written-in-the-yaml-456"


@pytest.fixture(autouse=True)
def _own_secrets(monkeypatch):
    monkeypatch.setattr(known_secrets, "_known", ())


def export(bench, *flags):
    command("export", bench.path, "--format", "bundle", "--out", bench.path.with_suffix(".zip"), *flags)
    return bench.path.with_suffix(".zip")


def members(bundle):
    with zipfile.ZipFile(bundle) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_a_study_travels_whole_with_no_secret_and_replays_with_no_key(study, server, tmp_path):
    model = {"api_key_env": "MY_VENDOR", "headers": {"X-Auth": HEADER}}
    bench = study(
        lambda seen: add(seen) if seen.turn else call("look"),
        model=model,
        tools=["tools.py:look"],
        system={"file": "../outside.md"},
        arms={"x": {"system": "Other."}},
    )
    bench.write("tools.py", TOOL).write("helper.py", "TEXT = 'seen'").write("../outside.md", "Add.")
    bench.write(".env", f"MY_VENDOR={KEY}").write("notes.txt", "private").write("README.md", "Read me.").run()
    bench.set(system="Add well.").freeze()
    bench.run().set(system={"file": "../outside.md"}).freeze()
    bundle, calls = export(bench, "--include", "*.md"), server.count

    held = members(bundle)
    inside = {name.removeprefix("study/") for name in held if name.startswith("study/") and "shipped" not in name}
    assert inside == {"study.yaml", "study.lock", "arms/x.yaml", "items.jsonl", "tools.py", "helper.py", "README.md"}
    assert not [name for name, body in held.items() if KEY.encode() in body or HEADER[7:].encode() in body]

    copy = tmp_path / "far/away/copy"
    assert command("import", copy, bundle, "--json").json == json.loads(json.dumps(bench.compare()))
    assert command("compare", copy, "--against", 2, "--json").json["arms"]["control"]["vs_control"]["pairs"] == 4
    assert not (copy / "ran").exists()
    assert "8 of 8 trials replayed exactly" in command("replay", copy)
    assert ((copy / "ran").exists(), server.count) == (True, calls)

    (copy / "arms/new.yaml").write_text("system: New.")
    (copy / ".env").write_text("MY_VENDOR=another-key-789")
    with pytest.raises(Stopped, match="left out the value of `X-Auth`"):
        Study(copy).run("new")


def test_raters_of_a_copy_get_the_sample_that_was_drawn_before(study, tmp_path):
    bench = study(items=sums(12)).run()
    drawn = labels.sample(Design.load(bench.path), size=3)
    command("import", tmp_path / "copy", export(bench))
    assert labels.sample(Design.load(tmp_path / "copy")) == drawn


def test_code_that_reading_would_run_waits_until_the_user_asks(study, tmp_path):
    bundle = export(study(scorers=["scorer.py:Always"]).write("scorer.py", SCORER).run())
    assert command("import", tmp_path / "copy", bundle, "--json").json["trials"] == 4
    for name in ("compare", "status", "report", "export"):
        assert "came from a bundle" in command(name, tmp_path / "copy", status=2)
    assert not (tmp_path / "copy/ran").exists()
    command("replay", tmp_path / "copy")
    assert Study(tmp_path / "copy").compare().arms["control"].mean == 1


def test_the_rows_of_a_data_set_on_the_hub_travel_too(study, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_hub", lambda dataset: enumerate(map(Row, sums(3)), 1))
    bundle = export(study(dataset={"path": "hf://someone/sums"}).run())
    monkeypatch.delattr(sources, "_hub")
    assert command("import", tmp_path / "copy", bundle, "--json").json["arms"]["control"]["scored"] == 3


def test_a_key_or_a_link_in_a_named_file_stops_the_export(study, monkeypatch):
    monkeypatch.setenv("OTHER_TOKEN", KEY)
    bench = study(files=["data"]).write("data/config.txt", f"key = {KEY}")
    flags = ["export", bench.path, "--format", "bundle", "--out", bench.path / "b.zip"]
    assert "config.txt: this file holds a key" in command(*flags, status=2)
    bench.set(files=[], workspace="data").write("data/config.txt", "")
    (bench.path / "data/link").symlink_to("config.txt")
    assert "only plain files" in command(*flags, status=2)
    assert not (bench.path / "b.zip").exists()


def test_a_bundle_that_breaks_the_rules_is_refused_and_leaves_nothing(study, tmp_path, monkeypatch):
    good = members(export(study().run()))
    target = tmp_path / "deep/copy"

    def write(changes):
        with zipfile.ZipFile(tmp_path / "bad.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for name, body in (good | changes).items():
                if body is not None:
                    archive.writestr(name, body)
        return tmp_path / "bad.zip"

    def refused(changes):
        with pytest.raises(InputError) as caught:
            open_bundle(write(changes), target)
        assert not list(target.parent.iterdir())
        return str(caught.value)

    def journal_after(statement):
        (tmp_path / "j.db").write_bytes(good["journal.db"])
        with closing(sqlite3.connect(tmp_path / "j.db")) as connection, connection:
            connection.execute(statement)
        return {"journal.db": (tmp_path / "j.db").read_bytes()}

    names = ["../x", "study/../x", f"study/{tmp_path}/x", "study/a\\b", "study/.env", "study/w/.GIT/config"]
    for name in [*names, "study/.fleetable/store", "study/.Fleetable/shipped/../store"]:
        assert "is refused" in refused({name: b"x"}), name
    link = zipfile.ZipInfo("study/link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    assert "a link" in refused({link: str(tmp_path)})
    assert "can't be unpacked" in refused({"study/items.jsonl/x": b""})
    assert "has no journal.db" in refused({"journal.db": None})
    assert "newer fleetable" in refused({"bundle.json": b'{"format": 99}'})
    assert "can't be read" in refused({"bundle.json": b"[]"})
    assert "damaged" in refused({"journal.db": b"not a database" * 100})
    assert "the view `v`" in refused(journal_after("CREATE VIEW v AS SELECT 1"))
    assert "should be a digest" in refused(journal_after("UPDATE runs SET id = '/../../x'"))
    assert "not one of fleetable's" in refused(journal_after("DROP TABLE scores"))

    settings = json.loads(good["study/study.yaml"]) | {"system": {"file": str(tmp_path / "j.db")}}
    assert "outside its folder" in command(
        "import", tmp_path / "a", write({"study/study.yaml": json.dumps(settings)}), status=2
    )
    assert "new or empty folder" in command("import", tmp_path / "a", write({}), status=2)
    (tmp_path / "cut.zip").write_bytes(write({}).read_bytes()[:-200])
    assert "damaged" in command("import", target, tmp_path / "cut.zip", status=2)
    monkeypatch.setattr(opening, "_ALWAYS_ALLOWED", 1)
    assert "past the limits" in refused({"study/zeros": bytes(5_000_000)})


def test_a_created_study_travels_with_its_race_its_shared_steps_and_its_forks(server, tmp_path):
    def is_short(trial):
        return len(trial.output) < 9

    made = Study.create(
        tmp_path / "study",
        items=sums(2),
        id="id",
        input="question",
        model=server.model("chat", price={"input": 1, "output": 2}),
        arms={"x": {"followups": ["Sure?"]}, "y": {"followups": ["Really?"]}},
        scorers=[{"kind": is_short, "range": [0, 1]}],
        pairing="shared",
        epochs=2,
    )
    run_study(made.path, race=True)
    compared, spent = made.compare(), made.status().spent
    options = {"epoch": 1, "turn": 2, "n": 2, "with_arm": "arms/z.yaml"}
    (tmp_path / "study/arms/z.yaml").write_text('{"followups": ["Sure?", "Why?"]}')
    found = made.fork("x", "q0", **options)
    assert (found.paid.calls, server.count) == (6, 12 + 6)
    assert found.paid.usd == pytest.approx(made.status().spent["usd"] - spent["usd"])
    with pytest.raises(InputError, match="the last is 1"):
        made.fork("x", "q0", epoch=2, turn=1)

    command("export", made.path, "--format", "bundle", "--out", tmp_path / "study.zip")
    command("import", tmp_path / "copy", tmp_path / "study.zip")
    replayed = command("replay", tmp_path / "copy", "--json").json
    assert (replayed["same"], replayed["forks"]["same"]) == (12, 4)
    copy = Study(tmp_path / "copy")
    assert (copy.compare().race, copy.compare().arms["x"].sharing) == (compared.race, compared.arms["x"].sharing)
    assert (copy.fork("x", "q0", **options), server.count) == (found, 18)
