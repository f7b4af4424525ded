"""New studies, from the templates that ship with the package."""

import io
from collections.abc import Iterable
from pathlib import Path

from ruamel.yaml import YAML

from fleetable.core.errors import InputError, suggest
from fleetable.core.files import write_whole
from fleetable.core.prompts import prompt
from fleetable.core.yamlfile import YamlFile, read_yaml
from fleetable.models.settings import ModelSettings
from fleetable.study.spec.arms import validate

TEMPLATES = Path(__file__).parents[2] / "templates"
SCHEMAS = ".schemas"
"""The folder with a study's JSON Schemas. It is hidden, so that no pattern in `files:` freezes it."""
_PAIRING = b"pairing: shared  # an arm takes its baseline's replies until it asks something else\n"
_LEFT_BY_A_RUN = {"__pycache__", ".fleetable", "report", "study.lock"}

_PURPOSES = {
    "Compare prompts and models": ("basic", "sycophancy", "stacks"),
    "Run a published benchmark": ("humaneval", "math", "mmlu-pro", "mt-bench", "swe-bench", "harbor", "miniwob"),
    "Improve one agent": ("coding", "context", "retrieval", "skills", "harness", "guards", "environment"),
    "Compare fleets": ("fleets", "bugs", "adventure", "rebuild"),
    "Search with a funnel": ("funnel", "genome-mining"),
    "Study how agents behave": (
        "collusion",
        "confabulation",
        "conformity",
        "hidden-profile",
        "lying-source",
        "reward-hacking",
        "turf-war",
    ),
}


def templates() -> dict[str, str]:
    """Each template's question, by its name."""
    return {path.parent.name: read_yaml(path).data["question"] for path in sorted(TEMPLATES.glob("*/study.yaml"))}


def templates_by_purpose() -> dict[str, dict[str, str]]:
    """The same, under a heading for each purpose."""
    left = templates()
    groups = {title: {name: left.pop(name) for name in names if name in left} for title, names in _PURPOSES.items()}
    return groups | ({"Other": left} if left else {})


def scaffold(
    target: Path, template: str, model: str | None = None, base_url: str | None = None, *, shared: bool = False
) -> list[Path]:
    """Copy a template to a folder, with the model put in. With `shared`, its arms share steps. Gives the files written."""
    if template not in templates():
        raise InputError(f"There is no template `{template}`. {suggest(template, templates())}")
    files = {}
    for path in sorted((TEMPLATES / template).rglob("*")):
        name = path.relative_to(TEMPLATES / template)
        if path.is_file() and _LEFT_BY_A_RUN.isdisjoint(name.parts):
            files[target / name] = path.read_bytes()
    if taken := next((path for path in files if path.exists()), None):
        raise InputError("this file exists, and nothing was written. Name a new folder.", taken)
    if base_url and not model:
        raise InputError("--base-url needs --model, as in --model openai/some-model.")
    if model:
        files |= {
            path: _with_model(content, model, base_url) for path, content in files.items() if path.suffix == ".yaml"
        }
    if shared:
        files[target / "study.yaml"] += _PAIRING
    if not (guide := target / "AGENTS.md").exists():  # a repository's own is left alone
        files[guide] = f"{prompt('study/agents')}\n".encode()
    for path, content in files.items():
        write_whole(path, content)
    return list(files)


def point_to_schemas(folder: Path, files: Iterable[Path]) -> None:
    """Name its schema at the top of study.yaml and of each arm, in the comment that editors look for.

    The lock covers these files' values. It covers every byte of a funnel.yaml, so that one is left alone.
    """
    for path in files:
        if path == folder / "study.yaml":
            schema = f"{SCHEMAS}/study.json"
        elif path.parent == folder / "arms":
            schema = f"../{SCHEMAS}/arm.json"
        else:
            continue
        write_whole(path, f"# yaml-language-server: $schema={schema}\n".encode() + path.read_bytes())


def _with_model(study: bytes, name: str, base_url: str | None) -> bytes:
    chosen = {"name": name} | ({"base_url": base_url} if base_url else {})
    validate(ModelSettings, chosen, YamlFile(Path("--model")))
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 120
    yaml.indent(sequence=4, offset=2)
    document = yaml.load(study)
    judges = [scorer for scorer in document.get("scorers") or [] if isinstance(scorer, dict)]
    is_local = name.startswith(("local/", "ollama/"))
    for section in (holder["model"] for holder in (document, document.get("auto") or {}, *judges) if "model" in holder):
        section["name"] = name
        section.pop("base_url", None)
        if not is_local:
            section.pop("tool_mode", None)  # a crutch for tiny models
        if base_url:
            section.insert(1, "base_url", base_url)
        elif not is_local:
            # A template is tuned for a tiny model. Hosted ones reason at length, and some refuse a temperature.
            section["max_tokens"] = 4096
            section.pop("temperature", None)
    buffer = io.BytesIO()
    yaml.dump(document, buffer)
    return buffer.getvalue()
