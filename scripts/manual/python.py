"""The page of the Python interface, from the source of each name in `fleetable.__all__`.

A member is shown if it has a docstring, unless `INTERNAL` lists it.
"""

import ast
import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from typing import NamedTuple

import docstring_parser

import fleetable
from fleetable.apps.schema.docstrings import class_source, documented_attributes, module_source
from scripts.manual.markdown import link, page, prose, table

INTRODUCTION = """These are the names that `import fleetable` gives. All others are private, and may change.
[Python and notebooks](../python.md) shows how to run a study from code, and [Extending](../extending.md) how to add a part."""

INTERNAL = {
    "Agent": "environment will_continue turn_step inbox episode_is_over",
    "Backend": "set_up takes_layers layers readable isolates_commands keeps_processes",
    "Browser": "after_action",
    "Comparison": "notices",
    "ContextPolicy": "start compacts records_prompts works_in_gateway",
    "Environment": "fleetable_runtime",
    "Fleet": "ledgers is_one_agent uses_agent_loop keeps_files depends_on_terms may_call_unseen",
    "Image": "is_readable read_with tokens",
    "Message": "native image_offsets clipped marked_text tokens",
    "Plugin": "function_adapter choose is_self_contained needs_local_sandbox",
    "Program": "script check_can_run",
    "Scorer": "apply essence check targets",
    "Seat": "take_news",
    "Settings": "plain files parts plugins templates",
    "Team": "import_result",
    "Trial": "context parsed_item",
}
"""Other parts of fleetable use these members. They are no part of the interface."""
MADE_BY_FLEETABLE = ("Agent", "Comparison", "Image", "Seat", "Stage", "Team", "Trial")
"""Users are handed these, so their constructors are not shown."""
_WIDTH = 90

Function = ast.FunctionDef | ast.AsyncFunctionDef


class Member(NamedTuple):
    name: str
    type: str
    text: str
    method: Function | None = None


def python_page() -> str:
    described = {name: list(_describe(name)) for name in fleetable.__all__}
    overview = [(link(name, f"`{name}`"), _first_sentence(blocks)) for name, blocks in described.items()]
    details = (block for name, blocks in described.items() for block in (f"## {name}", *blocks))
    return page("Python interface", INTRODUCTION, table(("Name", "Is"), overview), *details)


def _describe(name: str) -> Iterator[str]:
    found = getattr(fleetable, name)
    if inspect.isclass(found):
        yield from _class(found)
        return
    (home,) = [module for module, names in fleetable._HOMES.items() if name in names]  # noqa: SLF001
    body = module_source(import_module(f"fleetable.{home}")).body
    functions = [node for node in body if isinstance(node, Function) and node.name == name]
    if functions:
        yield from _function(functions[-1], name)  # any before it are overloads
    else:
        yield from (prose(text) for alias, _, text in documented_attributes(body) if alias == name)


def _class(cls: type) -> Iterator[str]:
    name = cls.__name__
    parent = next((base for base in cls.__mro__[1:] if _is_public(base)), object)
    own = [base for base in cls.__mro__ if base.__module__.startswith("fleetable.") and base not in parent.__mro__]
    body = [node for base in own for node in class_source(base).body]
    hidden = [member for base in cls.__mro__ for member in INTERNAL.get(base.__name__, "").split()]
    constructor = next((node for node in body if isinstance(node, Function) and node.name == "__init__"), None)

    if constructor and name not in MADE_BY_FLEETABLE:
        yield _signature(constructor, name)
    yield from _docstring(ast.get_docstring(class_source(cls)) or "")
    if parent is not object:
        yield f"It is a subclass of {link(parent.__name__, f'`{parent.__name__}`')}."

    members: dict[str, Member] = {}
    for member in _members(body, constructor):
        if not member.name.startswith("_") and member.name not in hidden:
            members.setdefault(member.name, member)
    attributes = [member for member in members.values() if not member.method]
    rows = ((f"`{member.name}`", member.type, prose(" ".join(member.text.split()))) for member in attributes)
    yield table(("Attribute", "Type", "Meaning"), rows)
    for key, member in members.items():
        if member.method:
            yield f"### {name}.{key}"
            yield from _function(member.method, f"{name}.{key}" if "classmethod" in _decorators(member.method) else key)


