"""The table of images, in either database."""

from fleetable.journal.copying import copy_journal
from tests.support.images import data_url, images_sent, noise
from tests.support.studies import sql, sums


def test_images_go_to_postgres_with_a_copy_and_new_ones_join_them_once(study, postgres, monkeypatch):
    monkeypatch.delenv("FLEETABLE_STORE")
    pictures = [noise((20 + number, 20)) for number in range(12)]
    items = [item | {"photo": data_url(data)} for item, data in zip(sums(12), pictures, strict=True)]
    bench = study(lambda seen: "1", items=items[:10], dataset={"images": "photo"}).run()
    assert copy_journal(bench.path / ".fleetable", postgres.url)["images"] == 10
    bench.items(items).set(epochs=2).freeze()
    shown = {trial["item"]: images_sent(trial["messages"]) for trial in bench.run().trials()}
    assert shown == {f"q{number}": [data] for number, data in enumerate(pictures)}
    assert sql(bench.path, "SELECT count(*), pg_typeof(body)::text FROM images GROUP BY 2") == [(12, "bytea")]
