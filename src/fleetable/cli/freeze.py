"""`fleetable freeze` accepts a study's changed inputs as a new version."""

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.options import Json, StudyPath

app = typer.Typer()


@app.command()
def freeze(study: StudyPath, as_json: Json = False) -> None:
    """Accept changed inputs as a new version. Old results stay."""
    from fleetable.study.run import status
    from fleetable.study.spec.design import Design

    found = status.freeze(Design(study))
    if as_json:
        return output.say_json(found)
    output.say(
        f"Frozen as version {found['version'][:8]}." + "".join(f"\n  - {change}" for change in found["changes"]) + "\n"
    )
    rows = [[name, *(f"{arm[key]:,}" for key in ("reuse", "rescore", "run"))] for name, arm in found["arms"].items()]
    return output.say_table("", ["arm", "trials reused", "to rescore", "to run"], rows)
