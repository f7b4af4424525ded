import copy
import json
import pickle

import pytest

import fleetable
from fleetable import InputError, Study
from tests.support.studies import add, sums


def wrong_when_terse(seen):
    return "0" if seen.system else add(seen)


@pytest.fixture
def ran(study):
    items = [row | {"parity": ["even", "odd"][n % 2]} for n, row in enumerate(sums(12))]
    settings = {"question": "Is <b>terse</b> worse?", "scorers": ["numeric", "exact"], "items": items}
    return Study(study(wrong_when_terse, arms={"terse": {"system": "Be terse."}}, **settings).run().path)


def test_a_comparison_is_still_the_nested_dictionary_that_it_was(ran):
    result = ran.compare()
    assert isinstance(result, fleetable.Comparison)
    assert result["arms"]["terse"]["vs_control"]["diff"] == result.arms["terse"].vs_control.diff == -1
    assert json.loads(json.dumps(result)) == result == pickle.loads(pickle.dumps(result)) == copy.deepcopy(result)
    assert "terse is worse than control" in str(result)
    assert "terse & 12/12 & 0.0" in result.latex()
    assert "| terse | 12/12 | 0.0%" in result.markdown()


def test_the_frames_hold_the_figures_of_each_arm_and_subgroup(ran):
    result = ran.compare(by="parity")
    frame = result.frame().set_index("arm")
    assert frame["mean"].to_dict() == {"control": 1, "terse": 0}
    terse, contrast = frame.loc["terse"], result.arms["terse"].vs_control
    assert (terse["diff"], terse["diff_low"], terse["diff_high"]) == (-1, contrast.low, contrast.high)
    assert (terse["verdict"], terse["pairs"], terse["threats"]) == ("worse", 12, "cost_unknown")
    assert frame["usd"].dtype == float
    assert frame["usd"].isna().all()
    assert result.frame("exact")["mean"].tolist() == [1, 0]
    groups = result.groups().set_index(["group", "arm"])
    assert groups.loc["odd", "terse"][["scored", "diff"]].tolist() == [6, -1]


def test_a_notebook_gets_the_verdict_tables_and_plot_with_text_kept_as_text(ran):
    page = ran.compare()._repr_html_()
    assert "Is &lt;b&gt;terse&lt;/b&gt; worse?" in page
    assert "terse is worse than control" in page
    assert "<td>100.0% [" in page
    assert "data:image/png;base64,iVBOR" in page
    assert [label.get_text() for label in ran.compare().plot().axes[0].get_yticklabels()] == ["control", "terse"]


def test_the_holdout_and_the_estimate_are_there_as_in_the_commands(study, server):
    made = Study(study(items=sums(20), dataset={"holdout": 0.5}).path)
    planned = made.estimate(holdout=True).calls
    assert 0 < planned < 20
    assert server.count == 0
    result = made.run(holdout=True)
    assert (server.count, result.item_count, result.holdout.looks) == (planned, planned, 1)
    assert made.compare(holdout=True).holdout.looks == 2
    assert made.status().arms["control"].run == 20 - planned
    assert not (made.path.parent / "report").exists()


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda study: study.run(["terse"]), "`arms` should be names"),
        (lambda study: study.run(ray=True), "`ray` should be"),
        (lambda study: study.compare(by=["a"]), "`by` should be"),
        (lambda study: study.compare(k="2"), "`k` should be a whole number"),
        (lambda study: study.compare().frame("numerc"), "`scorer`.*Did you mean `numeric`"),
        (lambda study: study.compare().groups(), r"compare\(by="),
        (lambda study: Study(None), "`path` should be a path"),
    ],
)
def test_an_error_names_the_argument(study, use, words):
    with pytest.raises(InputError, match=words):
        use(Study(study().path))
