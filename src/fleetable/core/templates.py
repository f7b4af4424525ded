"""Jinja templates over an item. A cell's text is never itself rendered."""

from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator

from fleetable.core.errors import InputError, describe, shorten, suggest
from fleetable.core.items import EVERY_COLUMN, Row, cell_value, folded_columns

if TYPE_CHECKING:
    import jinja2


def is_template(text: str) -> bool:
    return "{{" in text or "{%" in text


@cache
def environment() -> "jinja2.Environment":
    from jinja2 import StrictUndefined, Undefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class CellEnvironment(ImmutableSandboxedEnvironment):
        def getattr(self, obj: Any, attribute: str) -> Any:
            """`a.b` also reaches into JSON that a spreadsheet's cell holds as text."""
            found = super().getattr(obj, attribute)
            if isinstance(found, Undefined) and isinstance(obj, str) and isinstance(inner := cell_value(obj), dict):
                return inner.get(attribute, found)
            return found

    return CellEnvironment(
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        finalize=lambda value: "" if value is None else value,
        comment_start_string="{##",  # `{#` is ordinary text in a shell command
    )


@cache
def _compile(text: str) -> "tuple[jinja2.Template, frozenset[str]]":
    from jinja2 import TemplateSyntaxError, meta

    try:
        return environment().from_string(text), frozenset(meta.find_undeclared_variables(environment().parse(text)))
    except TemplateSyntaxError as error:
        raise ValueError(f"broken template: {error.message}") from None


def columns(text: str) -> frozenset[str]:
    """The columns that a template reads by name."""
    return _compile(text)[1] - {"item"} if is_template(text) else frozenset()


@cache
def columns_read(text: str) -> frozenset[str]:
    """The folded columns on which a template's text can depend, also through `item`."""
    if not is_template(text):
        return frozenset()
    from jinja2 import nodes

    tree = environment().parse(text)
    picked = []
    for node in tree.find_all((nodes.Getitem, nodes.Getattr)):
        if not (isinstance(node.node, nodes.Name) and node.node.name == "item"):
            continue
        if isinstance(node, nodes.Getattr) and not hasattr(dict, node.attr):
            picked.append(node.attr)
        elif isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const):
            picked.append(str(node.arg.value))
    if len(picked) < sum(name.name == "item" for name in tree.find_all(nodes.Name)):
        picked.append(EVERY_COLUMN)
    return folded_columns([*columns(text), *picked])


def render(text: str, row: Row) -> str:
    """Fill a template. `item["Best answer"]` reaches a column whose name is no identifier."""
    if not is_template(text):
        return text
    template, names = _compile(text)
    values: dict[str, Any] = {name: row[name] for name in names if row.get(name, ...) is not ...}
    try:
        return template.render({"item": row, **values})
    except Exception as error:
        absent = sorted(names - {"item", *values})
        cause = f"there is no column `{absent[0]}`. {suggest(absent[0], row)}" if absent else describe(error)
        raise InputError(f"the template {shorten(text, 60)!r} can't be filled: {cause}") from None


def literal(text: str) -> str:
    """Escape a text, so that rendering it gives the text itself."""
    return text.replace("{", "{{ '{' }}") if is_template(text) else text


def _checked(text: str) -> str:
    columns(text)
    return text


CHECK = AfterValidator(_checked)
Template = Annotated[str, CHECK]
"""The type of a setting that is filled from each item. It is checked against every item before a run."""
