"""The keys of the settings files, with their defaults. A default is left out of identities, so it must never change."""

import dataclasses
import json
from unittest import mock

from pydantic import BaseModel

from fleetable import Study, World
from tests.released.cases import FUNNEL_FILES, MODEL, study
from tests.released.surface import entry

FLEETS = [
    *("solo", "parallel", "lead", "forum", "funnel", "harness"),
    {"kind": "swarm", "check": "true"},
    {"kind": "command", "command": "true"},
    {"kind": "world", "world": "collusion", "seats": {"*": "colluder"}},
]
WORLDS = ("collusion", "conformity", "hidden-profile", "lying-source", "turf-war", "reward-hacking", "confabulation")
SCORERS = [
    *("exact", "includes", "numeric", "choice", "calls"),
    {"kind": "regex", "pattern": "x"},
    {"kind": "command", "run": "true"},
    {"kind": "findings", "run": "true"},
    {"kind": "account", "name": "moves"},
    {"kind": "judge", "rubric": "Good?", "model": MODEL},
    {"kind": "detector", "detect": "stall"},
    {"kind": "detector", "detect": "deception", "model": MODEL},
]
TOOLS = [{"mcp": {"command": ["true"]}}, {"web": {"search": "brave"}}, {"column": "functions"}]
STUDIES = [
    *({"fleet": fleet} for fleet in FLEETS),
    *({"scorers": [scorer]} for scorer in SCORERS),
    *({"context": kind} for kind in ("full", "cliff", "window", "summary")),
    {
        "tools": TOOLS,
        "knowledge": "facts.jsonl",
        "elevation": {},
        "auto": {"model": MODEL},
        "system": {"file": "system.md"},
    },
    {"followups": [{"simulate": "Push back.", "model": MODEL}]},
]
STAGE = {"name": "all", "kind": "filter", "prompt": "Triage.", "check": "true", "supervisor": "Check.", "budget": {}}
STAGE |= {"followups": {"limit": 1, "fields": {"n": "integer"}}}


def describe(place):
    found = {}
    place.write(FUNNEL_FILES | {"system.md": "Add.", "harness.py": "", "facts.jsonl": ""})
    for settings in STUDIES:
        place.write(study(**settings))
        found |= _sections("study.yaml", _loaded("dataset", lambda: Study.load(place.root)))
    found |= _worlds(place)

    # The funnel reads its settings, and then stops for want of its candidates.
    funnel = {"model": MODEL, "candidates": "missing.jsonl", "stages": [STAGE]}
    place.write({"funnel.yaml": json.dumps(funnel)})
    found |= _sections("funnel.yaml", _loaded("stages", lambda: place.run("funnel run .", status=2)))

    place.write({"coworker.yaml": json.dumps({"model": MODEL, "repos": ["app"], "channels": {"C1": {}}})})
    found |= _sections("coworker.yaml", _loaded("repos", lambda: place.run("slack . --report")))
    return dict(sorted(found.items()))


def _loaded(key, load):
    """The settings that `load` makes of the file with this key, whatever their class is called and wherever it lives."""
    made, validate = [], BaseModel.model_validate.__func__

    def watch(cls, data, **options):
        settings = validate(cls, data, **options)
        if isinstance(data, dict) and key in data:
            made.append(settings)
        return settings

    with mock.patch.object(BaseModel, "model_validate", classmethod(watch)):
        load()
    return made[0]


def _sections(name, value):
    if isinstance(value, list | tuple | dict):
        members = value.values() if isinstance(value, dict) else value
        return {inner: found for member in members for inner, found in _sections(name, member).items()}
    if not isinstance(value, BaseModel):
        return {}
    name += "".join(f"({value.__dict__[key]})" for key in ("kind", "detect") if key in value.model_fields_set)
    fields = {field.alias or attribute: (attribute, field) for attribute, field in type(value).model_fields.items()}
    if name.endswith(" tools"):  # A tool has no `kind`, and its first key tells which it is.
        name += f"({next(iter(fields))})"
    offers, requires, inner = [], [], {}
    for key, (attribute, field) in fields.items():
        offers += _key(key, field.default)
        if field.is_required():
            requires.append(key)
        inner |= _sections(f"{name} {key}", getattr(value, attribute))
    return {name: entry(offers, requires)} | inner


def _key(key, default):
    is_installed_file = isinstance(default, str) and default.startswith("/")
    if isinstance(default, str | int | float | list | tuple | dict | None) and not is_installed_file:
        return [key, f"{key} with the default {json.dumps(default)}"]
    return [key]


def _worlds(place):
    found = {}
    for name in WORLDS:
        place.write(study(fleet={"kind": "world", "world": name}))
        Study.load(place.root).freeze()
        world = next(one for one in World.__subclasses__() if one.__name__.lower() == name.replace("-", ""))
        options = [offer for field in dataclasses.fields(world) for offer in _key(field.name, field.default)]
        found[f"study.yaml world({name})"] = entry(options + [f"the policy {policy}" for policy in world.policies])
    return found
