"""`task` and `swarm` take the same flags for a project's environment."""

from typing import Annotated

import typer

from fleetable.cli.shared.flag_names import flags_for

PROJECT_FLAGS = flags_for("image", "setup", "network", section="sandbox") | flags_for("allow_large")

Image = Annotated[str | None, typer.Option(metavar="NAME", help="Work in this container image.")]
Setup = Annotated[
    str | None,
    typer.Option(metavar="COMMAND", help="Install the dependencies with this, not as the project's files suggest."),
]
Network = Annotated[bool, typer.Option("--network", help="Let agents and checks reach the network, as set-up does.")]
AllowLarge = Annotated[bool, typer.Option("--allow-large", help="Publish even a commit of an absurd size.")]
