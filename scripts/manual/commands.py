"""The page of commands, from the same objects as `--help`."""

import inspect
from collections.abc import Iterator
from typing import Any

import typer

from fleetable import cli
from fleetable.cli.shared.commands import SECTIONS
from scripts.manual.markdown import link, page, prose, table

INTRODUCTION = """Results go to standard output and progress to standard error. `fleetable COMMAND --help` prints what this
page says of a command, and `fleetable --version` prints the version. [Settings](settings.md) describes the files that
the commands read."""


def commands_page() -> str:
    root: Any = typer.main.get_command(cli.app)
    overview, details = [], []
    for title, names in SECTIONS.items():
        commands = {name: root.commands[name] for name in names}
        overview += [
            (title if name == names[0] else "", link(f"fleetable {name}", f"`{name}`"), _summary(command))
            for name, command in commands.items()
        ]
        details.append(f"## {title}")
        for name, command in commands.items():
            details += _describe(command, f"fleetable {name}", "###")
    exit_status = _help(root).partition("\n\n")[2]
    return page("Commands", INTRODUCTION, exit_status, table(("Job", "Command", "Does"), overview), *details)


def _describe(command: Any, path: str, level: str) -> Iterator[str]:
    yield f"{level} {path}"
    yield _help(command)
    subcommands = {name: found for name, found in getattr(command, "commands", {}).items() if not found.hidden}
    parameters = [parameter for parameter in command.params if not parameter.hidden]
    if subcommands:
        rows = ((link(f"{path} {name}", f"`{name}`"), _summary(found)) for name, found in subcommands.items())
        yield table(("Command", "Does"), rows)
    else:
        usage = [_usage(parameter) for parameter in parameters if _is_argument(parameter) or parameter.required]
        yield f"```text\n{' '.join([path, *usage])} [OPTIONS]\n```"
    rows = ((f"`{_written(parameter)}`", _default(parameter), prose(parameter.help)) for parameter in parameters)
    yield table(("Argument or option", "Default", "Meaning"), rows)
    for name, found in subcommands.items():
        yield from _describe(found, f"{path} {name}", f"{level}#")


def _is_argument(parameter: Any) -> bool:
    return parameter.param_type_name == "argument"


def _written(parameter: Any) -> str:
    if _is_argument(parameter):
        return parameter.metavar or parameter.name.upper()
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    if parameter.is_flag:
        return flags
    return f"{flags} {parameter.display_type_rich(ctx=None).strip('<>')}"


def _usage(parameter: Any) -> str:
    written = _written(parameter)
    return written if parameter.required or written.startswith("[") else f"[{written}]"


def _default(parameter: Any) -> str:
    if parameter.required:
        return "required"
    if getattr(parameter, "is_flag", False):
        return "on" if parameter.default else ""
    value = getattr(parameter.default, "value", parameter.default)
    return "" if value in (None, "", [], ()) else f"`{value}`"


def _help(command: Any) -> str:
    return prose(inspect.cleandoc(command.help or ""))


def _summary(command: Any) -> str:
    return prose(command.get_short_help_str(200))
