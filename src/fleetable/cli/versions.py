"""`fleetable versions` lists the versions of a study that have run."""

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.options import Json, StudyPath

app = typer.Typer()


@app.command()
def versions(study: StudyPath, as_json: Json = False) -> None:
    """List the versions of a study that have run, for `compare --against`."""
    from fleetable.report import numbers
    from fleetable.study.spec import lock
    from fleetable.study.spec.design import Design
    from fleetable.study.spec.earlier.versions import read_versions
    from fleetable.study.spec.reading import reading

    design = Design.load(study, ["control"])
    frozen = lock.stored(design)
    with reading(design) as connection:
        found = read_versions(connection)
    listed = [
        {
            "number": version.number,
            "version": version.id,
            "first_run": numbers.day(version.started),
            "arms": list(version.arms),
            "current": frozen is not None and frozen.version == version.id,
        }
        for version in found
    ]
    if as_json:
        output.say_json(listed)
        return
    if not listed:
        output.say("No version has run yet. `fleetable run` records one, and a gate doesn't.")
        return
    rows = [
        [
            str(one["number"]),
            one["version"][:8],
            one["first_run"],
            ", ".join(one["arms"]),
            "current" if one["current"] else "",
        ]
        for one in listed
    ]
    output.say_table("", ["number", "version", "first run", "arms", ""], rows)
