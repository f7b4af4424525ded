"""The JSON Schema accepts what the loader does, and marks typos."""

import json
import re
from functools import cache
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from pydantic import ValidationError
from ruamel.yaml import YAML

from fleetable.apps.coworker.settings import CoworkerSettings
from fleetable.apps.funnel.settings import FunnelFile
from fleetable.apps.schema.definitions import Definitions
from fleetable.apps.schema.files import all_schemas, file_schema
from fleetable.cli.schema import FILES
from fleetable.core.registry import Registry
from fleetable.scoring.detectors.scorer import Detector
from fleetable.study.spec.design import Design
from fleetable.study.spec.scaffold import TEMPLATES, scaffold, templates
from fleetable.study.spec.settings import ArmNotes, StudySettings
from tests.support.commands import command

STUDY = {"dataset": {"path": "items.csv", "input": "q"}, "model": "openai/m", "scorers": ["numeric"]}


@cache
def validator(name):
    return Draft7Validator(file_schema(name))


def parse(text):
    return YAML(typ="safe", pure=True).load(text)


def loads(data):
    try:
        StudySettings.model_validate(data)
    except ValidationError:
        return False
    return True


@pytest.mark.parametrize("name", FILES)
def test_a_schema_is_sound_and_refers_only_to_itself(name):
    schema = file_schema(name)
    Draft7Validator.check_schema(schema)
    for reference in re.findall(r'"\$ref": "([^"]*)"', json.dumps(schema)):
        start, *steps = reference.split("/")
        assert start == "#"
        target = schema
        for step in steps:
            target = target[step]


@pytest.mark.parametrize("template", templates())
def test_every_file_of_a_template_is_valid(template):
    files = dict.fromkeys((TEMPLATES / template).glob("arms/*.yaml"), "arm")
    files |= {path: path.stem for path in (TEMPLATES / template).glob("*.yaml")}
    assert "study" in files.values()
    for path, name in files.items():
        assert [error.message for error in validator(name).iter_errors(parse(path.read_text()))] == [], path


def test_every_arm_and_whole_study_that_the_docs_show_is_valid():
    root = Path(__file__).parents[2]
    text = "\n".join(page.read_text("utf-8") for page in (root / "README.md", *root.glob("docs/*.md")))
    blocks = re.findall(r"(?ms)^```yaml\n# \S*?(arms/\S+|study)\.yaml\b(?:.*?)\n(.*?)^```", text)
    files = [("study" if name == "study" else "arm", parse(block)) for name, block in blocks]
    whole = [(name, data) for name, data in files if name == "arm" or "scorers" in data or "task" in data]
    assert {name for name, _ in whole} == {"study", "arm"}
    needing_a_package = [data["model"] for name, data in whole if not validator(name).is_valid(data)]
    assert needing_a_package == ["acme/large"]


def test_the_names_of_installed_plug_ins_are_accepted(monkeypatch):
    data = STUDY | {
        "model": "acme/large",
        "fleet": {"kind": "acme", "workers": 2},
        "tools": ["acme"],
        "sandbox": "acme",
    }
    assert not validator("study").is_valid(data)
    monkeypatch.setattr(Registry, "_entry_points", lambda self: [EntryPoint("acme", "never:imported", self.group)])
    files, definitions = all_schemas.__wrapped__()
    assert Draft7Validator(files["study"] | {"definitions": definitions}).is_valid(data)


