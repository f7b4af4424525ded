"""The table of commands. A command's module is imported only when that command is asked for."""

import keyword
import os
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

# `fleetable --help` lists the commands under these headings. The command NAME is the `app` of cli/NAME.py.
SECTIONS = {
    "Write a study": ("demo", "init", "import", "arms", "schema", "check"),
    "Run a study": ("freeze", "run", "status", "rescore", "replay", "copy"),
    "Read its results": ("compare", "versions", "report", "view", "show", "export", "gate"),
    "Put a fleet to work": ("research", "swarm", "tell", "funnel", "task", "slack"),
    "Improve an agent": ("fork", "explore", "ablate", "grow", "skills", "knowledge", "mcp"),
    "Judge": ("judge", "scan", "monitor"),
    "Serve and guard": ("probe", "serve", "proxy", "policy", "approve", "audit"),
}
NAMES = tuple(name for names in SECTIONS.values() for name in names)
WITHOUT_JOURNAL = ("init", "schema", "sweep", "agree", "lint")


class RootGroup(TyperGroup):
    """The `fleetable` command itself, which loads its subcommands on demand and lists them by section."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.commands: Any = _LazyCommands()

    def list_commands(self, ctx: Any) -> list[str]:
        return list(NAMES)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, NAMES))
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), _load(name).get_short_help_str(200)) for name in names])


class _LazyCommands(Mapping[str, Any]):
    def __getitem__(self, name: str) -> Any:
        if name not in NAMES:
            raise KeyError(name)
        return _load(name)

    def __iter__(self) -> Iterator[str]:
        return iter(NAMES)

    def __len__(self) -> int:
        return len(NAMES)


@cache
def _load(name: str) -> Any:
    module = import_module(f"fleetable.cli.{name}_" if keyword.iskeyword(name) else f"fleetable.cli.{name}")
    parent = typer.Typer(add_completion=False, rich_markup_mode=None)
    parent.add_typer(module.app)
    command = typer.main.get_group(parent).commands[name]
    _add_store_option(command)
    return command


def _add_store_option(command: Any) -> None:
    """Nearly every command opens a journal, so each takes --store, and none has to hand it down."""
    if isinstance(command, TyperGroup):
        for subcommand in command.commands.values():
            _add_store_option(subcommand)
    elif command.name not in WITHOUT_JOURNAL:
        command.params.append(_store_option())


@cache
def _store_option() -> Any:
    holder = typer.Typer(add_completion=False)

    @holder.command()
    def declare(
        store: Annotated[
            str | None,
            typer.Option(metavar="URL", callback=_use_store, expose_value=False, help="Keep the journal in Postgres."),
        ] = None,
    ) -> None:
        """Typer builds an option only from a function's signature."""

    return typer.main.get_command(holder).params[0]


def _use_store(url: str | None) -> None:
    if url:
        os.environ["FLEETABLE_STORE"] = url
