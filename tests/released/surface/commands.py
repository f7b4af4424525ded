"""Commands, with their arguments, flags, choices and defaults."""

from typing import Literal, get_args, get_origin

import typer

from fleetable import cli
from tests.released.surface import entry


def describe(place):
    root = typer.main.get_command(cli.app)
    if hasattr(cli, "_with_store"):  # Release 0.1.0 adds --store only as it starts.
        root = cli._with_store(root)
    return dict(_walk("fleetable", root))


def _walk(name, command):
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    offers, requires = [], []
    for parameter in command.params:
        if parameter in arguments:
            spellings = [f"argument {arguments.index(parameter) + 1}"]
        else:
            spellings = [*parameter.opts, *parameter.secondary_opts]
        offers += [f"{spelling}{trait}" for spelling in spellings for trait in _traits(parameter)]
        if parameter.required:
            requires.append(spellings[0])
    yield name, entry(offers, requires)
    for word, inner in getattr(command, "commands", {}).items():
        yield from _walk(f"{name} {word}", inner)


def _traits(parameter):
    yield " alone" if getattr(parameter, "is_flag", False) else " with a value"
    if parameter.multiple or parameter.nargs == -1:
        yield " many times"
    if parameter.envvar:
        yield f" from ${parameter.envvar}"
    if not parameter.required and parameter.default not in (None, ""):
        yield f" with the default {parameter.default}"
    annotation = parameter.type_descriptor.annotation
    if get_origin(annotation) is Literal:
        yield from (f" with the choice {choice}" for choice in get_args(annotation))
