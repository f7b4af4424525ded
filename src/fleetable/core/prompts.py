"""Prompts are data: they are all in the `prompts` folder."""

from functools import cache
from importlib.resources import files
from string import Template


@cache
def _load(name: str) -> Template:
    return Template(files("fleetable").joinpath(f"prompts/{name}.md").read_text("utf-8").strip())


def prompt(name: str, /, **values: object) -> str:
    """Fill the prompt `area/name`. A value is never itself searched for placeholders."""
    return _load(name).substitute(values)


def clip(text: str, limit: int) -> str:
    """Keep both ends of a long text: a command's first lines say what ran, and its last what went wrong."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[len(text) - half :]}"
