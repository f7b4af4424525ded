"""A JSON Schema definition for each section of the settings, in draft 7, which editors know best.

pydantic's own schema describes the settings as they are after loading. It knows no short forms, and no kinds.
"""

import dataclasses
import inspect
import json
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter
from pydantic.fields import FieldInfo

from fleetable.agent.environments.settings import ENVIRONMENTS, EnvironmentSettings
from fleetable.agent.tools.source import SECTIONS, TOOLS, ToolSource
from fleetable.apps.schema import forms
from fleetable.apps.schema.docstrings import attribute_text, summary
from fleetable.core.plugin import Plugin
from fleetable.core.prompts import prompt
from fleetable.core.registry import Registry, import_attribute
from fleetable.core.settings import Settings, TextFile, listed
from fleetable.core.templates import CHECK
from fleetable.fleets.benchmark import Benchmark
from fleetable.fleets.worlds.fleet import WORLDS, WorldFleet
from fleetable.models.providers import PROVIDERS
from fleetable.models.settings import ModelSettings
from fleetable.sandbox.settings import AUTO, SANDBOXES, SandboxSettings
from fleetable.scoring.detectors.rules import RULES
from fleetable.scoring.detectors.scorer import JUDGED, CodeDetector, Detector, JudgedDetector

Schema = dict[str, Any]

TEMPLATE = "text/x-jinja"
OWN_FILE: Schema = {"title": "`file.py:name`", "type": "string", "pattern": r"\.py:"}
_WITH_OPTIONS = {WorldFleet: ("world", WORLDS), EnvironmentSettings: ("kind", ENVIRONMENTS)}
"""In these sections one key names a dataclass, whose fields are further keys."""


