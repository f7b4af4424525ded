"""`fleetable knowledge` keeps a base of facts with their sources."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fleetable.cli.shared import output, waiting
from fleetable.cli.shared.budgets import budget_from_flags, naming_given_flags
from fleetable.cli.shared.options import (
    BaseUrl,
    Encoding,
    Json,
    KeyVariable,
    ModelName,
    PriceFlag,
    Tokens,
    Usd,
    model_from_flags,
)
from fleetable.core.errors import InputError

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from fleetable.knowledge.base import KnowledgeBase

app = typer.Typer(
    name="knowledge", no_args_is_help=True, help="Keep facts with their sources, for agents and people to share."
)

HERE = Path("knowledge")

MAX_LISTED = 50

Home = Annotated[
    Path,
    typer.Option(
        "--base", "--dir", metavar="DIR", envvar="FLEETABLE_KNOWLEDGE", help="Use the knowledge base in this folder."
    ),
]

Author = Annotated[
    str, typer.Option(metavar="NAME", help="Record this person as the author. The default is your login.")
]

Undo = Annotated[bool, typer.Option("--undo", help="Bring the facts back.")]

Ids = list[str] | None


@app.command()
def add(
    text: Annotated[str | None, typer.Argument(metavar="[TEXT]", help="Add this one statement.")] = None,
    source: Annotated[str, typer.Option(help="Name the document, address or person that the fact comes from.")] = "",
    derived_from: Annotated[
        Ids, typer.Option("--from", metavar="ID", help="Name a fact that this one rests on.")
    ] = None,
    supersedes: Annotated[Ids, typer.Option(metavar="ID", help="Name a fact that this one replaces.")] = None,
    date: Annotated[str, typer.Option(metavar="YYYY-MM-DD", help="Give the fact this date. The default is now.")] = "",
    file: Annotated[
        Path | None,
        typer.Option(
            "--file", metavar="TABLE", help="Add the rows of this export, or of this table of `text` and `source`."
        ),
    ] = None,
    encoding: Encoding = None,
    check: Annotated[bool, typer.Option(help="Look for contradictions.")] = True,
    model: ModelName = None,
    base_url: BaseUrl = None,
    api_key_env: KeyVariable = None,
    price: PriceFlag = None,
    usd: Usd = None,
    tokens: Tokens = None,
    author: Author = "",
    home: Home = HERE,
    as_json: Json = False,
) -> None:
    """Add a fact, or a table of them. A contradiction is kept and shown. With --model, a model looks for them."""
    from fleetable.knowledge.adding import add_all, check_with
    from fleetable.knowledge.facts import new_fact
    from fleetable.knowledge.files import add_table
    from fleetable.knowledge.views import fact_as_json

    if (text is None) == (file is None):
        raise InputError('Give a fact, as in `add "The limit is 100." --source api.md`, or a table with --file.')
    if file and (date or derived_from or supersedes):
        raise InputError("--date, --from and --supersedes are for one fact. A table may have a column `date`.")
    checker = None
    if model and check:
        checker = model_from_flags(model, base_url, price=price, api_key_env=api_key_env, max_tokens=2048)
    if file:
        added = add_all(home, lambda base: add_table(base, file, _who(author), source, encoding), check=check)
    else:
        others: dict[str, Any] = {"derived_from": derived_from or (), "supersedes": supersedes or ()}
        fact = new_fact(text or "", source, _who(author), date=date, **others)
        added = add_all(home, lambda base: [base.add(fact)], check=check)
    unread = 0
    if checker:
        facts = [fact for fact, _ in added]
        with naming_given_flags(model, usd, tokens):
            unread = waiting.work(check_with(checker, home, facts, budget_from_flags(usd, tokens)), as_json)
    if unread:
        output.note(f"Warning: {model} gave no verdict on {unread:,} facts. Only the rules checked those.", "yellow")
    new = sum(is_new for _, is_new in added)
    with _opened(home) as base:
        shown = [fact_as_json(base, fact) for fact, _ in added if not file or fact.contradicts]
    known = len(added) - new
    if as_json:
        output.say_json({"added": new, "known": known, "in_conflict": shown} if file else shown[0] | {"new": bool(new)})
        return
    if file:
        output.say(f"Added {new:,} facts, and knew {known:,}.")
    else:
        output.say("Added." if new else "Known already.")
    _say(shown[:MAX_LISTED])


@app.command()
def search(
    query: Annotated[list[str], typer.Argument(metavar="WORDS...", help="Search for these words.")],
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=1000, help="List at most this many facts.")] = 10,
    home: Home = HERE,
    as_json: Json = False,
) -> None:
    """Find active facts, each with its source and what contradicts it."""
    from fleetable.knowledge.upkeep import note_uses
    from fleetable.knowledge.views import fact_as_json

    with _opened(home) as base:
        found = base.search(" ".join(query), limit)
        shown = [fact_as_json(base, fact) for fact in found]
    note_uses(home, found)
    if as_json:
        output.say_json(shown)
    else:
        _say(shown, "No fact matches.")


@app.command()
def why(
    id: Annotated[str, typer.Argument(metavar="ID", help="Trace the fact with this id.")],
    home: Home = HERE,
    as_json: Json = False,
) -> None:
    """Show where a fact came from, what it rests on, and what rests on it."""
    from fleetable.knowledge.upkeep import ancestors, with_descendants
    from fleetable.knowledge.views import fact_as_json

    with _opened(home) as base:
        fact = base.need(id)
        related = {"rests_on": ancestors(base, fact), "supports": with_descendants(base, [fact])[1:]}
        found = fact_as_json(base, fact) | {
            key: [fact_as_json(base, other) for other in facts] for key, facts in related.items()
        }
    if as_json:
        output.say_json(found)
        return
    _say([found])
    for key, heading in (("rests_on", "It rests on:"), ("supports", "It supports:")):
        if found[key]:
            output.say(f"\n{heading}", "bold")
            _say(found[key])


@app.command()
def conflicts(home: Home = HERE, as_json: Json = False) -> None:
    """List pairs of active facts that contradict each other."""
    from fleetable.knowledge.conflicts import open_conflicts
    from fleetable.knowledge.views import fact_as_json

    with _opened(home) as base:
        pairs = [{"earlier": fact_as_json(base, a), "later": fact_as_json(base, b)} for a, b in open_conflicts(base)]
    if as_json:
        output.say_json(pairs)
        return
    for pair in pairs:
        _say([fact | {"conflicts": []} for fact in pair.values()])
        output.say(f"  Found by {pair['later']['checked_by']}.\n", "yellow")
    advice = " `retract` the fact that is wrong." if pairs else ""
    output.say(f"Conflicts: {len(pairs):,}.{advice}")


@app.command()
def retract(
    target: Annotated[
        str | None, typer.Argument(metavar="ID|SOURCE", help="Retract this fact, or all facts from this source.")
    ] = None,
    source: Annotated[str | None, typer.Option(hidden=True)] = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Keep this reason with each retracted fact.")] = "",
    undo: Undo = False,
    author: Author = "",
    home: Home = HERE,
    as_json: Json = False,
) -> None:
    """Mark a fact or a whole source as wrong, with all that was derived from it."""
    from fleetable.knowledge import upkeep
    from fleetable.knowledge.views import fact_as_json

    target = target or source
    if not target:
        raise InputError("Name a fact's id, or a source.")
    with _opened(home, write=True) as base:
        found = upkeep.undo_retraction(base, target) if undo else upkeep.retract(base, target, reason, _who(author))
        shown = [fact_as_json(base, fact) for fact in found]
    _say_changed("restored" if undo else "retracted", shown, as_json)


@app.command()
def prune(
    only: Annotated[Ids, typer.Argument(metavar="[ID]...", help="Prune only these of the proposed facts.")] = None,
    stale_days: Annotated[
        int, typer.Option(metavar="N", min=0, max=100_000, help="Call a fact stale after this many days.")
    ] = 365,
    unused_days: Annotated[
        int,
        typer.Option(
            metavar="N", min=0, max=100_000, help="Call a fact unused if no search has found it for this many days."
        ),
    ] = 90,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Prune what is proposed, without asking.")] = False,
    undo: Undo = False,
    author: Author = "",
    home: Home = HERE,
    as_json: Json = False,
) -> None:
    """Propose stale, unused, duplicate and superseded facts, and prune them once you confirm."""
    from fleetable.knowledge import upkeep
    from fleetable.knowledge.views import fact_as_json

    with _opened(home, write=undo) as base:
        if undo:
            _say_changed("restored", [fact_as_json(base, fact) for fact in upkeep.undo_pruning(base)], as_json)
            return
        wanted = {base.need(id).id for id in only or ()}
        found = upkeep.propose(base, home, stale_days=stale_days, unused_days=unused_days)
    if absent := sorted(wanted - {proposal.fact.id for proposal in found}):
        raise InputError(f"The fact {absent[0]} is not proposed for pruning. `retract` removes any fact.")
    found = [proposal for proposal in found if not wanted or proposal.fact.id in wanted]
    if found and not as_json:
        output.say_table("", ["id", "why", "fact"], [[f.id, f"{kind}, {reason}", f.text] for f, kind, reason in found])
    can_ask = bool(found) and sys.stdin.isatty() and not as_json
    confirmed = yes or (can_ask and typer.confirm(f"Prune these {len(found):,}?", err=True))
    if confirmed:
        with _opened(home, write=True) as base:
            upkeep.prune(base, found, _who(author))
    if as_json:
        listed = [{"id": fact.id, "text": fact.text, "kind": kind, "reason": reason} for fact, kind, reason in found]
        output.say_json({"proposed": listed, "pruned": len(found) if confirmed else 0})
        return
    if not found:
        output.say("There is nothing to prune.")
    elif confirmed:
        output.say(f"Pruned {len(found):,}. `prune --undo` brings them back.")
    else:
        output.say("Nothing changed. --yes prunes these.")


@app.command()
def export(
    out: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="Write to this folder. The default is the base's own.")
    ] = None,
    home: Home = HERE,
    as_json: Json = False,
) -> None:
    """Write facts.jsonl and facts.md, for review in git. `add --file` reads the first back."""
    from fleetable.knowledge.files import export

    with _opened(home) as base:
        files = list(map(str, export(base, out or home)))
    if as_json:
        output.say_json({"files": files})
    else:
        output.say("\n".join(files))


def _opened(home: Path, *, write: bool = False) -> "AbstractContextManager[KnowledgeBase]":
    from fleetable.knowledge.base import opened
    from fleetable.knowledge.layout import FILE

    return opened(home / FILE, write=write and (home / FILE).exists())  # only `add` starts a base


def _who(author: str) -> str:
    from fleetable.agent.settings import AgentSettings

    return author or AgentSettings().acting_for()


def _say(facts: Sequence[dict[str, Any]], if_none: str = "") -> None:
    for fact in facts:
        output.say("[{id}] {text}".format(**fact))
        step = f", in the step {fact['step']}" if fact["step"] else ""
        output.say(f"  From {fact['source']}, by {fact['author']} on {fact['date'][:10]}{step}", "dim")
        for removal in fact["removals"]:
            output.say(
                f"  {removal['kind'].title()} by {removal['author']} on {removal['date'][:10]}: {removal['reason']}",
                "red",
            )
        for id in fact["superseded_by"]:
            output.say(f"  Superseded by [{id}]", "yellow")
        for other in fact["conflicts"]:
            output.say("  Conflict: it contradicts [{id}] {text} (from {source})".format(**other), "yellow")
    if if_none and not facts:
        output.say(if_none)


def _say_changed(verb: str, facts: Sequence[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        output.say_json({verb: facts})
        return
    _say(facts[:MAX_LISTED])
    output.say(f"Facts {verb}: {len(facts):,}.", "bold")
