"""Facts as plain files, and a study's snapshot of them."""

import json
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec
from filelock import FileLock

from fleetable.core.errors import InputError
from fleetable.core.files import write_whole, writing_whole
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest_path
from fleetable.core.items import Row, cell_text
from fleetable.core.tables import missing_column, read_table
from fleetable.knowledge.base import FORMAT, KnowledgeBase, opened
from fleetable.knowledge.facts import Fact, new_fact
from fleetable.knowledge.layout import FILE
from fleetable.knowledge.upkeep import spread_retractions

EXPORT_FORMAT = 1


def export(base: KnowledgeBase, folder: Path) -> list[Path]:
    """Write the facts as a table and as a page. They stand in the order of their adding, so a change is a small diff."""
    table = folder / "facts.jsonl"
    page = folder / "facts.md"
    _refuse_to_overwrite(base, table)
    by_source = defaultdict[str, list[str]](list)
    with writing_whole(table) as file:
        for fact in base:
            line = json.dumps(msgspec.to_builtins(fact) | {"format": EXPORT_FORMAT}, ensure_ascii=False)
            file.write(f"{line}\n".encode())
            by_source[fact.source].append(_entry(base, fact))
    sections = (f"\n## {_escaped(source)}\n\n{''.join(by_source[source])}" for source in sorted(by_source))
    write_whole(page, "# Facts by source\n" + "".join(sections))
    return [table, page]


def _refuse_to_overwrite(base: KnowledgeBase, table: Path) -> None:
    """After a clone or a pull, an earlier export may hold facts that the base lacks."""
    if not table.is_file() or not table.stat().st_size:
        return
    for line, row in read_table(table, ["text"]):
        if not base.get(cell_text(row.get("id"))):
            remedy = "Take its facts in with `add --file` and remove it, or export to another folder."
            raise InputError(f"the export would overwrite this fact, which the base lacks. {remedy}", table, line)


def _entry(base: KnowledgeBase, fact: Fact) -> str:
    notes = [f"{_escaped(fact.author)}, {fact.date[:10]}", *(f"from `{id}`" for id in fact.derived_from)]
    notes += [f"**{removal.kind}**: {_escaped(removal.reason)}" for removal in fact.removals]
    notes += [f"**contradicts** `{other.id}`" for other in base.rivals(fact) if not fact.removals]
    return f"- `{fact.id}` {_escaped(fact.text)} ({'; '.join(notes)})\n"


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&#~|])", r"\\\1", " ".join(text.split()))


def add_table(
    base: KnowledgeBase, path: Path, author: str, source: str = "", encoding: str | None = None
) -> Iterator[tuple[Fact, bool]]:
    """Add and yield each row's fact, and whether it is new. An export keeps its conflicts and retractions."""
    for line, row in read_table(path, ["text"], encoding=encoding):
        if not any(cell_text(value).strip() for value in row.values()):
            continue
        if row.get("text", ...) is ...:
            raise missing_column("text", row, path, line)
        try:
            yield _restore(base, row) if isinstance(row.get("format"), int) else _add(base, _fact(row, author, source))
        except (InputError, msgspec.ValidationError) as error:
            raise InputError(str(error), path, line) from None
    spread_retractions(base)


def _add(base: KnowledgeBase, fact: Fact) -> tuple[Fact, bool]:
    """Adding a table again undoes no pruning, and doesn't trip over a retraction."""
    return (known, False) if (known := base.get(fact.id)) else base.add(fact)


def _fact(row: Row, author: str, source: str) -> Fact:
    text, own_source, own_author, date = (
        cell_text(row.get(key)).strip() for key in ("text", "source", "author", "date")
    )
    return new_fact(text, own_source or source, own_author or author, date=date)


def _restore(base: KnowledgeBase, row: Row) -> tuple[Fact, bool]:
    if row["format"] > EXPORT_FORMAT:
        raise InputError("a newer fleetable wrote this export. Upgrade fleetable.")
    fact = msgspec.convert(dict(row), Fact)
    if not all(re.fullmatch(r"[0-9a-f]{12}", id) for id in (fact.id, *fact.derived_from, *fact.contradicts)):
        raise InputError("an id has 12 hexadecimal digits. For a new fact, give only `text` and `source`.")
    checked = _fact(row, fact.author, "")  # A reviewer may have edited the line.
    fact = msgspec.structs.replace(fact, text=checked.text, source=checked.source, date=checked.date)
    if known := base.get(fact.id):
        if (known.text, known.source) != (fact.text, fact.source):
            raise InputError(f"the base has other words for {fact.id}. Add these as a fact that supersedes it.")
        if news := [removal for removal in fact.removals if removal not in known.removals]:
            known.removals += news
            base.put(known)
        return known, False
    base.put(fact)
    return fact, True


def snapshot(folder: Folder, name: str) -> Path:
    """Give a file that nothing writes to, which holds the facts as the lock saw them."""
    source = folder.path(name)
    digest = folder.digest(name)
    path = folder.state / "knowledge" / f"{FORMAT}-{digest}.db"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            draft = path.with_suffix(".part")
            draft.unlink(missing_ok=True)
            if _copy(source, draft) != digest:
                raise InputError("the facts changed as the study started. Run it again.", source)
            draft.rename(path)
    return path


def _copy(source: Path, target: Path) -> str:
    """Copy a base or a table into a new base, and give the digest of what was read."""
    if source.name == FILE:
        with opened(source):  # This refuses a file that is no base.
            shutil.copyfile(source, target)
        return digest_path(target)
    with opened(target, write=True) as base:
        for _ in add_table(base, source, source.name):
            pass
    return digest_path(source)