class Definitions:
    """Collects the sections that some files can hold. Each is named after the key at which it is first met."""

    def __init__(self) -> None:
        self.by_name: dict[str, Schema] = {}
        self._names: dict[type, str] = {}
        self._waiting: deque[type] = deque()

    def file(self, cls: type[Settings], name: str) -> Schema:
        """The schema of a file's top level. Call `finish` after the last file, so that the shortest names are used."""
        return self._section(cls, "", name)

    def finish(self) -> None:
        while self._waiting:
            cls = self._waiting.popleft()
            definition = self.by_name[self._names[cls]]
            definition |= self._body(cls, definition["title"])

    def _refer(self, cls: type, title: str, description: str) -> Schema:
        if cls not in self._names:
            name = title.replace(": ", "-").replace(" ", "-")
            assert name not in self.by_name, f"two sections are named {title}"
            self._names[cls] = name
            self.by_name[name] = {"title": title, "description": description}
            self._waiting.append(cls)
        return {"$ref": f"#/definitions/{self._names[cls]}"}

    def _refer_to_kind(self, cls: type, title: str, kind: str) -> Schema:
        return self._refer(cls, f"{title}: {kind}", inspect.cleandoc(cls.__doc__ or ""))

    def _body(self, cls: type, title: str) -> Schema:
        if cls is ToolSource:
            kinds = [self._refer_to_kind(import_attribute(target), title, key) for key, target in SECTIONS.items()]
            return {"anyOf": [_names_in(TOOLS), *kinds]}
        if cls is Benchmark:
            by_key = {next(iter(kind.model_fields)): kind for kind in Benchmark.__subclasses__()}
            return {"anyOf": [self._refer_to_kind(by_key[key], title, key) for key in sorted(by_key)]}
        if cls is Detector:
            return self._detector(title)
        if Plugin in cls.__bases__:
            return self._choice_of_kinds(cls, title)
        return self._section(cls, title)

    def _section(self, cls: type, title: str, file: str = "") -> Schema:
        keys = {key: self._key(cls, name, key, field, title, file) for name, key, field in _fields(cls)}
        section: Schema = {"properties": keys, "additionalProperties": False, "required": _required(cls)}
        section["allOf"] = [
            {"anyOf": [{"required": [key]}, {"required": [other]}]}
            for (owner, key), other in forms.STAND_INS.items()
            if issubclass(cls, owner) and key in keys
        ]
        if cls in _WITH_OPTIONS:
            section["additionalProperties"] = True
            section["allOf"] += self._options(cls, keys)
        return _with_short_form(cls, section)

    def _choice_of_kinds(self, base: Any, title: str) -> Schema:
        """A kind that is not built in may have any keys, since only its own code knows them."""
        section = self._section(base, title)
        kinds = {kind: base.registry.load(kind) for kind in base.registry.builtin}
        needs_keys = [kind for kind, cls in kinds.items() if _required(cls) or _has_stand_in(cls)]
        cases = [_case("kind", kind, self._refer_to_kind(cls, title, kind)) for kind, cls in kinds.items()]
        return {
            "$comment": "A kind that needs no other key may be written as one word.",
            "anyOf": [_names_in(base.registry, leave_out=needs_keys), {"type": "object"}],
            "properties": section["properties"] | {"kind": section["properties"]["kind"] | _names_in(base.registry)},
            "required": ["kind"],
            "allOf": cases,
        }

    def _options(self, cls: type, keys: Mapping[str, Schema]) -> Iterator[Schema]:
        key, registry = _WITH_OPTIONS[cls]
        for name in registry.builtin:
            kind = registry.load(name)
            reference = self._refer(kind, f"{registry.noun}: {name}", summary(kind))
            allowed = [*keys, *(option for _, option, _ in _fields(kind))]
            yield _case(key, name, {"allOf": [reference], "propertyNames": {"enum": allowed}})

    def _detector(self, title: str) -> Schema:
        keys = self._section(CodeDetector, title)["properties"] | self._section(JudgedDetector, title)["properties"]
        texts = {name: summary(rule) for name, rule in RULES.items()}
        texts |= {name: f"{prompt(f'scoring/detectors/{name}')} It needs a `model`." for name in JUDGED}
        known = _one_of(texts, also=[name.replace("_", "-") for name in texts if "_" in name])
        named = [{"required": [key], "properties": {key: known}} for key in ("detect", "name")]
        keys["detect"] = {"description": keys["detect"]["description"], "anyOf": [known, {"type": "string"}]}
        return {
            "$comment": "In `stop_on`, it needs no `kind`, and a value alone stands for `detect`.",
            "anyOf": [known, {"type": "object"}],
            "properties": keys,
            "additionalProperties": False,
            "allOf": [{"anyOf": [*named, {"required": ["rubric"]}]}],
        }

    def _key(self, cls: type, name: str, key: str, field: FieldInfo, title: str, file: str) -> Schema:
        description = attribute_text(cls, name)
        place = f"{title.partition(': ')[0]}.{key}" if title else key
        if place in self.by_name and file:
            place = f"{file} {key}"
        written = [forms.WRITTEN_AS[base, key] for base in cls.__mro__ if (base, key) in forms.WRITTEN_AS]
        hint, extras = (written[0], []) if written else (field.annotation, field.metadata)
        schema = _named_values(cls, key) or self._value(hint, place, description, extras)
        if _takes_numbers_as_text(cls) and not references(schema):
            schema = _with_numbers(schema)
        if key not in _required(cls):
            schema = _any_of(schema, {"type": "null"})  # `key:` alone means unset
        if "$ref" in schema:
            schema = {"anyOf": [schema]}  # Draft 7 ignores all that stands beside a reference.
        return {"description": description} | _default(field) | schema

    def _value(self, annotation: Any, place: str, description: str, outer: Sequence[Any] = ()) -> Schema:
        hint, extras = _unwrapped(annotation)
        extras += outer
        origin, arguments = get_origin(hint), get_args(hint)
        if origin in (Union, UnionType):
            options = (option for option in arguments if option is not NoneType)
            return _any_of(*(self._value(option, place, description, extras) for option in options))
        if origin is list:
            entry = self._value(arguments[0], place, description)
            many = _plain_schema(list, *_bounds(extras)) | {"items": entry}
            return _any_of(entry, many) if BeforeValidator(listed) in extras else many
        if origin is dict:
            return {"type": "object", "additionalProperties": self._value(arguments[1], place, description)}
        if origin is tuple:
            size = {"minItems": len(arguments), "maxItems": len(arguments)}
            return {"type": "array", "items": self._value(arguments[0], place, description)} | size
        if hint is TextFile:
            return self._refer(hint, "file", summary(hint))
        if hint is Detector:
            return self._refer_to_kind(hint, "scorers", "detector")
        if isinstance(hint, type) and issubclass(hint, Settings):
            return self._refer(hint, place, description)
        return _plain_schema(hint, *_bounds(extras)) | ({"contentMediaType": TEMPLATE} if CHECK in extras else {})


def references(schema: Schema) -> list[str]:
    """The names of the definitions that a schema refers to, in order."""
    return re.findall(r'"#/definitions/([^"/]+)', json.dumps(schema))


def _fields(cls: type) -> Iterator[tuple[str, str, FieldInfo]]:
    """Give the attribute's name, the key and the field for each setting of a section or of a dataclass."""
    if issubclass(cls, BaseModel):
        fields = cls.model_fields
    else:
        options = (option for option in dataclasses.fields(cls) if option.init)
        fields = {option.name: FieldInfo.from_annotated_attribute(option.type, option) for option in options}  # pyright: ignore[reportArgumentType]
    refused = {key for owner, keys in forms.REFUSED.items() if issubclass(cls, owner) for key in keys}
    own_first = dict.fromkeys(name for base in cls.__mro__ for name in inspect.get_annotations(base) if name in fields)
    for name in own_first:
        if (key := fields[name].alias or name) not in refused:
            yield name, key, fields[name]


