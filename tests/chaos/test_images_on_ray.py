"""Images in a run on Ray."""

from tests.support.images import images_sent, picture
from tests.support.studies import cli, sql, sums


def test_workers_show_and_store_images_from_inside_and_outside_the_studys_folder(study, server, tmp_path):
    items = [item | {"photos": ["red.png", "../blue.png"]} for item in sums(2)]
    bench = study(items=items, dataset={"images": "photos"}, limits={"concurrency": 1})
    (bench.path / "red.png").write_bytes(picture("red"))
    (tmp_path / "blue.png").write_bytes(picture("blue"))
    cli("run", bench.path, "--ray", "local")
    assert [images_sent(seen.body) for seen in server.requests] == [[picture("red"), picture("blue")]] * 2
    assert sql(bench.path, "SELECT count(*) FROM images") == [(2,)]
