"""The reference is what the code says today, and leaves nothing out."""

import re

import pytest

import fleetable
from fleetable.apps.schema.files import all_schemas
from fleetable.cli.shared.commands import NAMES
from scripts.manual.python import INTERNAL
from scripts.manual.reference import FOLDER, generated
from tests.released.surface.names import DOCUMENTED


@pytest.fixture(scope="module")
def pages():
    return generated()


def is_sentence(text):
    return bool(re.fullmatch(r"[A-Z`]\S*( \S+){3,}\.", text, re.DOTALL)) and not text.startswith(("Whether ", "How "))


def test_the_reference_is_not_stale(pages):
    stale = [name for name, text in pages.items() if (FOLDER / name).read_text("utf-8") != text]
    assert not stale, "Run `make reference`."


@pytest.mark.parametrize(
    "text", ["", "The arm's.", "Whether it is cached.", "the model to call here", "A list of keys"]
)
def test_a_fragment_is_no_description(text):
    assert not is_sentence(text)


def test_every_setting_and_every_kind_is_described_in_a_whole_sentence():
    files, definitions = all_schemas()
    texts = {name: " ".join(section["description"].split()) for name, section in definitions.items()}
    for name, section in (files | definitions).items():
        keys = section.get("properties", {})
        texts |= {f"{name}: {key}": value["description"] for key, value in keys.items() if "$ref" not in value}
    texts |= {option["const"]: option["description"] for option in _named(definitions["sandbox"]["properties"]["kind"])}
    assert {"scorers-numeric: tolerance", "world-collusion: sellers", "stages: top", "repos: url", "podman"} < set(
        texts
    )
    faulty = {name: text for name, text in texts.items() if not is_sentence(text)}
    assert not faulty, "Put a docstring with a whole sentence under each of these fields."


def _named(value):
    return [option for option in value["anyOf"] if "description" in option]


def test_every_command_has_a_section(pages):
    assert re.findall(r"(?m)^### fleetable (\w+)$", pages["commands.md"]) == list(NAMES)
    assert "#### fleetable judge calibrate" in pages["commands.md"]


def test_every_public_name_has_a_section_and_says_what_it_is(pages):
    assert re.findall(r"(?m)^## (\w+)$", pages["python.md"]) == fleetable.__all__
    assert [name for name in fleetable.__all__ if not getattr(fleetable, name).__doc__] == []


def test_every_member_that_a_release_documented_is_shown(pages):
    sections = dict(re.findall(r"(?ms)^## (\w+)$(.*?)(?=^## |\Z)", pages["python.md"]))
    missing = [
        f"{owner}.{member}"
        for owner, members in DOCUMENTED.items()
        for member in members.split()
        if owner in sections
        and f"| `{member}` |" not in sections[owner]
        and f"### {owner}.{member}\n" not in sections[owner]
    ]
    assert missing == []


def test_an_internal_member_is_not_shown(pages):
    assert "apply" in INTERNAL["Scorer"].split()
    assert "### Scorer.apply" not in pages["python.md"]
    assert "### Scorer.score" in pages["python.md"]
