import numpy as np
import pytest
from scipy import stats

from fleetable import InputError, Study
from fleetable.report.tables import tables
from fleetable.stats.macro import macro_mean
from tests.support.commands import command
from tests.support.studies import add, sums


def means(breakdown, arm="control"):
    return {group: arms[arm]["mean"] for group, arms in breakdown["groups"].items()}


def test_subgroups_come_from_a_column_a_list_a_field_or_an_expression(study):
    def script(seen):
        """The control is right on the first four items, and the other arm on all."""
        return add(seen) if seen.system or int(add(seen)) <= 4 else "0"

    rows = [
        row | {"level": str(n), "size": "few" if n < 4 else "many", "about": {"tags": ["all", "low"][: 1 + (n < 8)]}}
        for n, row in enumerate(sums(16))
    ]
    found = Study(study(script, items=rows, arms={"good": {"system": "Try."}}).run().path)

    assert means(found.compare(by="about.tags")["by"]) == {"all": 0.25, "low": 0.5}
    assert means(found.compare(by="level >= 10")["by"]) == {"false": 0.4, "true": 0}
    assert means(found.compare(by="{{ question | length }}")["by"]) == {"3": 0.4, "4": 0}

    comparison = found.compare(by="size")
    macro = comparison["by"]["macro"]
    assert (comparison["arms"]["control"]["mean"], macro["control"]["mean"]) == (0.25, 0.5)
    assert macro["good"]["vs_control"]["diff"] == 0.5
    table = next(table for table in tables(comparison) if table.title == "by size")
    shown = {tuple(row[:2]): row[table.header.index("p (Holm)")] for row in table.rows}
    assert comparison["by"]["groups"]["many"]["good"]["vs_control"]["p_adjusted"] == pytest.approx(2 * 2 / 2**12)
    assert (shown["few", "good"], shown["many", "good"]) == ("1.000", "<0.001")
    assert ("(macro average)", "good") in shown

    for by, problem in [("levl", "Did you mean `level`"), ("levl > 1", "no column `levl`"), ("level >", "broken")]:
        with pytest.raises(InputError, match=problem):
            found.compare(by=by)


def test_pass_at_k_takes_a_chosen_k(study, server):
    bench = study(
        lambda seen: add(seen) if server.count == 1 else "0", items=sums(1), epochs=4, limits={"concurrency": 1}
    )
    repeats = command("compare", bench.run().path, "--k", "3", "--json").json["arms"]["control"]["repeats"]
    assert {name: one["mean"] for name, one in repeats.items()} == pytest.approx({"pass@3": 0.75, "pass^3": 0})
    assert "`epochs`, which is 4" in command("compare", bench.path, "--k", "5", status=2)


def test_the_macro_average_of_two_groups_has_welchs_error():
    random = np.random.default_rng(0)
    small, large = random.normal(1, 2, 12), random.normal(0, 1, 300)
    is_small = np.arange(312) < 12
    found = macro_mean(np.concatenate([small, large]), [is_small, ~is_small])
    welch = stats.ttest_ind(small, -large, equal_var=False)
    assert found.mean == pytest.approx((small.mean() + large.mean()) / 2)
    assert (found.mean / found.se, found.df) == pytest.approx((welch.statistic, welch.df), rel=0.01)
