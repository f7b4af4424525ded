"""Arms: the study's settings, with what one small file changes."""

import copy
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from fleetable.core.errors import InputError, suggest
from fleetable.core.folder import Folder
from fleetable.core.hashing import digest
from fleetable.core.settings import Settings, dotted, first_problem
from fleetable.core.templates import columns_read, is_template
from fleetable.core.yamlfile import Location, YamlFile, read_yaml
from fleetable.models.settings import ModelSettings
from fleetable.study.spec.settings import MEASURE, PROMPT_KEYS, UNFROZEN, ArmNotes, StudySettings

CONTROL = "control"
REFRESHED = "refreshed"
"""Like a `replicate`, this key of an identity makes the same settings run afresh. A gate counts it up, in marks of this kind."""

S = TypeVar("S", bound=Settings)

_KEYS = [field.alias or name for name, field in StudySettings.model_fields.items()]
_SHORTHAND = {"model": "name", "context": "kind", "fleet": "kind", "environment": "kind", "sandbox": "kind"}
"""Sections that may be written as one word, and the key that the word is."""
VENDOR_KEYS = ("base_url", "api_key_env", "price", "headers")


@dataclass(frozen=True, eq=False)
class Arm:
    name: str
    notes: ArmNotes
    settings: StudySettings
    identity: dict[str, Any]
    """All that can change one of its trials, apart from the item. The arm's name is no part of it."""
    item_files: list[str]
    """Templates that name files of each item's own."""
    known_as: str = ""
    """The id that it had under another price, timeout or retry count."""
    repriced: bool = False
    """Whether some of its trials may have been recorded at other prices than today's."""
    folder: Folder | None = None
    """Where its agents' files are, if it is from an earlier commit. Its scorers' files are the study's."""
    can_run: bool = True
    """An arm that was read back from the journal has no files, so its trials can only be read and scored."""

    @cached_property
    def id(self) -> str:
        return self.known_as or digest(self.identity)

    @cached_property
    def columns(self) -> frozenset[str]:
        """The folded columns that its prompt and its templates read."""
        settings = self.settings
        parts = settings.model_copy(update={"scorers": []}).parts()
        templates = [text for part in parts if part is not settings.dataset for text in part.templates()]
        templates += [text for text in settings.followups if isinstance(text, str)]
        return settings.dataset.prompt_columns.union(*map(columns_read, [*templates, *self.item_files]))

    @cached_property
    def is_seeded(self) -> bool:
        """Whether a model that takes part in its trials has a seed."""
        return any(model.seed is not None for model in self.settings.model_copy(update={"scorers": []}).models())

    def trial_id(self, item_key: str, epoch: int) -> str:
        """fleetable 0.1.0 gave all epochs one seed. Its later ones only repeat the first, so today's have other ids."""
        if epoch and self.is_seeded:
            return digest(self.id, item_key, epoch, "own seed")
        return digest(self.id, item_key, epoch)


def distinct(arms: Iterable[Arm]) -> list[Arm]:
    """Arms with the same identity share their trials, so only the first of them is kept."""
    by_id: dict[str, Arm] = {}
    for arm in arms:
        by_id.setdefault(arm.id, arm)
    return list(by_id.values())


def validate(section: type[S], data: dict[str, Any], file: YamlFile) -> S:
    try:
        return section.model_validate(data)
    except ValidationError as error:
        raise file.error(*first_problem(error)) from None


def check_vary(study: StudySettings, file: YamlFile) -> None:
    """Refuse a key in `vary` that does not exist, or that all arms must share."""
    shared = (*MEASURE, "files")
    free = [key for key in _KEYS if key not in shared]
    inner_keys = {
        "dataset": list(PROMPT_KEYS),
        "model": list(ModelSettings.model_fields),
        "limits": list(type(study.limits).model_fields),
        "sandbox": list(type(study.sandbox).model_fields),
    }
    for index, key in enumerate(study.vary):
        top, inner = [*key.split("."), ""][:2]
        known = inner_keys.get(top, [inner])  # the keys of any other section depend on its kind
        if top in shared or (top == "dataset" and inner not in known) or (top == "limits" and inner in UNFROZEN):
            raise file.error(("vary", index), f"`vary`: all arms must share `{key}`, or they could not be compared.")
        if key == "dataset.choices" and study.dataset.shuffle_choices:
            raise file.error(("vary", index), "`vary`: with `shuffle_choices`, all arms must share `dataset.choices`.")
        if top not in free or (inner and inner not in known):
            options = [f"{top}.{name}" for name in known] if top in free else free
            raise file.error(("vary", index), f"`vary`: unknown key `{key}`. {suggest(key, options)}")


