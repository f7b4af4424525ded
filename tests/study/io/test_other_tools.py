"""Imports of files that promptfoo and lm-evaluation-harness wrote."""

import json
import shutil
from pathlib import Path

import pytest

from fleetable import InputError, Study
from fleetable.study.io.importing.convert import import_results
from fleetable.study.io.importing.tables import Columns
from tests.support.studies import run_study

WRITTEN = Path(__file__).with_name("written")
PROMPTS, REPEATS = WRITTEN / "promptfoo/prompts.jsonl", WRITTEN / "promptfoo/repeats.json"
SMALL, LARGE, BASE = (WRITTEN / "lm_eval" / name for name in ("small", "large", "base"))


def imported(folder, *files, **columns):
    import_results(folder / "s", files, Columns(**columns), control=None, better="higher")
    run_study(folder / "s")
    return Study(folder / "s")


def edited(source, target, change):
    records = [json.loads(line) for line in source.read_text().splitlines()]
    for record in records:
        change(record)
    target.write_text("".join(json.dumps(record) + "\n" for record in records))
    return target


def test_promptfoos_columns_are_arms_and_its_errors_are_lost(tmp_path):
    found = imported(tmp_path, PROMPTS).compare(by="kind")
    control, guess = found.arms.values()
    assert (found.metric, list(control.scores)) == ("pass", ["pass", "score", "right", "form"])
    assert (control.note, control.mean, control.scores["score"].mean) == ("Imported: plain", 2 / 3, 2.5 / 3)
    assert (control.tokens.input, control.tokens.output, control.usd) == (36, 15, None)
    assert (guess.outcomes, guess.mean, guess.vs_control.pairs) == ({"completed": 2, "harness_error": 1}, 0.5, 2)
    assert found.by.groups["odd"]["guess"].mean == 0


def test_promptfoos_tests_pair_by_their_variables_and_repeats_are_epochs(tmp_path):
    found = imported(tmp_path, PROMPTS, REPEATS, scores=["right"]).compare()
    contrast = found.arms["repeats"].vs_control
    assert (found.metric, found.epochs, found.item_count, contrast.pairs, contrast.diff) == ("right", 2, 3, 2, 0.5)


def test_two_runs_of_the_same_columns_stay_apart_and_a_failed_grader_gives_no_score(tmp_path):
    def break_grader(record):
        if record["testIdx"] == 0:
            record["gradingResult"]["componentResults"][0]["metadata"] = {"graderError": True}

    arms = imported(tmp_path, PROMPTS, edited(PROMPTS, tmp_path / "later.jsonl", break_grader)).compare().arms
    assert set(arms) == {"control", "guess-prompts", "plain-later", "guess-later"}
    assert (arms["plain-later"].scored, arms["plain-later"].mean) == (2, 1)


@pytest.mark.parametrize("pattern", [None, "results_*", "samples_*"])
def test_lm_evals_runs_are_arms_with_the_means_that_it_reported(tmp_path, pattern):
    files = [next(run.glob(pattern)) if pattern else run for run in (SMALL, LARGE)]
    study = imported(tmp_path, *files, scores=["exact_match,flexible-extract"])
    found = study.compare()
    for arm, run in zip(found.arms.values(), (SMALL, LARGE), strict=True):
        totals = json.loads(next(run.glob("results_*")).read_text())["results"]["sums"]
        assert {name: score.mean for name, score in arm.scores.items()} == {
            name: totals[name] for name in ("exact_match,flexible-extract", "exact_match,strict-match")
        }
    assert found.arms["large"].vs_control.diff == pytest.approx(2 / 3)
    trial = next(one for one in study.trials(messages=True) if (one["arm"], one["item"]) == ("large", "sums/0"))
    assert [message["content"] for message in trial["messages"]] == ["What is 1+1?", "The sum is 2"]


def test_lm_evals_choices_are_read_and_perplexity_is_left_out(tmp_path, caplog):
    study = imported(tmp_path, BASE)
    assert {one["item"]: (one["output"], one["scores"]["acc"]) for one in study.trials()} == {
        "sums_choice/0": ("3", 0),
        "sums_choice/1": ("3", 1),
        "sums_choice/2": ("3", 0),
    }
    assert "samples_sums_text" in caplog.text


def test_what_cannot_be_paired_is_refused(tmp_path):
    def refused(*files, **columns):
        with pytest.raises(InputError) as caught:
            import_results(tmp_path / "s", files, Columns(**columns), control=None, better="higher")
        assert not (tmp_path / "s").exists()
        return str(caught.value)

    samples = next(SMALL.glob("samples_*"))
    assert "--log_samples" in refused(Path(shutil.copy(next(LARGE.glob("results_*")), tmp_path)))
    assert "no item in common" in refused(SMALL, BASE)
    assert "a mean over documents" in refused(next(BASE.glob("samples_sums_text*")))
    assert "another doc_hash" in refused(
        SMALL, edited(samples, tmp_path / samples.name, lambda one: one.update(doc_hash="x"))
    )
    assert "Did you mean `right`" in refused(PROMPTS, scores=["rigth"])
    assert "a.jsonl:1: a result of promptfoo should have 'testCase'" in refused(
        edited(PROMPTS, tmp_path / "a.jsonl", lambda record: record.pop("testCase"))
    )
    (tmp_path / "cut.jsonl").write_bytes(PROMPTS.read_bytes()[:-50])
    assert "cut.jsonl:6: broken JSON" in refused(tmp_path / "cut.jsonl")
