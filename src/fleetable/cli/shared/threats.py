"""A command that accepts a change lets its user accept a threat to the evidence with this option."""

from typing import Annotated

import typer

Allow = Annotated[
    list[str] | None,
    typer.Option(metavar="CODE", help="Accept this threat to the evidence, such as stale. Repeat it for several."),
]
