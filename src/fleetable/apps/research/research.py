"""A question, answered by a lead with workers in a report with checked citations."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fleetable.core.errors import InputError
from fleetable.core.prompts import prompt


def research_settings(
    model: dict[str, Any],
    *,
    corpus: Path | None = None,
    tools: Sequence[Any] = (),
    fleet: dict[str, Any] | None = None,
    limits: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """For `oneoff.run_once`. `tools` are further sources, as an arm lists them."""
    if not corpus and not tools:
        raise InputError("Name a source: --corpus, --mcp, --searxng or --brave.")
    if corpus and not corpus.exists():
        raise InputError("no such file or folder.", corpus)
    return {
        "model": model,
        "system": prompt("fleets/research"),
        "tools": ["search", "read_doc"] * bool(corpus) + list(tools),
        "context": "cliff",
        "fleet": {"kind": "lead", "cite": True} | (fleet or {}),
        "limits": limits or {},
    } | ({"corpus": str(corpus.resolve())} if corpus else {})
