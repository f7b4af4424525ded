"""Postgres beside SQLite. `pytest --postgres` runs every other test on it too."""

import json
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetable import InputError, Stopped
from fleetable.journal import leases
from fleetable.journal.copying import copy_journal
from fleetable.journal.marks import put_marks, read_marks
from fleetable.journal.schema import AnyText
from fleetable.journal.store import Store
from fleetable.journal.writer import Writer
from fleetable.study.analysis import cache
from tests.support.server import call, error, in_order
from tests.support.studies import add, cli, replays, sums


@pytest.fixture(autouse=True)
def _from_the_folder(monkeypatch):
    monkeypatch.delenv("FLEETABLE_STORE")


def test_a_study_goes_to_postgres_and_back_whole_and_pays_nothing_again(study, server, postgres):
    script = in_order(call("note", key="k", text="t"), "a null \0, a \uffff0 and 1")
    bench = study(script, tools=["note"], arms={"b": {"system": "b"}}).run("control")
    state, before = bench.path / ".fleetable", bench.trials()
    assert "fleetable copy" in cli("run", bench.path, "--store", postgres.url, status=2).stderr
    assert copy_journal(state, postgres.url)["trials"] == 4
    assert bench.trials() == before
    there = bench.run().trials()
    with pytest.raises(InputError, match="there already"):
        copy_journal(state, postgres.url)
    assert json.loads(cli("copy", bench.path, "--to", "sqlite", "--json").stdout)["trials"] == 8
    with pytest.raises(InputError, match="holds a journal already"):
        copy_journal(state, postgres.url)
    assert (bench.run().trials(), server.count) == (there, 16)
    assert replays(bench)
    assert json.loads(cli("audit", bench.path, "--verify", "--json").stdout)["records"] == 8


def test_studies_share_a_database_and_each_remembers_it_without_the_password(study, server, postgres):
    url = postgres.url.replace("postgres@", "postgres:a-password@")
    first, second = study(), study()
    cli("run", first.path, "--store", url)
    assert json.loads(cli("status", second.path, "--store", url, "--json").stdout)["spent"]["tokens"] == 0
    first.path = first.path.rename(first.path.with_name("moved"))
    assert (first.run().compare()["arms"]["control"]["mean"], server.count) == (1, 4)
    assert not list(first.path.glob(".fleetable/*.db"))
    assert not any(b"a-password" in file.read_bytes() for file in first.path.rglob("*") if file.is_file())


def test_a_store_that_is_wrong_or_down_gets_a_clear_message(study, tmp_path):
    assert "postgresql://" in cli("run", study().path, "--store", "mysql://u:secret@h/d", status=2).stderr
    down = cli("run", study().path, "--store", f"postgresql://u:secret@/d?host={tmp_path}", status=3).stderr
    assert "can't be used" in down
    assert "secret" not in down


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_a_writer_that_lost_its_lease_cannot_write(tmp_path, postgres, monkeypatch, store):
    monkeypatch.setenv("FLEETABLE_STORE", postgres.url if store == "postgres" else store)
    with closing(Store(tmp_path)) as journal:
        worker, heir = Writer(journal), Writer(journal)
        await worker.call(lambda connection: leases.take(connection, ["arm", "worker"], "first driver"))
        worker.leases = {"worker": "first driver"}
        await worker.call(lambda connection: put_marks(connection, "k", {"before": 1}))
        async with heir.leasing(["arm"], "second driver"):
            with pytest.raises(Stopped, match="taken over"):
                await worker.call(lambda connection: put_marks(connection, "k", {"after": 1}))
            assert await heir.call(lambda connection: read_marks(connection, "k")) == {"before": 1}
        with journal.lock("x"):
            assert journal.is_locked("x")
        assert not journal.is_locked("x")


@given(st.text("\0\uffff01a"))
def test_any_text_survives_postgres(text):
    dialect = type("Dialect", (), {"name": "postgresql"})
    assert "\0" not in (stored := AnyText().process_bind_param(text, dialect))
    assert AnyText().process_result_value(stored, dialect) == text


def test_the_kept_results_of_a_large_study_are_the_journals_until_it_changes(study, server, monkeypatch):
    bench = study(lambda seen: error(400) if seen.task == "0+1" else add(seen), items=sums(12), fleet="parallel").run()
    read = bench.compare()
    monkeypatch.setattr(cache, "LARGE", 1)
    assert [bench.compare(), bench.compare()] == [read, read]
    assert len(list(bench.path.glob(".fleetable/results/*"))) == 1
    server.script = add
    assert bench.run(retry=True).compare()["arms"]["control"]["scored"] == 12
