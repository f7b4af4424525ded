"""All that can be checked of a snippet without running it."""

import importlib.util
import json
import os
import re
import subprocess
import tomllib
from unittest import mock

import cedarpy
import typer
from ruamel.yaml import YAML
from typer.core import TyperCommand

from fleetable.apps.funnel.settings import FunnelFile
from fleetable.cli import app
from fleetable.core.folder import Folder
from fleetable.core.yamlfile import YamlFile
from fleetable.servers.slack.config import Config
from fleetable.study.spec.arms import check_vary, load_arm, validate
from fleetable.study.spec.settings import StudySettings
from tests.support.snippets.pages import ROOT, Command

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SMALLEST_STUDY = {
    "dataset": {"path": "items.jsonl", "input": "question", "target": "answer"},
    "model": {"name": "openai/some-model"},
    "scorers": ["exact"],
}


def read_yaml(text):
    return YAML(typ="safe").load(text)


def merged(old, new):
    """Sections are merged key by key, and any other value is replaced."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: merged(old.get(key), value) for key, value in new.items()}


def check_command(command):
    """fleetable's arguments parse, and the extras, targets and modules that other programs are given exist."""
    program, *arguments = command.words
    if program == "fleetable":
        with mock.patch.object(TyperCommand, "invoke") as invoke, mock.patch.dict(os.environ):
            app(arguments, standalone_mode=False)
        assert invoke.called
    elif program == "make":
        assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()
    elif program == "pip":
        for extras in re.findall(r"\[(.*?)\]", command.line):
            assert set(extras.split(",")) <= PROJECT["optional-dependencies"].keys()
    elif arguments[:1] == ["-m"]:
        assert importlib.util.find_spec(arguments[1])


def flags_of(words):
    """The flags of the command that these words start with, those of its subcommands included. None if they name none."""
    found = typer.main.get_command(app).commands.get(words[0])
    if found is None:
        return None
    commands = [found, *getattr(found, "commands", {}).values()]
    options = [option for command in commands for option in command.params]
    return {"--help", *(flag for option in options for flag in (*option.opts, *option.secondary_opts))}


def check_shell(snippet, home):
    subprocess.run(["bash", "-n"], input=snippet.text, text=True, check=True)
    for command in snippet.commands:
        check_command(command)


def check_yaml(snippet, home):
    data = read_yaml(snippet.text)
    if isinstance(data, list):
        data = {"scorers": data}
    if "jobs" in data:
        steps = [step for job in data["jobs"].values() for step in job["steps"] if "run" in step]
        for step in steps:
            check_command(Command(step["run"]))
    elif "apiVersion" in data:
        check_command(Command(data["spec"]["entrypoint"]))
    elif "channels" in data:
        (home / "coworker.yaml").write_text(snippet.text)
        Config(home)
    elif "/arms/" in f"/{snippet.file}":
        _check_arm(home / snippet.file)
    elif "stages" in data:
        with Folder(home).as_current():
            validate(FunnelFile, data, YamlFile(home / "funnel.yaml"))
    elif snippet.file:
        _check_study(read_yaml((home / snippet.file).read_text()), (home / snippet.file).parent)
    else:
        _check_study(data, home)


def _check_study(data, folder):
    """Validate part of a study, with the keys that it leaves out filled in."""
    rest = {"model": SMALLEST_STUDY["model"]} if "task" in data else SMALLEST_STUDY
    file = YamlFile(folder / "study.yaml", rest | data)
    with Folder(folder).as_current():
        settings = validate(StudySettings, file.data, file)
    check_vary(settings, file)
    return settings, file


def _check_arm(path):
    root = path.parents[1]
    settings, file = _check_study(read_yaml((root / "study.yaml").read_text()), root)
    folder = Folder(root)
    with folder.as_current():
        load_arm(path.stem, path, settings, file, folder)


def check_mcp_configuration(snippet, home):
    for server in json.loads(snippet.text)["mcpServers"].values():
        check_command(Command(" ".join([server["command"], *server["args"]])))


CHECKS = {
    "sh": check_shell,
    "yaml": check_yaml,
    "json": check_mcp_configuration,
    "python": lambda snippet, home: compile(snippet.text, str(snippet), "exec"),
    "cedar": lambda snippet, home: cedarpy.policies_to_json_str(snippet.text),
    "toml": lambda snippet, home: tomllib.loads(snippet.text),
}
