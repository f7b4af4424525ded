"""A study's documents, indexed once for each version of their content."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import tantivy
from filelock import FileLock

from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.knowledge.documents import Document, read_documents

PASSAGE_CHARS = 1200
MAX_TERMS = 64
INDEX_FORMAT = 1


class Hit(NamedTuple):
    id: str
    title: str
    passage: str


class Corpus:
    """Ranks passages by BM25, so that a long document competes with its best part."""

    def __init__(self, folder: Folder, name: str) -> None:
        path = folder.state / "index" / f"{INDEX_FORMAT}-{folder.digest(name)}"
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                _build(folder.path(name), path)
        self._index = tantivy.Index.open(str(path))
        self._searcher = self._index.searcher()

    def search(self, query: str, limit: int) -> list[Hit]:
        # Only words are kept, since a model's punctuation is not query syntax.
        terms = " ".join(re.findall(r"\w+", query.lower())[:MAX_TERMS])
        parsed, _ = self._index.parse_query_lenient(terms, ["title", "passage"])
        hits: dict[str, Hit] = {}
        for _, address in self._searcher.search(parsed, limit * 8, count=False).hits:
            found = self._searcher.doc(address)
            hits.setdefault(found["of"][0], Hit(found["of"][0], found["title"][0], found["passage"][0]))
        return list(hits.values())[:limit]

    def read(self, id: str) -> Document | None:
        """Find a document by its id, or else by its title."""
        for field, value in (("id", id.strip()), ("name", id.strip().casefold())):
            if hits := self._searcher.search(tantivy.Query.term_query(self._index.schema, field, value), 1).hits:
                found = self._searcher.doc(hits[0][1])
                return Document(found["id"][0], found["heading"][0], found["text"][0].decode())
        return None


def _build(source: Path, target: Path) -> None:
    schema = tantivy.SchemaBuilder()
    for name in ("id", "name", "of", "heading"):
        schema.add_text_field(name, stored=True, tokenizer_name="raw")
    for name in ("title", "passage"):
        schema.add_text_field(name, stored=True, tokenizer_name="en_stem")
    schema.add_bytes_field("text", stored=True)
    draft = target.with_suffix(".part")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    # With one thread, ties rank alike every time.
    writer = tantivy.Index(schema.build(), str(draft)).writer(num_threads=1)
    is_empty = True
    for id, title, text in read_documents(source):
        is_empty = False
        writer.add_document(tantivy.Document(id=id, name=title.casefold(), heading=title, text=text.encode()))
        for passage in _passages(text):
            writer.add_document(tantivy.Document(of=id, title=title, passage=passage))
    if is_empty:
        raise InputError(
            "the corpus has no documents. It takes text, Markdown, HTML and PDF files, or a table.", source
        )
    writer.commit()
    writer.wait_merging_threads()
    draft.rename(target)


def _passages(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > PASSAGE_CHARS:
        cuts = (text.rfind(mark, start + PASSAGE_CHARS // 2, start + PASSAGE_CHARS) + 1 for mark in ("\n", ". ", " "))
        end = next((cut for cut in cuts if cut), start + PASSAGE_CHARS)
        yield text[start:end].strip()
        start = end
    yield text[start:].strip()
