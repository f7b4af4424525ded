"""Writes docs/reference from the code. `make reference` runs it."""

import json
from pathlib import Path

from fleetable.apps.schema.files import file_schema
from fleetable.cli.schema import FILES
from scripts.manual.commands import commands_page
from scripts.manual.python import python_page
from scripts.manual.settings import settings_page

FOLDER = Path(__file__).parents[2] / "docs/reference"


def generated() -> dict[str, str]:
    """The text of each generated file, by its name."""
    pages = {"commands.md": commands_page(), "settings.md": settings_page(), "python.md": python_page()}
    schemas = {f"{name}.schema.json": json.dumps(file_schema(name), indent=1, ensure_ascii=False) for name in FILES}
    return pages | {name: f"{text}\n" for name, text in schemas.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, text in generated().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