def _required(cls: type) -> list[str]:
    """A kind's own `kind` is not among them: the choice of kinds asks for it, and some places imply it."""
    excused = [key for owner, key in (*forms.STAND_INS, *forms.FILLED_IN) if issubclass(cls, owner)]
    if issubclass(cls, Plugin) and Plugin not in cls.__bases__:
        excused.append("kind")
    return [key for _, key, field in _fields(cls) if field.is_required() and key not in excused]


def _has_stand_in(cls: type) -> bool:
    return any(issubclass(cls, owner) for owner, _ in forms.STAND_INS)


def _with_short_form(cls: type, section: Schema) -> Schema:
    section = {keyword: value for keyword, value in section.items() if value != []}
    if dataclasses.is_dataclass(cls):  # Its options stand among the keys of another section.
        del section["additionalProperties"]
    if cls not in forms.SHORT_FORMS:
        return {"type": "object"} | section
    key = section["properties"][forms.SHORT_FORMS[cls][0]]
    value = {keyword: part for keyword, part in key.items() if keyword not in ("description", "default")}
    short = [option for option in value.get("anyOf", [value]) if option.get("type") != "null" and "$ref" not in option]
    keys = " or ".join(f"`{name}`" for name in forms.SHORT_FORMS[cls])
    return {"anyOf": [*short, {"type": "object"}], "$comment": f"A value alone stands for {keys}."} | section


def _named_values(cls: type, key: str) -> Schema | None:
    """The schema of a key whose value is looked up in a registry."""
    if (cls, key) == (ModelSettings, "name"):
        vendors = PROVIDERS.names()
        pattern = f"^({'|'.join(name.replace('.', '[.]') for name in vendors)})/."
        text = f"{attribute_text(cls, key)} The vendors are {', '.join(f'`{name}`' for name in vendors)}."
        return {"description": text, "type": "string", "pattern": pattern}
    if (cls, key) == (SandboxSettings, "kind"):
        return _any_of({"const": AUTO}, _names_in(SANDBOXES))
    if cls in _WITH_OPTIONS and key == _WITH_OPTIONS[cls][0]:
        return _names_in(_WITH_OPTIONS[cls][1])
    return None


def _names_in(registry: Registry, leave_out: Sequence[str] = ()) -> Schema:
    """A built-in name, an installed one, or a user's file. Installed plug-ins are not imported."""
    texts = {name: summary(registry.load(name)) for name in registry.builtin if name not in leave_out}
    installed = [name for name in registry.names() if name not in registry.builtin]
    return _any_of(_one_of(texts, also=installed), OWN_FILE)


def _one_of(texts: Mapping[str, str], also: Sequence[str]) -> Schema:
    names = [{"const": name, "description": text} for name, text in texts.items()]
    return {"anyOf": [*names, {"enum": list(also)}] if also else names}


def _case(key: str, value: str, then: Schema) -> Schema:
    return {"if": {"type": "object", "required": [key], "properties": {key: {"const": value}}}, "then": then}


def _any_of(*schemas: Schema) -> Schema:
    options = [option for schema in schemas for option in schema.get("anyOf", [schema])]
    if {} in options:
        return {}
    return options[0] if len(options) == 1 else {"anyOf": options}


def _unwrapped(annotation: Any) -> tuple[Any, list[Any]]:
    """Split a type from its validators and bounds."""
    if get_origin(annotation) is not Annotated:
        return annotation, []
    hint, *extras = get_args(annotation)
    return hint, [part for extra in extras for part in (extra.metadata if isinstance(extra, FieldInfo) else [extra])]


def _bounds(extras: Sequence[Any]) -> list[tuple[str, Any]]:
    names = ("ge", "gt", "le", "lt", "min_length", "max_length", "pattern")
    return [(name, getattr(extra, name)) for extra in extras for name in names if hasattr(extra, name)]


@cache
def _plain_schema(hint: Any, *bounds: tuple[str, Any]) -> Schema:
    return TypeAdapter(Annotated[hint, Field(**dict(bounds))]).json_schema()  # pyright: ignore[reportArgumentType, reportInvalidTypeForm]


def _takes_numbers_as_text(cls: type) -> bool:
    return issubclass(cls, BaseModel) and cls.model_config.get("coerce_numbers_to_str", False)


def _with_numbers(schema: Schema) -> Schema:
    """The same schema, with a number allowed wherever it takes any text."""
    if "anyOf" in schema:
        return _any_of(*map(_with_numbers, schema["anyOf"]))
    if "items" in schema:
        return schema | {"items": _with_numbers(schema["items"])}
    if schema.get("type") == "string" and "enum" not in schema:
        return _any_of(schema, {"type": "number", "$comment": "It is read as text."})
    return schema


def _default(field: FieldInfo) -> Schema:
    """An empty default says nothing, and one that is a file inside the package is of no use to a reader."""
    value = field.default.kind if isinstance(field.default, Plugin) else field.default
    if not isinstance(value, bool | int | float | str | list) or value in ("", []):
        return {}
    return {} if isinstance(value, str) and PurePath(value).is_absolute() else {"default": value}
