"""An arm keeps its id when only its terms change: a model's price or timeout, or the retry count."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, select

from fleetable.core.hashing import digest
from fleetable.journal.marks import put_marks, read_marks
from fleetable.journal.schema import arms
from fleetable.runtime.model_keys import TERMS, models_in
from fleetable.study.spec.arms import Arm

_REPRICED = "repriced arms"


class _KnownArm(NamedTuple):
    id: str
    name: str
    identity: dict[str, Any]


class KnownArms:
    """The arms that the journal holds, and those that were looked up here since."""

    def __init__(self, connection: Connection | None) -> None:
        self._known: list[_KnownArm] = []
        self._repriced: Collection[str] = ()
        if connection:
            query = select(arms.c.id, arms.c.name, arms.c.settings).order_by(arms.c.started.desc())
            self._known = [
                _KnownArm(id, name, msgspec.json.decode(text)) for id, name, text in connection.execute(query)
            ]
            self._repriced = read_marks(connection, _REPRICED)
        self._essences: dict[frozenset[str], list[str]] = {}

    def recognise(self, arm: Arm) -> Arm:
        """The arm under the id of a known one that differs only in its terms, if there is one."""
        if arm.settings.fleet.depends_on_terms:
            return arm
        models = frozenset(model.name for model in arm.settings.models())
        essences = self._essences.setdefault(models, [])
        essences += [_essence(known.identity, models) for known in self._known[len(essences) :]]
        essence = _essence(arm.identity, models)
        alike = [known for known, other in zip(self._known, essences, strict=True) if other == essence]
        if not alike:
            self._known.append(_KnownArm(arm.id, arm.name, arm.identity))
            return arm
        # fleetable 0.1.0 ran each set of terms apart, so there may be several.
        id = min(alike, key=lambda known: (known.id != arm.id, known.name != arm.name)).id
        prices = _prices(arm.identity)
        repriced = id in self._repriced or any(_prices(known.identity) != prices for known in alike if known.id == id)
        return replace(arm, known_as=id, repriced=repriced)


def record_repriced(connection: Connection, todays: Iterable[Arm]) -> None:
    """Remember the arms whose trials may have been recorded at different prices."""
    if repriced := {arm.id: True for arm in todays if arm.repriced}:
        put_marks(connection, _REPRICED, repriced)


def _essence(identity: dict[str, Any], models: Collection[str]) -> str:
    bare = msgspec.json.decode(msgspec.json.encode(identity))
    for model in models_in(bare):
        if model["name"] in models:
            for key in TERMS:
                model.pop(key, None)
    bare.setdefault("limits", {}).pop("retries", None)
    return digest(bare)


def _prices(identity: dict[str, Any]) -> list[Any]:
    return [model.get("price") for model in models_in(identity)]
