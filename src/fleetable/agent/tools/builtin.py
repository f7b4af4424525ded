"""The tools that any agent can be given by name. File tools run in the sandbox too, so a link leads nowhere new."""

from typing import TYPE_CHECKING

from fleetable.agent.tools.context import ToolContext
from fleetable.agent.tools.facts import recall, record_fact
from fleetable.agent.tools.function import with_traits
from fleetable.agent.tools.skills import use_skill
from fleetable.agent.tools.tool import ToolError, Traits, page_of
from fleetable.core.errors import shorten
from fleetable.core.threads import call
from fleetable.sandbox.process import ProcessResult

if TYPE_CHECKING:
    from fleetable.knowledge.corpus import Corpus

HITS = 5
EXCERPT = 400
MAX_NOTE = 4000


@with_traits(Traits(in_sandbox=True, builtin=True))
async def bash(context: ToolContext, command: str) -> str:
    """Run a shell command in the workspace. Each call starts a new shell; only files carry over."""
    finished = await context.workspace.shell(command)
    if finished.status:
        cause = finished.killed or f"exit status {finished.status}"
        raise ToolError(f"{finished.text.rstrip()}\n[{cause}]".lstrip())
    return finished.text or "[no output]"


@with_traits(Traits(read_only=True, repeatable=True, in_sandbox=True, builtin=True))
async def read_file(context: ToolContext, path: str, start_line: int = 1) -> str:
    """Read a text file in the workspace."""
    start_line = max(1, start_line)
    finished = await context.workspace.run(["tail", "-n", f"+{start_line}", "--", _path(path)])
    was_cut_short = finished.killed and finished.output  # The start of a very large file is still worth showing.
    text = finished.text if was_cut_short else _checked(finished).text
    room = context.settings.limits.tool_output - 100
    if len(text) > room and (end := text.rfind("\n", 0, room) + 1):
        next_line = start_line + text.count("\n", 0, end)
        return f"{text[:end]}[more from start_line={next_line}]"
    return text or "[empty]"


@with_traits(Traits(repeatable=True, in_sandbox=True, builtin=True))
async def write_file(context: ToolContext, path: str, content: str) -> str:
    """Create or replace a file in the workspace."""
    await _write(context, path, content.encode())
    return f"Wrote {path}."


@with_traits(Traits(in_sandbox=True, builtin=True))
async def edit_file(context: ToolContext, path: str, old: str, new: str) -> str:
    """Replace the one occurrence of `old` in a file with `new`."""
    content = _checked(await context.workspace.run(["cat", "--", _path(path)])).output
    if old.encode() not in content and b"\r\n" in content:
        old, new = (text.replace("\r\n", "\n").replace("\n", "\r\n") for text in (old, new))
    found = content.count(old.encode()) if old else 0
    if found != 1:
        raise ToolError(f"`old` occurs {found} times in {path}, and must occur once. Nothing was changed.")
    await _write(context, path, content.replace(old.encode(), new.encode()))
    return f"Edited {path}."


@with_traits(Traits(read_only=True, repeatable=True, builtin=True))
async def search(context: ToolContext, query: str) -> str:
    """Search the documents by keywords."""
    hits = (await _corpus(context)).search(query, HITS)
    return "\n\n".join(f"id: {hit.id}\n{_excerpt(hit.passage, query)}" for hit in hits) or "No document matches."


@with_traits(Traits(read_only=True, repeatable=True, builtin=True))
async def read_doc(context: ToolContext, id: str, page: int = 1) -> str:
    """Read a document, by the id that search gave."""
    corpus = await _corpus(context)
    if (document := corpus.read(id)) is None:
        raise ToolError(
            f"No document has that id. Nearest: {', '.join(hit.id for hit in corpus.search(id, 3)) or 'none'}."
        )
    return f"id: {document.id}\n{page_of(document.text, page, context.settings.limits.tool_output)}"


@with_traits(Traits(read_only=True, repeatable=True, builtin=True))
async def note(key: str, text: str) -> str:
    """Keep a note that is shown again when earlier turns are dropped. The same key replaces it; empty text deletes it."""
    # The call itself is the record: context policies read notes back from the history.
    if len(key) + len(text) > MAX_NOTE:
        raise ToolError(f"A note holds at most {MAX_NOTE} characters.")
    return "Noted."


BUILTIN = {
    function.__name__: function
    for function in (bash, read_file, write_file, edit_file, search, read_doc, note, use_skill, record_fact, recall)
}
NEED_A_CORPUS = ("search", "read_doc")


def _path(path: str) -> str:
    if not path or "\0" in path or len(path) > 4096:
        raise ToolError("That is not a path.")
    return "./-" if path == "-" else path


def _checked(finished: ProcessResult) -> ProcessResult:
    if finished.status:
        raise ToolError(finished.killed or finished.text.strip())
    return finished


async def _write(context: ToolContext, path: str, content: bytes) -> None:
    script = 'mkdir -p -- "$(dirname -- "$1")" && cat > "$1"'
    _checked(await context.workspace.run(["/bin/sh", "-c", script, "sh", _path(path)], content))


async def _corpus(context: ToolContext) -> "Corpus":
    from fleetable.knowledge.corpus import Corpus

    runtime, name = context.runtime, context.settings.corpus
    return await runtime.shared(("corpus", name), lambda: call(Corpus, runtime.folder, name))


def _excerpt(passage: str, query: str) -> str:
    """Return the stretch of a passage that holds the most of the query's words."""
    text = " ".join(passage.split())
    words = set(query.lower().split())
    starts = range(0, max(1, len(text) - EXCERPT // 2), EXCERPT // 2)
    start = max(starts, key=lambda at: sum(len(word) for word in words if word in text[at : at + EXCERPT].lower()))
    excerpt = shorten(text[start:], EXCERPT)
    return f"…{excerpt}" if start else excerpt
