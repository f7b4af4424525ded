"""The schema of each kind of settings file."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from fleetable.apps.coworker.settings import CoworkerSettings
from fleetable.apps.funnel.settings import FunnelFile
from fleetable.apps.schema.definitions import Definitions, Schema, references
from fleetable.core.files import write_whole
from fleetable.study.spec.scaffold import SCHEMAS
from fleetable.study.spec.settings import MEASURE, PROMPT_KEYS, UNFROZEN, ArmNotes, StudySettings

_CHANNELS = (
    "Each key is a Slack channel's ID, with settings that replace those of the top level. Only `limits` are merged."
)
_NOT_FOR_ARMS = (*MEASURE, "files", *(f"limits.{key}" for key in UNFROZEN))


def file_schema(name: str) -> Schema:
    """The schema of a `study`, `arm`, `funnel` or `coworker` file. It refers to nothing outside itself."""
    files, definitions = all_schemas()
    used: set[str] = set()
    waiting = [files[name]]
    while waiting:
        found = set(references(waiting.pop())) - used
        used |= found
        waiting += [definitions[key] for key in found]
    own = {key: definition for key, definition in definitions.items() if key in used}
    return {"$schema": "http://json-schema.org/draft-07/schema#"} | files[name] | {"definitions": own}


def write_schemas(folder: Path) -> list[Path]:
    """Keep a copy of the schemas of a folder's files in it, for editors. Gives the files written."""
    names = ["study", "arm"] if any(folder.glob("study.y*ml")) else []
    names += [name for name in ("funnel", "coworker") if (folder / f"{name}.yaml").exists()]
    paths = {name: folder / SCHEMAS / f"{name}.json" for name in names}
    for name, path in paths.items():
        write_whole(path, json.dumps(file_schema(name), separators=(",", ":")).encode())
    return list(paths.values())


@cache
def all_schemas() -> tuple[dict[str, Schema], dict[str, Schema]]:
    """The top level of each file, and the definitions that they share."""
    definitions = Definitions()
    study = definitions.file(StudySettings, "study")
    notes = definitions.file(ArmNotes, "arm")
    funnel = definitions.file(FunnelFile, "funnel")
    channel = definitions.file(CoworkerSettings, "coworker")
    definitions.finish()

    has_rows = {"anyOf": [{"required": ["path"]}, {"required": ["seeds"]}]}
    study["allOf"].append({"if": {"required": ["task"]}, "else": {"properties": {"dataset": has_rows}}})
    changes = _changes(study["properties"], definitions.by_name, "")
    arm = changes | {"type": ["object", "null"], "properties": notes["properties"] | changes["properties"]}
    channels = {"type": ["object", "null"], "additionalProperties": channel | {"type": ["object", "null"]}}
    coworker = channel | {"properties": channel["properties"] | {"channels": {"description": _CHANNELS} | channels}}
    files = {
        "study": {"title": "study.yaml"} | study,
        "arm": {"title": "arms/NAME.yaml"} | arm,
        "funnel": {"title": "funnel.yaml"} | funnel,
        "coworker": {"title": "coworker.yaml"} | coworker,
    }
    return files, definitions.by_name


def _changes(keys: Mapping[str, Schema], definitions: Mapping[str, Schema], prefix: str, pointer: str = "") -> Schema:
    """What an arm may set of these keys: each one whole, some fields of a section, or one field by a dotted key.

    The keys of a plug-in depend on the study's `kind`, which an arm's file doesn't show, so any will do there.
    """
    properties: dict[str, Schema] = {}
    patterns: list[str] = []
    for key, value in keys.items():
        if prefix + key in _NOT_FOR_ARMS or (prefix == "dataset." and key not in PROMPT_KEYS):
            continue
        properties[key] = {"$ref": f"{pointer}/{key}"} if pointer else value
        options = value.get("anyOf", [value])
        name = next((option["$ref"].rpartition("/")[2] for option in options if "$ref" in option), "")
        section = definitions.get(name, {})
        if section.get("additionalProperties") is False:
            part = _changes(section["properties"], definitions, f"{prefix}{key}.", f"#/definitions/{name}/properties")
            properties |= {f"{key}.{inner}": field for inner, field in part["properties"].items()}
            patterns += [rf"^{key}\.{pattern[1:]}" for pattern in part["patternProperties"]]
        elif name or any(option.get("type") == "object" for option in options):
            part = {"type": "object", "not": {"required": ["kind"]}}
            patterns.append(rf"^{key}\.")
        else:
            continue
        whole = [] if prefix + key == "dataset" else options
        properties[key] = {"description": value["description"], "anyOf": [part, *whole]}
    return {
        "type": "object",
        "properties": properties,
        "patternProperties": {pattern: {} for pattern in patterns},
        "additionalProperties": False,
    }
