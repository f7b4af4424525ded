"""The shell and file tools from prompt version 2 on. All run in the sandbox, so a link leads nowhere new."""

import re
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import BaseModel, ConfigDict, WithJsonSchema

from fleetable.agent.tools import shell
from fleetable.agent.tools.context import ToolContext
from fleetable.agent.tools.function import with_traits
from fleetable.agent.tools.shell import CHANGES_FILES, READS_FILES, checked, checked_path, read_bytes, write_bytes
from fleetable.agent.tools.tool import Tool, ToolError
from fleetable.core.errors import shorten
from fleetable.core.hashing import digest
from fleetable.core.messages import ToolSpec
from fleetable.core.prompts import clip, revises
from fleetable.sandbox.process import ProcessResult
from fleetable.sandbox.workspace import refusal_of

DEFAULT_SECONDS = 120
MAX_LINE = 2000
MAX_MATCH = 300
_ROOM_FOR_NOTES = 200
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_NOT_SEARCHED = (".git", "node_modules", ".venv", ".tox", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache")
# Models write patterns in Perl's style, but not every grep reads those.
_GREP = 'style=-P; grep -P x /dev/null 2>/dev/null; [ $? = 1 ] || style=-E; exec grep $style "$@"'


class Edit(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, defer_build=True)

    old: str
    new: str


_TEXT = {"type": "string"}
_EDIT = {"type": "object", "properties": {"old": _TEXT, "new": _TEXT}, "required": ["old", "new"]}
Edits = Annotated[tuple[Edit, ...], WithJsonSchema({"type": "array", "items": _EDIT})]
"""The schema is written out, because some servers refuse a `$ref`."""


@revises(shell.bash, version=2)
@with_traits(CHANGES_FILES)
async def bash(context: ToolContext, command: str, timeout: float = DEFAULT_SECONDS, background: bool = False) -> str:
    """Run a shell command in the workspace. Each call starts a new shell; only files carry over.

    Args:
        timeout: In seconds.
        background: Leave it running, as a server must be, with its output in a file. Use this in place of `&`.
    """
    if background:
        return await _start_in_background(context, command)
    limit = context.settings.sandbox.seconds
    finished = await context.workspace.shell(command, min(timeout, limit) if timeout > 0 else limit)
    text = await _fitted(context, _COLOUR.sub("", finished.text))
    if not finished.status:
        return text or "[no output]"
    cause = finished.killed or f"exit status {finished.status}"
    if finished.killed.startswith("timed out") and 0 < timeout < limit:
        cause += f"; `timeout` can be up to {limit:g}"
    raise ToolError(f"{text.rstrip()}\n[{cause}]".lstrip())


@revises(shell.read_file, version=2)
@with_traits(READS_FILES)
async def read_file(context: ToolContext, path: str, start_line: int = 1, end_line: int = 0) -> str:
    """Read a text file in the workspace, or some of its lines. Each line follows its number and a tab."""
    start_line = max(1, start_line)
    if 0 < end_line < start_line:
        raise ToolError("`end_line` comes before `start_line`.")
    finished = await context.workspace.run(["tail", "-n", f"+{start_line}", "--", checked_path(path)])
    text = _text_of(finished)
    if "\0" in text[:8000]:
        raise ToolError(f"{path} is not a text file.")
    if not text:
        return "[empty]" if start_line == 1 else f"[the file ends before line {start_line}]"
    lines = text.removesuffix("\n").split("\n")
    wanted = lines[: end_line - start_line + 1] if end_line > 0 else lines
    room = _room(context)
    if context.called_by_code:  # A program wants the file's own text.
        return "\n".join([*wanted, ""]) if end_line > 0 else await shell.read_file(context, path, start_line)
    numbered = [f"{n}\t{shorten(line, min(MAX_LINE, room))}" for n, line in enumerate(wanted[:room], start_line)]
    shown = _as_many_as_fit(numbered, room)
    if len(shown) < len(wanted):
        shown.append(f"[more from start_line={start_line + len(shown)}]")
    return "\n".join(shown)


@revises(shell.edit_file, version=2)
@with_traits(CHANGES_FILES)
async def edit_file(
    context: ToolContext, path: str, old: str = "", new: str = "", edits: Edits = (), replace_all: bool = False
) -> str:
    """Replace the one occurrence of `old` in a file with `new`.

    Args:
        edits: Several replacements, made in order. If one fails, none is made.
        replace_all: Replace every occurrence.
    """
    single = Edit(old=old, new=new)
    wanted = list(edits)
    if (old or new or not edits) and single not in edits:  # Some models fill in both forms with the same edit.
        wanted.insert(0, single)
    content = await read_bytes(context, path)
    for number, edit in enumerate(wanted, 1):
        before, after = edit.old.encode(), edit.new.encode()
        if b"\r\n" in content and (before not in content or b"\n" not in before):
            before, after = (text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") for text in (before, after))
        found = content.count(before) if before else 0
        if found == 0 or (found > 1 and not replace_all):
            which = f" of edit {number}" if len(wanted) > 1 else ""
            raise ToolError(f"`old`{which} occurs {found} times in {path}, and must occur once. Nothing was changed.")
        content = content.replace(before, after)
    await write_bytes(context, path, content)
    return f"Edited {path}."


@with_traits(READS_FILES)
async def grep(
    context: ToolContext, pattern: str, path: str = ".", glob: str = "", ignore_case: bool = False, around: int = 0
) -> str:
    """Find the lines that match a regular expression. Folders of dependencies are left out, unless `path` names one.

    Args:
        glob: Search only these files, such as *.py.
        around: Also show this many lines before and after each match.
    """
    if problem := refusal_of(pattern):
        raise ToolError(problem)
    options = ["-rnHIs", "--null", *(f"--exclude-dir={name}" for name in _left_out(path))]
    if ignore_case:
        options.append("-i")
    if around > 0:
        options.append(f"-C{around}")
    argv = ["/bin/sh", "-c", f'ls -d -- "$0" >/dev/null || exit 3; {_GREP}', checked_path(path)]
    finished = await context.workspace.run([*argv, *options, "-e", pattern, "--", checked_path(path)])
    if finished.status > 1 and finished.output and b"\0" not in finished.output:
        raise ToolError(finished.text.strip())
    matches = [line.partition("\0") for line in finished.text.split("\n") if "\0" in line]
    wanted = _alternatives(glob if "/" in glob else f"**/{glob or '*'}")
    lines = [
        f"{file.removeprefix('./')}:{shorten(line, MAX_MATCH)}"
        for file, _, line in sorted(matches, key=lambda match: match[0])
        if _matches(file, path, wanted)
    ]
    return _listing(context, lines, finished.killed) or "No line matches."


@with_traits(READS_FILES)
async def glob(context: ToolContext, pattern: str, path: str = ".") -> str:
    """List the files that match a pattern, such as src/**/*.py. Folders of dependencies are left out."""
    folder = checked_path(path) if path.startswith("/") else f"./{checked_path(path)}"
    pruned = [part for name in _left_out(f"{path}/{pattern}") for part in ("-name", name, "-prune", "-o")]
    found = await context.workspace.run(["find", "-H", folder, *pruned, "!", "-type", "d", "-print0"])
    files = found.text.split("\0")[:-1] if b"\0" in found.output else checked(found).text.split()
    wanted = _alternatives(pattern)
    lines = sorted(str(PurePosixPath(file)) for file in files if _matches(file, path, wanted))
    return _listing(context, lines, found.killed) or "No file matches."


def with_time_limit(tool: Tool, seconds: float) -> Tool:
    """Have `bash` state its limit, which is the arm's."""
    description = f"{tool.spec.description} No command can run for more than {seconds:g} s."
    return replace(tool, spec=ToolSpec(tool.spec.name, description, tool.spec.parameters))


async def _start_in_background(context: ToolContext, command: str) -> str:
    workspace = context.workspace
    if problem := refusal_of(command):
        raise ToolError(problem)
    if not workspace.allows_background:
        raise ToolError("This sandbox keeps no background process. Start it with `&` in the command that uses it.")
    log = _scratch_file(context, f"background-{digest(command, len(context.conversation.history))[:8]}.log")
    process = await workspace.start_in_background(command, log)
    if process is None:
        raise ToolError("It didn't start. Try again.")
    return f"Started as process {process}. Its output goes to {log}."


async def _fitted(context: ToolContext, text: str) -> str:
    """Return a command's output, or both its ends and the name of a file that holds all of it."""
    room = _room(context)
    if len(text) <= room + _ROOM_FOR_NOTES // 2:
        return text
    file = _scratch_file(context, f"output-{digest(text)[:8]}.txt")
    try:
        await write_bytes(context, file, text.encode())
    except ToolError:  # the agent has broken its own /tmp
        return clip(text, room)
    return f"{clip(text, room - len(file)).rstrip()}\n[all of the output is in {file}]"


def _scratch_file(context: ToolContext, name: str) -> str:
    return f"/tmp/{name}" if context.settings.sandbox.is_isolated else f"{context.workspace.backend.root}/tmp/{name}"


def _room(context: ToolContext) -> int:
    return max(100, context.settings.limits.tool_output - _ROOM_FOR_NOTES)


def _text_of(finished: ProcessResult) -> str:
    was_cut_short = finished.killed and finished.output  # The start of a very large file is still worth showing.
    return finished.text if was_cut_short else checked(finished).text


def _as_many_as_fit(lines: list[str], room: int) -> list[str]:
    for count, line in enumerate(lines):
        room -= len(line) + 1
        if room < 0:
            return lines[: max(1, count)]
    return list(lines)


def _listing(context: ToolContext, lines: list[str], killed: str) -> str:
    shown = _as_many_as_fit(lines, _room(context))
    if killed:
        shown.append(f"[the search {killed}, so narrow it]")
    elif len(shown) < len(lines):
        shown.append(f"[{len(lines) - len(shown):,} more, so narrow the search]")
    return "\n".join(shown)


def _left_out(path: str) -> list[str]:
    return [name for name in _NOT_SEARCHED if name not in PurePosixPath(path).parts]


def _alternatives(pattern: str) -> list[tuple[str, ...]]:
    """The parts of each pattern that one with a pair of braces stands for."""
    braces = re.search(r"\{([^{}]*)\}", pattern)
    if not braces:
        return [PurePosixPath(pattern).parts]
    start, end = pattern[: braces.start()], pattern[braces.end() :]
    return [PurePosixPath(start + choice + end).parts for choice in braces[1].split(",")]


def _matches(file: str, folder: str, patterns: list[tuple[str, ...]]) -> bool:
    """A pattern may start from the folder that was searched, or from the workspace."""
    whole = PurePosixPath(file).parts
    inside = whole[len(PurePosixPath(folder).parts) :]
    return any(_parts_match(parts, pattern) for pattern in patterns for parts in (inside, whole))


def _parts_match(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    reached = {0}
    for wanted in pattern:
        if wanted == "**" and reached:
            reached = set(range(min(reached), len(parts) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(parts) and fnmatchcase(parts[at], wanted)}
    return len(parts) in reached
