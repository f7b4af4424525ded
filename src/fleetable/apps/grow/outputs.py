"""The files that growing leaves in a study: a harness, and ordinary arms."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fleetable.apps.grow.trials import ARM, FILE, like, with_harness
from fleetable.apps.grow.versions import Version
from fleetable.core.errors import InputError
from fleetable.core.files import write_whole
from fleetable.core.yamlfile import YamlFile, read_yaml, write_yaml
from fleetable.models.settings import ModelSettings
from fleetable.study.spec.arms import CONTROL, file_name, validate
from fleetable.study.spec.design import Design

PLAIN = "plain"
NOTE = "Written by grow:"


def plain_arm(design: Design) -> str:
    """The arm with the plain tool-calling agent."""
    return CONTROL if design.arms[CONTROL].settings.fleet.is_one_agent else PLAIN


def write_arm(design: Design, version: Version) -> None:
    write_whole(design.folder.root / FILE, version.source)
    if (baseline := plain_arm(design)) == PLAIN:
        _write(design, PLAIN, "the plain agent.", like(design) | {"fleet": "solo"})
    _write(design, ARM, f"version {version.number}.", {"baseline": baseline} | with_harness(design, FILE))


def size_arms(model: str) -> tuple[str, str]:
    """The names of the plain agent's arm and the harness's arm on this model."""
    name = file_name(model.rpartition("/")[2])
    return f"{PLAIN}-{name}", f"{ARM}-{name}"


def write_sizes(design: Design, models: Sequence[str]) -> None:
    """Write the plain agent and the harness on each model, so that each harness is compared with its own model's agent."""
    for model in models:
        (plain, grown), own = size_arms(model), on_model(design, model)
        _write(design, plain, f"the plain agent on {model}.", like(design) | {"fleet": "solo"} | own)
        _write(design, grown, f"the harness on {model}.", {"baseline": plain} | with_harness(design, FILE) | own)


def on_model(design: Design, name: str) -> dict[str, Any]:
    """What an arm must set to run on another model. The control's price and server may not be that model's."""
    control, vary = design.arms[CONTROL].settings.model, design.settings.vary
    vendor = validate(ModelSettings, {"name": name}, YamlFile(Path("--size"))).vendor
    stale = ("price",) if control and control.vendor == vendor else ("price", "base_url", "api_key_env", "headers")
    changes = {"model.name": name} | {f"model.{key}": None for key in stale if getattr(control, key, None)}
    if "model" not in vary and (absent := [f"`{key}`" for key in changes if key not in vary]):
        raise InputError(f"to test on {name}, the study needs {' and '.join(absent)} in `vary`.", design.file.path)
    return changes


def check_free(design: Design, names: Sequence[str]) -> None:
    """Refuse to overwrite an arm that a person wrote."""
    for path in (design.folder.root / "arms" / f"{name}.yaml" for name in names):
        if path.exists() and not str(read_yaml(path).data.get("note")).startswith(NOTE):
            raise InputError("grow would overwrite this arm. Rename it.", path)


def _write(design: Design, name: str, note: str, settings: dict[str, Any]) -> None:
    check_free(design, [name])
    write_yaml(design.folder.root / "arms" / f"{name}.yaml", {"note": f"{NOTE} {note}"} | settings)
