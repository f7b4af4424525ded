"""`fleetable init` writes a study from a template."""

from pathlib import Path
from typing import Annotated

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.options import BaseUrl, Json, ModelName
from fleetable.core.errors import InputError

app = typer.Typer()


@app.command()
def init(
    folder: Annotated[Path | None, typer.Argument(metavar="DIR", help="Write the study to this new folder.")] = None,
    template: Annotated[str, typer.Option(metavar="NAME", help="Start from this template.")] = "basic",
    model: ModelName = None,
    base_url: BaseUrl = None,
    list_templates: Annotated[bool, typer.Option("--list", help="List the templates.")] = False,
    as_json: Json = False,
) -> None:
    """Write a study to start from."""
    from fleetable.study.spec.scaffold import point_to_schemas, scaffold, templates, templates_by_purpose

    if list_templates:
        if as_json:
            output.say_json(templates())
        else:
            groups = templates_by_purpose()
            width = max(len(name) for group in groups.values() for name in group)
            for purpose, group in groups.items():
                output.say("\n".join([f"{purpose}:", *(f"  {name:{width}}  {group[name]}" for name in group), ""]))
        return
    if folder is None:
        raise InputError("Name a folder for the study, as in `fleetable init my-study`.")
    files = scaffold(folder, template, model, base_url, shared=True)
    from fleetable.apps.schema.files import write_schemas  # It imports every built-in kind, which --list need not.

    point_to_schemas(folder, files)
    files += write_schemas(folder)
    if as_json:
        output.say_json({"study": str(folder), "files": list(map(str, files))})
        return
    command = "funnel" if folder / "funnel.yaml" in files else "run"
    output.say(f"Wrote {folder / 'study.yaml'} and {len(files) - 1} more files. Next: fleetable {command} {folder}")
