"""The results of a large arm, cached between commands. Only a run changes trials, so they hold until the next one."""

import json
import zipfile
from collections import Counter
from collections.abc import Mapping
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
from fleetable.journal.provenance import Provenance
from fleetable.study.analysis import results as results_module
from fleetable.study.analysis.results import ArmResults, game_keys
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.design import Design

LARGE = 20_000
"""An arm with fewer trials than this is read from the journal in half a second, and is not cached."""

_ARRAYS = ("ended", "settled", "end_times", "output_lengths")
_NAMED_ARRAYS = ("scores", "parts", "games", "costs", "counts", "accounts")
_COUNTERS = ("outcomes", "errors", "null_scores", "doubts", "inconsistent")
_PLAIN = ("awaiting_scores", "judging_tokens", "judging_usd", "unmetered", "unpriced", "test_failures")


def is_large(design: Design) -> bool:
    return len(design.items) * design.settings.epochs >= LARGE


def cached_results(design: Design, arm: Arm, connection: Connection, runs: list[str]) -> ArmResults:
    """Read an arm's results from the cache if it is current. `runs` lists the study's runs, all of which have ended."""
    scorers = design.settings.scorers
    keys = [
        (design.item_key(arm, item), design.scorer_keys(arm, item), game_keys(design, arm, item))
        for item in design.items
    ]
    code = digest_path(Path(results_module.__file__))
    stamp = digest(runs, arm.identity, keys, [scorer.label for scorer in scorers], design.settings.epochs, code)
    path = design.folder.state / "results" / (f"{arm.id}-holdout.npz" if design.holdout else f"{arm.id}.npz")
    with suppress(OSError, ValueError, KeyError, zipfile.BadZipFile), np.load(path) as file:
        if str(file["stamp"]) == stamp:
            return _restore(ArmResults(design, arm), file)
    results = ArmResults.read(design, arm, connection)
    with suppress(FleetableError), writing_whole(path) as file:  # a read-only folder only makes the next read slower
        np.savez(file, stamp=stamp, **_as_arrays(results))
    return results


def _as_arrays(results: ArmResults) -> dict[str, Any]:
    arrays = {name: getattr(results, name) for name in _ARRAYS}
    rest = {name: getattr(results, name) for name in _PLAIN}
    for name in _NAMED_ARRAYS:
        rest[name] = list(getattr(results, name))
        for number, array in enumerate(getattr(results, name).values()):
            arrays[f"{name}{number}"] = array
    for name in _COUNTERS:
        rest[name] = list(getattr(results, name).items())
    rest["code"] = [code.as_json() for code in results.code]
    for number, trials in enumerate(results.code.values()):
        arrays[f"code{number}"] = trials
    rest["curves"] = results.curves
    rest["spend"] = msgspec.to_builtins(results.spend)
    rest["findings"] = [[*cell, *names] for cell, names in results.findings.items()]
    rest["judge_models"] = {label: list(models) for label, models in results.judge_models.items()}
    return arrays | {"rest": json.dumps(rest)}  # unlike msgspec, json keeps NaN


def _restore(results: ArmResults, file: Mapping[str, Any]) -> ArmResults:
    rest = json.loads(str(file["rest"]))
    for name in _ARRAYS:
        setattr(results, name, file[name])
    for name in _PLAIN:
        setattr(results, name, rest[name])
    for name in _NAMED_ARRAYS:
        getattr(results, name).update({key: file[f"{name}{number}"] for number, key in enumerate(rest[name])})
    for name in _COUNTERS:
        counts = {key if isinstance(key, str) else tuple(key): count for key, count in rest[name]}
        setattr(results, name, Counter(counts))
    results.code.update({Provenance.of(**code): file[f"code{number}"] for number, code in enumerate(rest["code"])})
    results.curves.update(rest["curves"])
    results.spend = msgspec.convert(rest["spend"], Spend)
    results.findings = {(row, epoch): set(names) for row, epoch, *names in rest["findings"]}
    results.judge_models.update({label: set(models) for label, models in rest["judge_models"].items()})
    return results