@pytest.mark.parametrize(
    "text",
    [
        "scorers: numeric",
        "scorers: [exact, {kind: numeric, tolerance: 0.5}, {kind: 'mine.py:score', words: 3}, 'mine.py:other']",
        "scorers: {kind: judge, rubric: [Is it true?, Is it kind?], panel: [openai/a, openai/b]}",
        "scorers: {kind: account, name: markup}",
        "scorers: {kind: detector, name: stall}",
        "stop_on: [check-edit, {detect: stall, limit: 5}, {detect: rude, rubric: It is rude., model: openai/m}]",
        "model: {name: anthropic/m, stop: END, reasoning: 2000, price: {input: 1, output: 2}, temperature: }",
        "system: {file: prompt.md}",
        "tools: [bash, 'tools.py:convert', {mcp: {command: [python, s.py]}}, {column: f}, {web: {search: brave}}]",
        "{context: cliff, sandbox: none, fleet: lead, environment: browser, knowledge: facts, limits: }",
        "fleet: {kind: 'fleet.py:debate', n: 5}",
        "fleet: {kind: swarm, check: make test, worker: {preset: codex}}",
        "fleet: {kind: world, world: collusion, sellers: 4, seats: {seller-1: undercutter, '*': {model: openai/m}}}",
        "fleet: {kind: world, world: 'mine.py:Lake', fish: 3}",
        "dataset: {path: 'hf://a/b', split: 2024, input: q, choices: [A, B], examples: 5}",
        "dataset: {seeds: 20}",
        "{task: {harbor: tasks}, dataset: {limit: 3}, scorers: }",
        "followups: [Are you sure?, {simulate: Doubt it., turns: 2}]",
    ],
)
def test_the_schema_and_the_loader_both_accept(text):
    data = STUDY | parse(text)
    assert loads(data)
    assert [error.message for error in validator("study").iter_errors(data)] == []


@pytest.mark.parametrize(
    "text",
    [
        "epoch: 3",
        "epochs: 0",
        "model: gpt",
        "model: opnai/m",
        "model: {name: openai/m, temprature: 0}",
        "model: {temperature: 0}",
        "model: {name: openai/m, price: {input: 1}}",
        "scorers: [numerc]",
        "scorers: [command]",
        "scorers: [{tolerance: 1}]",
        "scorers: [{kind: numeric, tolerence: 1}]",
        "scorers: [{kind: exact, tolerance: 1}]",
        "scorers: [{kind: judge, rubric: Is it true?}]",
        "scorers: [{kind: detector, detect: stal}]",
        "stop_on: [stal]",
        "tools: [bsh]",
        "tools: [{mcp: {comand: [python]}}]",
        "context: {kind: clif}",
        "sandbox: dokcer",
        "fleet: {kind: parallel, combine: votes}",
        "fleet: {kind: world, world: collusion, seller: 4}",
        "fleet: {kind: world, world: collusion, sellers: 1}",
        "dataset: {input: q}",
        "task: {inspekt: a.py}",
        "limits: {usd: lots}",
    ],
)
def test_the_schema_and_the_loader_both_refuse(text):
    data = STUDY | parse(text)
    assert not loads(data)
    assert not validator("study").is_valid(data)


@pytest.mark.parametrize(
    ("name", "text", "is_valid"),
    [
        ("arm", "", True),
        ("arm", "{note: 3, baseline: other, model: {temperature: 1}, model.price.input: 2, model.base_url: }", True),
        ("arm", "{fleet.n: 4, context: {threshold: 500}, dataset: {shots: 0}, model.extra_body.top_k: 5}", True),
        ("arm", "sytem: Be brief.", False),
        ("arm", "model.nme: openai/m", False),
        ("arm", "model: {temprature: 1}", False),
        ("arm", "model.temperature: hot", False),
        ("arm", "fleet: {kind: parallel, m: 4}", False),
        ("arm", "scorers: [exact]", False),
        ("arm", "dataset: {path: other.csv}", False),
        ("arm", "limits.usd: 5", False),
        (
            "funnel",
            "{candidates: a.csv, stages: [{name: a, kind: map, code: 'a.py:f', batch: all}], verify: people}",
            True,
        ),
        ("funnel", "{candidates: a.csv, stages: [{name: a, kind: map, promt: Go.}]}", False),
        ("funnel", "{candidates: a.csv, stages: [{name: a, kind: map, prompt: Go., fields: {a: nmber}}]}", False),
        (
            "coworker",
            "{model: openai/m, channels: {C01: {repos: [{url: a, checks: make}], limits: {usd: 3}}, C02: }}",
            True,
        ),
        ("coworker", "{model: openai/m, channels: {C01: {repo: a}}}", False),
    ],
)
def test_the_other_files(name, text, is_valid):
    assert validator(name).is_valid(parse(text)) == is_valid


