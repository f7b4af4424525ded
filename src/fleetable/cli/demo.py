"""`fleetable demo` writes and runs a first study."""

from pathlib import Path
from typing import Annotated

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.comparison import run_and_report
from fleetable.cli.shared.options import BaseUrl, Json, ModelName

app = typer.Typer()


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Write the study to this folder.")] = Path("demo"),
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
    run_and_report(folder, [], as_json)
