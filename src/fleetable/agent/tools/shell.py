"""The shell and file tools as prompt version 1 has them, which never changes. `coding.py` revises them."""

from fleetable.agent.tools.context import ToolContext
from fleetable.agent.tools.function import with_traits
from fleetable.agent.tools.tool import ToolError, Traits
from fleetable.sandbox.process import ProcessResult

CHANGES_FILES = Traits(in_sandbox=True, builtin=True)
READS_FILES = Traits(read_only=True, repeatable=True, in_sandbox=True, builtin=True)


@with_traits(CHANGES_FILES)
async def bash(context: ToolContext, command: str) -> str:
    """Run a shell command in the workspace. Each call starts a new shell; only files carry over."""
    finished = await context.workspace.shell(command)
    if finished.status:
        cause = finished.killed or f"exit status {finished.status}"
        raise ToolError(f"{finished.text.rstrip()}\n[{cause}]".lstrip())
    return finished.text or "[no output]"


@with_traits(READS_FILES)
async def read_file(context: ToolContext, path: str, start_line: int = 1) -> str:
    """Read a text file in the workspace."""
    start_line = max(1, start_line)
    finished = await context.workspace.run(["tail", "-n", f"+{start_line}", "--", checked_path(path)])
    was_cut_short = finished.killed and finished.output  # The start of a very large file is still worth showing.
    text = finished.text if was_cut_short else checked(finished).text
    room = context.settings.limits.tool_output - 100
    if len(text) > room and (end := text.rfind("\n", 0, room) + 1):
        next_line = start_line + text.count("\n", 0, end)
        return f"{text[:end]}[more from start_line={next_line}]"
    return text or "[empty]"


@with_traits(Traits(repeatable=True, in_sandbox=True, builtin=True))
async def write_file(context: ToolContext, path: str, content: str) -> str:
    """Create or replace a file in the workspace."""
    await write_bytes(context, path, content.encode())
    return f"Wrote {path}."


@with_traits(CHANGES_FILES)
async def edit_file(context: ToolContext, path: str, old: str, new: str) -> str:
    """Replace the one occurrence of `old` in a file with `new`."""
    content = await read_bytes(context, path)
    if old.encode() not in content and b"\r\n" in content:
        old, new = (text.replace("\r\n", "\n").replace("\n", "\r\n") for text in (old, new))
    found = content.count(old.encode()) if old else 0
    if found != 1:
        raise ToolError(f"`old` occurs {found} times in {path}, and must occur once. Nothing was changed.")
    await write_bytes(context, path, content.replace(old.encode(), new.encode()))
    return f"Edited {path}."


def checked_path(path: str) -> str:
    if not path or "\0" in path or len(path) > 4096:
        raise ToolError("That is not a path.")
    return "./-" if path == "-" else path


def checked(finished: ProcessResult) -> ProcessResult:
    if finished.status:
        raise ToolError(finished.killed or finished.text.strip())
    return finished


async def read_bytes(context: ToolContext, path: str) -> bytes:
    return checked(await context.workspace.run(["cat", "--", checked_path(path)])).output


async def write_bytes(context: ToolContext, path: str, content: bytes) -> None:
    script = 'mkdir -p -- "$(dirname -- "$1")" && cat > "$1"'
    checked(await context.workspace.run(["/bin/sh", "-c", script, "sh", checked_path(path)], content))
