"""The option by which a command that accepts a change lets its user accept a threat."""

from typing import Annotated

import typer

Allow = Annotated[
    list[str] | None,
    typer.Option(metavar="CODE", help="Accept this threat to the evidence, such as stale. Repeat it for several."),
]
