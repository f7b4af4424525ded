"""How a model is named in a step's request. Its terms can't change a reply, so they are left out.

fleetable 0.1.0 put them in. Its steps are found under the terms that the journal knows the model to have had.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from sqlalchemy import Connection, select

from fleetable.core.hashing import digest
from fleetable.journal.marks import put_marks, read_marks
from fleetable.journal.schema import arms
from fleetable.models.settings import ModelSettings
from fleetable.runtime.runtime import Runtime

TERMS = ("price", "timeout", "batch")
_MARK = "model terms"


def request_key(runtime: Runtime, model: ModelSettings) -> str:
    """The key under which a model's new steps are recorded."""
    return runtime.folder.once(("request key", model.key), lambda: digest(_without_terms(model)))


def recorded_keys(runtime: Runtime, model: ModelSettings) -> list[str]:
    """Each key under which the journal may hold a step of this model, with its `request_key` first."""

    def find() -> list[str]:
        bare = _without_terms(model)
        with runtime.store.connect() as connection:
            settings = [msgspec.json.decode(text) for text in connection.scalars(select(arms.c.settings))]
            settings += read_marks(connection, _MARK).values()
        earlier = (digest(bare | _terms(other)) for other in models_in(settings) if other["name"] == model.name)
        return list(dict.fromkeys([digest(bare), model.key, *earlier]))

    return runtime.folder.once(("recorded keys", model.key), find)


def record_terms(connection: Connection, settings: dict[str, Any]) -> None:
    """Remember the terms of the models in a study's plain settings, before those are replaced."""
    found = [{"name": model["name"], **terms} for model in models_in(settings) if (terms := _terms(model))]
    if found:
        put_marks(connection, _MARK, {digest(model): model for model in found})


def models_in(settings: Any) -> Iterator[dict[str, Any]]:
    """The sections of some plain settings that name a model."""
    if isinstance(settings, dict):
        if "/" in str(settings.get("name")) and settings.keys() <= ModelSettings.model_fields.keys():
            yield settings
            return
        settings = list(settings.values())
    if isinstance(settings, list):
        for part in settings:
            yield from models_in(part)


def _terms(model: dict[str, Any]) -> dict[str, Any]:
    return {key: model[key] for key in TERMS if key in model}


def _without_terms(model: ModelSettings) -> dict[str, Any]:
    return {key: value for key, value in model.identity().items() if key not in TERMS}
