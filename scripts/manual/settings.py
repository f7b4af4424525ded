"""The page of settings, from the same definitions as the JSON Schema."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping

from fleetable.apps.schema.definitions import TEMPLATE, Schema, references
from fleetable.apps.schema.files import all_schemas
from fleetable.study.spec.settings import ArmNotes
from scripts.manual.markdown import link, page, prose, table

INTRODUCTION = """This page lists every key of [study.yaml](#studyyaml), of [an arm's file](#armsnameyaml), of
[funnel.yaml](#funnelyaml) and of [coworker.yaml](#coworkeryaml). [An editor](editors.md) can complete and check them.

- A key with no value is unset, and an unknown key is refused with its line.
- A path starts from the study's folder.
- A map is any `name: value` lines. A template is Jinja text over the item's columns, such as `"Q: {{ question }}"`."""

ARM = """An arm's file has the keys below, and those of study.yaml that `vary` lists. One field of a section is written as
`model.name: …` or as `model: {name: …}`."""

_WORDS = {"string": "text", "integer": "whole number", "number": "number", "boolean": "true or false"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_FIRST = ("dataset", "model", "scorers", "limits", "fleet", "tools")
"""These sections come first, since most studies have them."""
_FEW = 3
"""Fewer inherited keys than this are shown again, and more are named with a link."""


def settings_page() -> str:
    return _Page(*all_schemas()).text()


class _Page:
    def __init__(self, files: Mapping[str, Schema], definitions: Mapping[str, Schema]) -> None:
        self._files = files
        self._definitions = definitions
        self._placed: set[str] = set()
        self._shown: dict[tuple[str, ...], str] = {}
        """The heading under which each row was first shown."""

    def text(self) -> str:
        study, arm = self._files["study"], self._files["arm"]
        notes = {"title": arm["title"], "properties": {key: arm["properties"][key] for key in ArmNotes.model_fields}}
        blocks = [*self._section(study, "##"), *self._section(notes, "##", ARM)]
        for name in (*_FIRST, *references(study)):
            blocks += self._with_parts(name, "##")
        for file in (self._files["funnel"], self._files["coworker"]):
            blocks += self._section(file, "##")
            for name in references(file):
                blocks += self._with_parts(name, "###")
        assert self._placed == set(self._definitions), "a section has no place on the page"
        return page("Settings", INTRODUCTION, *blocks)

    def _with_parts(self, name: str, level: str) -> Iterator[str]:
        """A section, and then its kinds and the sections within it. Those of a file's top level wait for their turn."""
        if name in self._placed:
            return
        self._placed.add(name)
        yield from self._section(self._definitions[name], level)
        for part in references(self._definitions[name]):
            if re.search("[.:]", self._definitions[part]["title"]):
                yield from self._with_parts(part, "###")

    def _section(self, section: Schema, level: str, introduction: str = "") -> Iterator[str]:
        title = section["title"]
        yield f"{level} {title}"
        yield introduction or prose(" ".join(filter(None, (section.get("description"), section.get("$comment")))))
        is_kind = ": " in title
        rows = [self._row(key, section) for key in section.get("properties", ()) if not (is_kind and key == "kind")]
        homes = {row: self._shown.setdefault(row, title) for row in rows}
        counts = Counter(home for home in homes.values() if home != title)
        elsewhere = [home for home, count in counts.items() if count >= _FEW]
        yield table(("Key", "Takes", "Default", "Meaning"), (row for row in rows if homes[row] not in elsewhere))
        yield " ".join(
            f"It takes {_listing([row[0] for row in rows if homes[row] == home], 'and')} as in {link(home)}."
            for home in elsewhere
        )
        yield from self._named_values(section)

    def _row(self, key: str, section: Schema) -> tuple[str, ...]:
        value = section["properties"][key]
        default = f"`{_as_yaml(value['default'])}`" if "default" in value else ""
        if key in section.get("required", ()):
            default = "required"
        for rule in section.get("allOf", ()):
            names = [option["required"][0] for option in rule.get("anyOf", ()) if list(option) == ["required"]]
            if len(names) == 2 and names[0] == key:
                default = f"required, or `{names[1]}`"
        return f"`{key}`", self._takes(value), default, prose(value["description"])

    def _takes(self, value: Schema) -> str:
        """Say in words what a schema admits."""
        if "anyOf" in value:
            options = [option for option in value["anyOf"] if option.get("type") != "null" and "$comment" not in option]
            if any("const" in option and "description" in option for option in options):
                return "a name from below"
            words = list(dict.fromkeys(map(self._takes, options)))
            return f"{words[0]}, or a list" if words[1:] == [f"list of {words[0]}"] else _listing(words, "or")
        if "$ref" in value:
            return link(self._definition(value)["title"])
        if "enum" in value or "const" in value:
            return _listing([f"`{choice}`" for choice in value.get("enum") or [value["const"]]], "or")
        return self._takes_type(value)

    def _takes_type(self, value: Schema) -> str:
        kind = value.get("type", "")
        if kind == "array":
            if value.get("minItems") == value.get("maxItems") == 2:
                return f"two {self._takes(value['items'])}s"
            return f"list of {self._takes(value['items'])}" if value["items"] else "list"
        if "object" in kind:
            entry = value["additionalProperties"]
            return f"map to {self._takes(entry)}" if entry and "properties" not in entry else "map"
        if value.get("contentMediaType") == TEMPLATE:
            return "template"
        if "minimum" in value and "maximum" in value:
            return f"{_WORDS[kind]} from {value['minimum']:,} to {value['maximum']:,}"
        bounds = [f"{sign} {value[keyword]:,}" for keyword, sign in _BOUNDS.items() if keyword in value]
        return f"{_WORDS.get(kind, 'anything')} {' and '.join(bounds)}".strip()

    def _named_values(self, section: Schema) -> Iterator[str]:
        """List the built-in names that a section or one of its keys takes, and the forms that it may have."""
        holders = section.get("properties") or {"Name": section}
        for key, holder in holders.items():
            options = list(_options(holder))
            rows = [
                (self._name(option["const"], section), prose(option["description"]))
                for option in options
                if "const" in option and "description" in option
            ]
            if holder is section:
                forms = (self._definition(option) for option in options if "$ref" in option)
                rows += [
                    (link(form["title"], f"`{form['required'][0]}: …`"), prose(form["description"])) for form in forms
                ]
            if rows and any(option.get("pattern") == r"\.py:" for option in options):
                rows.append(("`file.py:name`", "This is [your own](../extending.md), from a file in the study."))
            yield table(("Written as" if holder is section else f"`{key}`", "Meaning"), rows)

    def _name(self, name: str, section: Schema) -> str:
        """A kind's name links to its own keys."""
        for case in section.get("allOf", ()):
            if {"const": name} in case.get("if", {}).get("properties", {}).values():
                then = case["then"].get("allOf", [case["then"]])[0]
                return link(self._definition(then)["title"], f"`{name}`")
        return f"`{name}`"

    def _definition(self, reference: Schema) -> Schema:
        return self._definitions[reference["$ref"].rpartition("/")[2]]


def _options(value: Schema) -> Iterator[Schema]:
    for option in value.get("anyOf", ()):
        yield option
        yield from _options(option)


def _listing(words: list[str], conjunction: str) -> str:
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else words[0]


def _as_yaml(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_as_yaml, value))}]"
    return value if isinstance(value, str) else json.dumps(value)
