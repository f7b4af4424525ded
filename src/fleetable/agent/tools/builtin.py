"""The tools that any agent can be given by name."""

from typing import TYPE_CHECKING

from fleetable.agent.tools.coding import glob, grep
from fleetable.agent.tools.context import ToolContext
from fleetable.agent.tools.facts import recall, record_fact
from fleetable.agent.tools.function import with_traits
from fleetable.agent.tools.shell import bash, edit_file, read_file, write_file
from fleetable.agent.tools.skills import use_skill
from fleetable.agent.tools.tool import ToolError, Traits, page_of
from fleetable.core.errors import shorten
from fleetable.core.prompts import prompt_version
from fleetable.core.threads import call

if TYPE_CHECKING:
    from fleetable.knowledge.corpus import Corpus

HITS = 5
EXCERPT = 400
MAX_NOTE = 4000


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


_IN_SANDBOX = (bash, read_file, write_file, edit_file, grep, glob)
BUILTIN = {
    function.__name__: function for function in (*_IN_SANDBOX, search, read_doc, note, use_skill, record_fact, recall)
}
NEED_A_CORPUS = ("search", "read_doc")


def coding_tools() -> list[str]:
    """The tools that an agent gets for work on a repository."""
    names = ["bash", "read_file", "write_file", "edit_file"]
    return [*names, "grep", "glob"] if prompt_version() >= 2 else names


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