def file_name(text: str) -> str:
    return re.sub(r"[^\w.=+]+", "-", text.casefold()).strip("-.")[:80] or "arm"


def arm_files(root: Path) -> dict[str, Path | None]:
    """Each arm's file by its name, the control first."""
    found: dict[str, Path | None] = {}
    for path in sorted((root / "arms").glob("*")):
        if path.suffix.lower() in (".yaml", ".yml") and not path.name.startswith((".", "~")):
            name = CONTROL if path.stem.casefold() == CONTROL else path.stem
            if name in found:
                raise InputError(f"two files define the arm `{name}`. Remove one.", path)
            found[name] = path
    return {CONTROL: None} | {name: found[name] for name in sorted(found, key=_natural_order)}


def _natural_order(name: str) -> list[str | float]:
    """Numbers sort by value, so that n-4 comes before n-16. After the `=` of a sweep, they can have a sign and decimals."""
    parts = re.split(r"((?<==)-?\d+(?:\.\d+)?(?:e-?\d+)?|\d+)", name)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def load_arm(name: str, path: Path | None, study: StudySettings, study_file: YamlFile, folder: Folder) -> Arm:
    file = read_yaml(path) if path else YamlFile(study_file.path)
    own = {key: value for key, value in file.data.items() if key in ArmNotes.model_fields}
    changes = _changes({key: value for key, value in file.data.items() if key not in own}, (), study, file)
    data = copy.deepcopy(study_file.data)
    for location, value in changes.items():
        _set(data, location, value)
    notes = validate(ArmNotes, own, file)
    settings = validate(StudySettings, data, file) if changes else study
    _check_vendor(settings.model, study.model, changes, file)
    names = list(settings.trial_files())
    identity = settings.of_a_trial()
    if notes.replicate:
        identity["replicate"] = notes.replicate
    if files := folder.digests(name for name in names if not is_template(name)):
        identity["files"] = files
    return Arm(name, notes, settings, identity, list(filter(is_template, names)))


def _changes(data: dict[str, Any], prefix: Location, study: StudySettings, file: YamlFile) -> dict[Location, Any]:
    """What the arm sets, cut at the keys that `vary` lists. `model.name: x` and `model: {name: x}` are alike."""
    changes: dict[Location, Any] = {}
    for key, value in data.items():
        location = (*prefix, *key.split("."))
        name = dotted(location)
        file.lines.setdefault(location, file.lines.get((*prefix, key), 1))
        section = {_SHORTHAND[name]: value} if isinstance(value, str) and name in _SHORTHAND else value
        if any(f"{name}.".startswith(f"{allowed}.") for allowed in study.vary):
            changes[location] = value
        elif isinstance(section, dict) and section and location[0] in _KEYS and len(location) < 4:
            changes |= _changes(section, location, study, file)
        elif location[0] not in _KEYS:
            raise file.error(
                location,
                f"`{name}`: unknown key. {suggest(name, [*ArmNotes.model_fields, *_KEYS])}",
            )
        else:
            allowed = f"`vary` lists only {', '.join(study.vary)}" if study.vary else "`vary` lists nothing"
            raise file.error(
                location,
                f"`{name}` is frozen for all arms: {allowed}. Remove it here, or add it to `vary` in study.yaml.",
            )
    return changes


def _set(data: dict[str, Any], location: Location, value: Any) -> None:
    for key in map(str, location[:-1]):
        if not isinstance(data.get(key), dict):
            data[key] = {_SHORTHAND[key]: data[key]} if key in _SHORTHAND and data.get(key) else {}
        data = data[key]
    data[str(location[-1])] = value


def _check_vendor(
    model: ModelSettings | None, base: ModelSettings | None, changes: dict[Location, Any], file: YamlFile
) -> None:
    """Keep one vendor's key from another's server, and its prices from another's model."""
    if model and base and model.vendor != base.vendor and ("model",) not in changes:
        for key in VENDOR_KEYS:
            if getattr(base, key) and not any(location[:2] == ("model", key) for location in changes):
                remedy = f"Add `model.{key}` to `vary` and set it here (null clears it), or vary `model` whole."
                raise file.error(("model", "name"), f"this arm changes the vendor but inherits `model.{key}`. {remedy}")


def flatten(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def differences(new: dict[str, Any], old: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Each key that differs, with its old and new value. None is a default."""
    before, after = flatten(old), flatten(new)
    return {key: (before.get(key), after.get(key)) for key in after | before if before.get(key) != after.get(key)}