def _members(body: list[ast.stmt], constructor: Function | None) -> Iterator[Member]:
    """The members that have a docstring. An attribute that is set from an argument has that argument's type."""
    arguments = [*constructor.args.args, *constructor.args.kwonlyargs] if constructor else []
    given = {argument.arg: argument.annotation for argument in arguments}
    for name, statement, text in documented_attributes([*body, *(constructor.body if constructor else ())]):
        yield Member(name, _type(getattr(statement, "annotation", given.get(name))), text)
    for node in body:
        if isinstance(node, Function) and (text := ast.get_docstring(node)):
            yield Member(node.name, _type(node.returns), text, None if _is_property(node) else node)


def _function(node: Function, name: str) -> Iterator[str]:
    yield _signature(node, name)
    yield from _docstring(ast.get_docstring(node) or "")


def _signature(node: Function, name: str) -> str:
    parts = [part for part in _parameters(node.args) if part not in ("self", "cls")]
    returns = f" -> {_unquoted(node.returns)}" if node.returns and node.name != "__init__" else ""
    start = "await " if isinstance(node, ast.AsyncFunctionDef) else ""
    if "asynccontextmanager" in _decorators(node):
        start, returns = "async with ", re.sub(r" -> AsyncIterator\[(.*)\]", r" as \1", returns)
    elif start and "AsyncIterator" in returns:
        start = ""
    line = f"{start}{name}({', '.join(parts)}){returns}"
    if len(line) > _WIDTH:
        line = "\n".join([f"{start}{name}(", *(f"    {part}," for part in parts), f"){returns}"])
    return f"```py\n{line}\n```"


def _parameters(arguments: ast.arguments) -> Iterator[str]:
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    yield from map(_parameter, positional, defaults)
    if arguments.vararg or arguments.kwonlyargs:
        yield f"*{_parameter(arguments.vararg)}" if arguments.vararg else "*"
    yield from map(_parameter, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        yield f"**{_parameter(arguments.kwarg)}"


def _parameter(argument: ast.arg, default: ast.expr | None = None) -> str:
    text = f"{argument.arg}: {_unquoted(argument.annotation)}" if argument.annotation else argument.arg
    return f"{text} = {ast.unparse(default)}" if default else text


def _docstring(text: str) -> Iterator[str]:
    parsed = docstring_parser.parse(text, docstring_parser.Style.GOOGLE)
    yield prose(text.partition("\nArgs:\n")[0].strip())
    rows = ((f"`{part.arg_name}`", prose(" ".join((part.description or "").split()))) for part in parsed.params)
    yield table(("Argument", "Meaning"), rows)
    if parsed.returns:
        yield f"Returns: {prose(parsed.returns.description or '')}"
    yield from (f"Raises `{error.type_name}`: {prose(error.description or '')}" for error in parsed.raises)


def _type(hint: ast.expr | None) -> str:
    if hint is None:
        return ""
    text = re.sub(r"^ClassVar\[(.*)\]$", r"\1", _unquoted(hint))
    text = re.sub(r"Annotated\[(\w+), .*?\)\]", r"\1", text)
    return f"`{text}`"


def _unquoted(hint: ast.expr) -> str:
    """A type as it is written, without the quotes of a forward reference."""
    text = ast.unparse(hint)
    return text if "Literal[" in text else text.replace("'", "")


def _decorators(node: Function) -> list[str]:
    return [ast.unparse(decorator) for decorator in node.decorator_list]


def _is_property(node: Function) -> bool:
    return any(name.endswith("property") for name in _decorators(node))


def _is_public(cls: type) -> bool:
    return cls.__name__ in fleetable.__all__ and getattr(fleetable, cls.__name__) is cls


def _first_sentence(blocks: list[str]) -> str:
    text = next((block for block in blocks if block and not block.startswith(("```", "|", "#"))), "")
    return re.split(r"(?<=\.)\s", " ".join(text.split()), maxsplit=1)[0]
