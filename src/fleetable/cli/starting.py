"""Commands that make a study."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from fleetable.cli import output, running
from fleetable.cli.options import BaseUrl, Encoding, Json, ModelName, StudyPath
from fleetable.core.errors import InputError

app = typer.Typer()
arms = typer.Typer(no_args_is_help=True, help="Write arm files.")
app.add_typer(arms, name="arms")


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where the study is written.")] = Path("demo"),
    model: ModelName = None,
    base_url: BaseUrl = None,
    as_json: Json = False,
) -> None:
    """Run a first study on a local model. It needs no key."""
    from fleetable.study.spec.scaffold import scaffold

    if model or base_url or not (folder / "study.yaml").exists():
        scaffold(folder, "sycophancy", model, base_url)
    output.note(
        f"The study is in {folder}. Add a file to {folder / 'arms'}, and `fleetable run {folder}` runs that arm alone."
    )
    running.run(folder, as_json=as_json)


@app.command()
def init(
    folder: Annotated[Path | None, typer.Argument(metavar="DIR", help="A new folder.")] = None,
    template: Annotated[str, typer.Option(metavar="NAME", help="The study to start from.")] = "basic",
    model: ModelName = None,
    base_url: BaseUrl = None,
    list_templates: Annotated[bool, typer.Option("--list", help="List the templates.")] = False,
    as_json: Json = False,
) -> None:
    """Write a study to start from."""
    from fleetable.study.spec.scaffold import scaffold, templates

    if list_templates:
        return (
            output.say_json(templates())
            if as_json
            else output.say_table("", ["template", "question"], templates().items())
        )
    if folder is None:
        raise InputError("Name a folder for the study, as in `fleetable init my-study`.")
    files = scaffold(folder, template, model, base_url)
    if as_json:
        return output.say_json({"study": str(folder), "files": list(map(str, files))})
    command = "funnel" if folder / "funnel.yaml" in files else "run"
    return output.say(
        f"Wrote {folder / 'study.yaml'} and {len(files) - 1} more files. Next: fleetable {command} {folder}"
    )


@arms.command()
def sweep(
    words: Annotated[
        list[str],
        typer.Argument(metavar="[STUDY] KEY=A,B,C...", help="Several keys cross. The study is by default this folder."),
    ],
    start: Annotated[
        str | None, typer.Option("--from", metavar="ARM", help="Also change what this arm changes.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write an arm for each value of a key, as in fleet.n=1,4,16."""
    from fleetable.study.spec.sweep import sweep

    paths = [word for word in words if "=" not in word or Path(word[:200]).exists()]
    if len(paths) > 1:
        raise InputError(f"`{paths[1]}` should be KEY=A,B,C, with no spaces outside quotes.")
    study = Path(*paths)
    files = sweep(study, [word for word in words if word not in paths], start)
    if as_json:
        return output.say_json({"arms": {name: str(file) for name, file in files.items()}})
    return output.say("\n".join([*map(str, files.values()), f"Next: fleetable run {study}"]))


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


@app.command("import")
def import_(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder for the study.")],
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="Inspect logs or tables. Each is an arm, unless it has a column of arms."
        ),
    ],
    control: Annotated[
        str | None, typer.Option(metavar="ARM", help="By default the one named control, or else the first.")
    ] = None,
    score: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="The metric, and then any others. By default score.")
    ] = None,
    item: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="What pairs the arms. By default item, or id.")
    ] = None,
    arm: Annotated[str, typer.Option(metavar="COLUMN", help="The column that names the arm.")] = "arm",
    cluster: Annotated[str | None, typer.Option(metavar="COLUMN", help="For items that are not independent.")] = None,
    better: Annotated[Literal["higher", "lower"], typer.Option(help="Which scores are.")] = "higher",
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Make a study of results that you already have, and give the verdict."""
    from fleetable.study.io.importing.convert import import_results
    from fleetable.study.io.importing.tables import Columns

    import_results(
        folder, files, Columns(score or ["score"], item, arm, cluster, encoding), control=control, better=better
    )
    running.run(folder, as_json=as_json)
