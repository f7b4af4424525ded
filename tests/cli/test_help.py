"""Every command and flag explains itself, and starting one command loads no other."""

import subprocess
import sys
from pathlib import Path

import pytest
import typer

from fleetable import cli
from fleetable.cli.shared.commands import NAMES

# Help tells the reader what to do, so it starts with a verb. These words start a fragment, such as "Of each reply."
FRAGMENT_STARTS = {
    *("A", "An", "The", "One", "Its", "Several", "Only", "Such"),
    *("By", "For", "If", "In", "Of", "On", "With"),
    *("How", "What", "Where", "Which", "Who", "Whom"),
}


def is_sentence(text):
    words = (text or "").split()
    if len(words) < 3 or not words[-1].endswith("."):
        return False
    return words[0].istitle() and words[0].strip(",.") not in FRAGMENT_STARTS


def helps(command, path):
    yield path, command.help
    for parameter in command.params:
        if not getattr(parameter, "hidden", False):
            yield f"{path} {parameter.opts[0]}", parameter.help
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from helps(subcommand, f"{path} {name}")


@pytest.mark.parametrize("text", [None, "The skill's.", "Which scores are.", "full or cliff.", "Print one JSON value"])
def test_a_fragment_is_no_sentence(text):
    assert not is_sentence(text)


def test_every_command_flag_and_argument_has_help_that_is_a_sentence():
    found = dict(helps(typer.main.get_command(cli.app), "fleetable"))
    assert "fleetable judge calibrate --store" in found
    assert {path: text for path, text in found.items() if not is_sentence(text)} == {}


def test_each_command_has_one_file_of_its_own_name():
    files = {path.stem.removesuffix("_") for path in Path(cli.__file__).parent.glob("[a-z]*.py")}
    assert files == set(NAMES)


def test_starting_one_command_imports_no_other():
    program = (
        "import sys; from fleetable.cli import app; app(['gate', '--help'], standalone_mode=False); print(*sys.modules)"
    )
    imported = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout.split()
    assert [name for name in NAMES if f"fleetable.cli.{name}" in imported] == ["gate"]
