import warnings

from tests.study.analysis.test_evidence import age
from tests.study.test_compare import ARM
from tests.support.commands import command


def test_a_run_redraws_the_report_only_if_it_has_changed_and_the_page_shows_threats(study):
    bench = study()
    page, plot = bench.path / "report" / "index.html", bench.path / "report" / "effect.png"
    command("run", bench.path)
    drawn = plot.stat().st_mtime_ns
    command("run", bench.path)
    assert plot.stat().st_mtime_ns == drawn
    age(bench, 3)
    assert "inconclusive (threat: stale)" in command("run", bench.arm("x", ARM["x"]).path)
    assert plot.stat().st_mtime_ns > drawn
    assert page.read_text().count("It ran 3 days apart from control") == 1
    assert "prompt version" in page.read_text()


def test_arm_names_in_chinese_are_drawn_without_warnings(study):
    bench = study(arms={"简短": {"system": "x"}}).run()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        command("report", bench.path)
    assert [str(warning.message) for warning in caught if "Glyph" in str(warning.message)] == []
    assert "简短" in (bench.path / "report" / "effect.svg").read_text("utf-8")
