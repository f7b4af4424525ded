"""The options by which a command takes two versions of a study."""

from typing import Annotated

import typer

Against = Annotated[
    str | None,
    typer.Option(
        metavar="VERSION",
        help="Set each arm against its earlier self in this version: a number or id from `fleetable versions`, or a git commit.",
    ),
]
Version = Annotated[
    str | None, typer.Option(metavar="VERSION", help="Use this version in place of today's. It needs --against.")
]
