"""Each page of the manual is followed from top to bottom, with a scripted model in place of every real one.

A block of code is checked as far as can be done without running it, and is then run. The tables here name each one that
is not run, and say why. A block of a new kind fails until it is run or named.
"""

import contextlib
import re
import runpy
import shutil

import pytest

from tests.support.server import ScriptedServer
from tests.support.snippets import model, scenes
from tests.support.snippets.checks import CHECKS, flags_of
from tests.support.snippets.pages import PAGES, ROOT, inline_code, snippets
from tests.support.snippets.python import PARTS, SCRIPTS
from tests.support.snippets.reader import Reader

NOT_RUN = {
    r"^(pip|make|curl) ": "It installs, downloads or runs these tests.",
    r"^fleetable (view|serve|proxy) ": "It serves until it is stopped. tests/servers and tests/gateway start these.",
    r"--ray|postgresql://|^(export|head=|ray|srun|sleep)": "It needs a cluster or a database, which tests/chaos has.",
    r"^fleetable (task|swarm|tell) ": "It needs a project and a model that writes code, which tests/apps has.",
    r"^fleetable (grow|explore) ": "It needs a model that proposes changes, which tests/apps has.",
    r"^fleetable approve study ID": "It needs an agent that is waiting for a right, which tests/access has.",
    r"^fleetable (check|run) tb": "It needs a container engine.",
    r"^fleetable run web": "It plays the whole of MiniWoB++ in Chromium.",
    r"^fleetable probe ": "It names two servers on this machine.",
    r"^fleetable import compared (old|out)": "It reads another tool's logs, which tests/study/io has.",
    r"^fleetable scan who_and_when": "It reads a published data set that is no part of this repository.",
    r"-m tests\.released": "It needs an earlier release.",
}
"""Commands that are only parsed, by a pattern."""

TESTED_ELSEWHERE = {
    ("architecture", "one file for each command"): "test_architecture.py",
    ("extending", "acme"): "core/test_registry.py",
    ("fleets", "def relay"): "fleets/test_public.py",
    ("own-agent", "async def with_"): "fleets/test_frameworks.py",
    ("own-agent", "Runner.run_sync"): "fleets/test_frameworks.py",
    ("worlds", "class Commons"): "fleets/worlds/test_stage.py",
}
"""Blocks that another test reads from their page, by the page and a text in them."""

ONLY_SHOWN = {("repositories", "worker-1 landed"): "It is the output of a run on a public repository."}


def is_listed(snippet, table):
    return any(page == snippet.page and text in snippet.text for page, text in table)


def follow(page, reader, study=None):
    for snippet in snippets(page):
        if is_listed(snippet, TESTED_ELSEWHERE) or is_listed(snippet, ONLY_SHOWN):
            continue
        try:
            take(snippet, reader, study)
        except Exception as error:
            error.add_note(f"In the block at {snippet}")
            raise


def take(snippet, reader, study):
    if snippet.file:
        reader.save(snippet)
    if snippet.language == "text":
        reader.compare(snippet.text)
    elif snippet.language == "csv":
        assert snippet.file, "No command reads this table."
    elif snippet.language == "markdown":
        lint_resolver(snippet, reader)
    else:
        CHECKS[snippet.language](snippet, reader.home)
    if snippet.language == "python":
        run_python(snippet, reader, study)
    for command in snippet.commands:
        run_command(command, reader)


def run_command(command, reader):
    if any(re.search(pattern, command.line) for pattern in NOT_RUN):
        return
    for start, prepare in scenes.BEFORE.items():
        if command.line.startswith(start):
            prepare(reader)
    reader.type(command.words, command.status)


def run_python(snippet, reader, study):
    if (snippet.file or "").startswith("capitals/"):
        return  # the page's own commands run it
    (marker,) = [marker for marker in (*PARTS, *SCRIPTS) if marker in snippet.text]
    if marker in PARTS:
        PARTS[marker].use(snippet.text, study)
        reader.server.script = model.reply
    else:
        reader.write("script.py", f"{SCRIPTS[marker]}\n{snippet.text}")
        runpy.run_path("script.py", run_name="__main__")


def lint_resolver(snippet, reader):
    reader.type(["fleetable", "init", "study", "--template", "skills"])
    reader.write("study/skills/RESOLVER.md", snippet.text)
    reader.type(["fleetable", "skills", "lint", "study/skills"])


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """The reader, at the end of the tutorial."""
    reader = Reader(tmp_path_factory.mktemp("tutorial"), ScriptedServer(model.reply))
    with pytest.MonkeyPatch.context() as patch, contextlib.chdir(reader.home), contextlib.closing(reader.server):
        patch.setenv("FLEETABLE_STORE", "")  # so that a copy of the folder is a copy of the journal
        model.redirect_all_models(patch, reader.server)
        follow("tutorial", reader)
    return reader


def test_the_tutorial_prints_what_it_shows_and_pays_for_each_trial_once(tutorial):
    assert tutorial.server.count == 3 * 16
    assert "exact" in tutorial.latest


PROMISED = {
    "benchmarks": ("fleetable run humaneval", "100.0%"),
    "calibrate-a-judge": ("fleetable run capitals", "corrected"),
    "extending": ("fleetable run capitals", "repeats_guess"),
    "forks": ("fleetable fork study control q7 --turn 2 --message Check the date before you book.", "+100"),
    "own-agent": ("fleetable show capitals mine Italy", "2 calls"),
}
"""What a how-to says that a command will print."""


@pytest.mark.parametrize("page", [page for page in PAGES if page != "tutorial" and snippets(page)])
def test_a_page_can_be_followed(page, tutorial, tmp_path, server, study, monkeypatch):
    reader = Reader(tmp_path / "home", server)
    shutil.copytree(tutorial.home, reader.home)
    monkeypatch.chdir(reader.home)
    monkeypatch.setenv("FLEETABLE_STORE", "")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    model.redirect_all_models(monkeypatch, server)
    server.script, server.strict = model.reply, False
    if page in scenes.GIVEN:
        scenes.GIVEN[page](reader)

    follow(page, reader, study)

    if page in PROMISED:
        line, text = PROMISED[page]
        assert text in reader.printed[line]


def test_commands_that_the_prose_names_have_the_flags_that_it_gives_them():
    wrong = []
    for page in PAGES:
        for code in inline_code(page):
            words = code.removeprefix("fleetable ").split()
            flags = flags_of(words)
            if flags is None and code.startswith("fleetable ") and not words[0].startswith("--"):
                wrong.append((page, code))
            elif flags is not None:
                wrong += [(page, code) for word in words if word.startswith("--") and word not in flags]
    assert wrong == []


def test_every_exception_is_still_needed():
    blocks = [snippet for page in PAGES for snippet in snippets(page)]
    lines = [command.line for snippet in blocks for command in snippet.commands]
    assert [pattern for pattern in NOT_RUN if not any(re.search(pattern, line) for line in lines)] == []
    listed = [*TESTED_ELSEWHERE, *ONLY_SHOWN]
    assert [entry for entry in listed if not any(is_listed(snippet, [entry]) for snippet in blocks)] == []
    assert [name for name in TESTED_ELSEWHERE.values() if not (ROOT / "tests" / name).exists()] == []
