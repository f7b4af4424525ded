"""The results of a large arm, kept between commands. Only a run changes trials, so they hold until the next one."""

import json
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from sqlalchemy import Connection

from fleetable.core.errors import FleetableError
from fleetable.core.files import writing_whole
from fleetable.core.hashing import digest, digest_path
from fleetable.core.usage import Spend
from fleetable.study.analysis import results
from fleetable.study.analysis.results import ArmResults
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import Design

LARGE = 20_000
"""Trials. Fewer are read from the journal in half a second."""
_ARRAYS, _COUNTERS = ("scores", "costs", "counts", "accounts"), ("outcomes", "errors", "null_scores", "inconsistent")
_PLAIN = ("not_scored", "judging", "unmetered", "unpriced", "period")


def arm_results(design: Design, arm: Arm, connection: Connection, runs: list[str] | None) -> ArmResults:
    """`runs` is None while one is under way."""
    if runs is None or not is_large(design):
        return ArmResults(design, arm, connection)
    scorers = design.settings.scorers
    cells = [(design.item_key(arm, item), [design.scorer_key(s, item) for s in scorers]) for item in design.items]
    stamp = digest(runs, cells, [s.label for s in scorers], design.settings.epochs, digest_path(Path(results.__file__)))
    path = design.folder.state / "results" / f"{arm.id}{'-holdout' * design.holdout}.npz"
    with suppress(OSError, ValueError, KeyError, zipfile.BadZipFile), np.load(path) as file:
        if str(file["stamp"]) == stamp:
            return _restored(ArmResults(design, arm, None), file)
    found = ArmResults(design, arm, connection)
    with suppress(FleetableError), writing_whole(path) as out:  # a read-only folder only makes the next look slower
        np.savez(out, stamp=stamp, **_as_arrays(found))
    return found


def is_large(design: Design) -> bool:
    return len(design.items) * design.settings.epochs >= LARGE


def _as_arrays(found: ArmResults) -> dict[str, Any]:
    rest = {name: getattr(found, name) for name in (*_PLAIN, "curves")}
    rest |= {name: list(getattr(found, name).items()) for name in _COUNTERS}
    rest |= {name: list(getattr(found, name)) for name in _ARRAYS}
    rest |= {
        "spend": msgspec.to_builtins(found.spend),
        "found": [[*cell, *names] for cell, names in found.found.items()],
    }
    rest |= {"judge_models": {label: list(models) for label, models in found.judge_models.items()}}
    arrays = {f"{name}{n}": array for name in _ARRAYS for n, array in enumerate(getattr(found, name).values())}
    return arrays | {"ended": found.ended, "settled": found.settled, "rest": json.dumps(rest)}  # it keeps NaN


def _restored(found: ArmResults, file: Any) -> ArmResults:
    rest = json.loads(str(file["rest"]))
    vars(found).update({name: rest[name] for name in _PLAIN}, ended=file["ended"], settled=file["settled"])
    for name in _ARRAYS:
        getattr(found, name).update({key: file[f"{name}{n}"] for n, key in enumerate(rest[name])})
    for name in _COUNTERS:
        setattr(found, name, Counter({key if isinstance(key, str) else tuple(key): count for key, count in rest[name]}))
    found.curves.update(rest["curves"])
    found.found.update({(row, epoch): set(names) for row, epoch, *names in rest["found"]})
    found.judge_models.update({label: set(models) for label, models in rest["judge_models"].items()})
    found.spend = msgspec.convert(rest["spend"], Spend)
    return found
