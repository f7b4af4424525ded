"""`fleetable freeze` accepts a study's changed inputs as a new version."""

from typing import Annotated

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.options import Json, StudyPath

app = typer.Typer()


@app.command()
def freeze(
    study: StudyPath,
    upgrade: Annotated[
        bool,
        typer.Option(
            "--upgrade",
            help="Also move to the latest prompts and built-in tools. Only trials that they would change run again.",
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Accept changed inputs as a new version. Old results stay."""
    from fleetable.study.run.freeze import freeze

    found = freeze(study, upgrade=upgrade)
    if as_json:
        output.say_json(found)
        return
    lines = [f"Frozen as version {found['version'][:8]}.", *(f"  - {change}" for change in found["changes"])]
    prompts = found["prompts"]
    if prompts["version"] < prompts["latest"]:
        lines.append(f"It keeps prompt version {prompts['version']}. --upgrade moves it to {prompts['latest']}.")
    output.say("\n".join(lines) + "\n")
    rows = [[name, *(f"{arm[key]:,}" for key in ("reuse", "rescore", "run"))] for name, arm in found["arms"].items()]
    output.say_table("", ["arm", "trials reused", "to rescore", "to run"], rows)
