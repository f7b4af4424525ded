import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetable.apps.ablate.ablate import sections
from tests.study.analysis.test_evidence import age
from tests.support.commands import command
from tests.support.server import error
from tests.support.studies import add, cli, sums

PROMPT = "# Tone\nBe warm.\n\nVery warm.\n# Sums\nAdd.\n```\n# no heading\n```\n# Again\nAdd.\n# Format\nDigits."


def test_sections_start_at_headings_outside_code():
    assert [part.partition("\n")[0] for part in sections(PROMPT)] == ["# Tone", "# Sums", "# Again", "# Format"]
    assert sections("a\nb\n\nc") == ["a\nb\n\n", "c\n"]


@given(st.text("a# `\n"))
def test_sections_lose_no_text(prompt):
    assert "".join(sections(prompt)).strip() == prompt.strip()


def test_of_two_sections_that_say_the_same_one_stays_and_the_holdout_is_looked_at_once(study):
    def script(seen):
        return add(seen) if "Add." in seen.system and "Digits." in seen.system else "0"

    bench = study(script, items=sums(100), system=PROMPT, margin=0.15)
    assert "`dataset.holdout`" in cli("ablate", bench.path, status=2).stderr
    found = json.loads(
        cli("ablate", bench.set(dataset=bench.settings["dataset"] | {"holdout": 0.4}).path, "--json").stdout
    )
    assert [section["removed"] for section in found["sections"]] == [True, True, False, False]
    assert (found["prompt"], found["holdout"]["passed"]) == ("# Again\nAdd.\n# Format\nDigits.", True)
    assert bench.compare()["holdout"]["looks"] == 1
    assert bench.compare()["arms"]["shortened"]["changes"]["system"][1] == found["prompt"]


@pytest.mark.parametrize(("better", "reply"), [("higher", lambda seen: "0"), ("lower", add)])
def test_a_control_with_nothing_to_lose_is_refused_before_any_section_is_tried(study, server, better, reply):
    scorers = [{"kind": "numeric", "better": better}]
    bench = study(reply, items=sums(60), system=PROMPT, margin=0.15, dataset={"holdout": 0.4}, scorers=scorers)
    assert "No removal could show a loss" in command("ablate", bench.path, status=2)
    assert {seen.system for seen in server.requests} == {PROMPT}


def test_trials_that_the_server_lost_stop_an_ablation_and_decide_nothing(study, server):
    def healthy(seen):
        return add(seen) if "Add." in seen.system else "0"

    def failing(seen):
        return error(500) if seen.system == "Add." and int(add(seen)) % 2 else healthy(seen)

    bench = study(
        failing, items=sums(80), system="Add.\nBe warm.", margin=0.2, dataset={"holdout": 0.4}, limits={"retries": 0}
    )
    assert "were lost" in command("ablate", bench.path, status=3)
    server.script = healthy
    assert command("ablate", bench.path, "--json").json["prompt"] == "Add."


def test_no_section_is_removed_against_a_stale_control_unless_that_is_allowed(study):
    bench = study(items=sums(80), system="Add.\nBe warm.", margin=0.2, dataset={"holdout": 0.4}).run()
    age(bench, 30)
    assert "kept (threat: stale)" in command("ablate", bench.path, status=1)
    assert command("ablate", bench.path, "--allow", "stale", "--json").json["holdout"]["passed"]