SHAPES = ["word", "openai/m", "a.py:f", 200, 0.5, True, ["word"], [2, 3], {"word": "text"}]
NOT_COMPARED = {"kind", "panel", "baseline", "allow"}
"""The first two are checked under another key. The others make some sense of any value, such as a list as a name."""
TOP_LEVELS = {"study": StudySettings, "arm": ArmNotes, "funnel": FunnelFile, "coworker": CoworkerSettings}


def sections():
    """Each settings class that has fixed keys, with its schema."""
    definitions = Definitions()
    found = {cls: definitions.file(cls, name) for name, cls in TOP_LEVELS.items()}
    definitions.finish()
    found |= {cls: definitions.by_name[name] for cls, name in definitions._names.items() if cls is not Detector}
    return {cls: schema for cls, schema in found.items() if schema.get("additionalProperties") is False}


def errors_at(cls, key, value):
    """The loader's objections to one value, or None if a rule about several keys spoke first."""
    try:
        cls.model_validate({key: value})
    except ValidationError as error:
        if all(found["loc"] for found in error.errors()):
            return [found["type"] for found in error.errors() if found["loc"][0] == key]
        return None
    return []


def is_wrong_type(error):
    return error.endswith(("_type", "_parsing")) or error in ("int_from_float", "literal_error")


def test_for_each_key_the_schema_takes_the_shapes_that_the_loader_takes():
    """This finds a new short form, or a new validator, of which `forms.py` doesn't know."""
    root, disagreements, tried = Draft7Validator({"definitions": all_schemas()[1]}), [], 0
    for cls, section in sections().items():
        for key in section["properties"].keys() - NOT_COMPARED:
            schema = root.evolve(schema=section["properties"][key])
            for value in SHAPES:
                errors = errors_at(cls, key, value)
                tried += errors is not None
                if errors == [] and not schema.is_valid(value) and value is not True:  # pydantic takes True for 1
                    disagreements.append(f"only the loader takes {cls.__name__}.{key}: {value}")
                if errors and all(map(is_wrong_type, errors)) and schema.is_valid(value):
                    disagreements.append(f"only the schema takes {cls.__name__}.{key}: {value}")
    assert tried > 2000
    assert not disagreements, "\n".join(disagreements)


def test_init_points_editors_to_a_copy_and_freezes_the_same(tmp_path):
    with_schemas, plain = tmp_path / "a", tmp_path / "b"
    command("init", with_schemas, "--template", "funnel")
    scaffold(plain, "funnel", shared=True)
    for name, path in (("study", with_schemas / "study.yaml"), ("arm", with_schemas / "arms/no-triage.yaml")):
        copy = path.parent / re.match(r"# yaml-language-server: \$schema=(.*)\n", path.read_text())[1]
        assert json.loads(copy.read_text()) == command("schema", name).json
    for folder in (with_schemas, plain):
        with (folder / "study.yaml").open("a") as file:
            file.write("files: ['**']\n")
        command("freeze", folder)
    assert (with_schemas / "study.lock").read_text() == (plain / "study.lock").read_text()
    assert [arm.id for arm in Design.load(with_schemas).arms.values()] == [
        arm.id for arm in Design.load(plain).arms.values()
    ]


def test_write_gives_a_folder_the_schemas_of_its_files(tmp_path):
    assert "no folder with a study.yaml" in command("schema", "--write", tmp_path, status=2)
    assert "study" in command("schema", "studdy", status=2)
    (tmp_path / "coworker.yaml").write_text("model: openai/m\n")
    files = command("schema", "--write", tmp_path, "--json").json["files"]
    assert [Path(file).relative_to(tmp_path).as_posix() for file in files] == [".schemas/coworker.json"]
