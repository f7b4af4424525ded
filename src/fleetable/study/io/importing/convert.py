"""Writes the study that replays imported results."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from fleetable.core.errors import InputError, suggest
from fleetable.core.files import write_whole
from fleetable.core.items import fold
from fleetable.core.yamlfile import write_yaml
from fleetable.fleets.recorded import Result
from fleetable.study.io.importing.inspect_logs import is_log, read_log
from fleetable.study.io.importing.tables import Columns, read_results
from fleetable.study.spec.arms import CONTROL, file_name

Arms = dict[str, dict[tuple[str, int], Result]]


def import_results(
    target: Path, sources: Sequence[Path], columns: Columns, *, control: str | None, better: str
) -> None:
    if (target / "study.yaml").exists() or target.is_file():
        raise InputError("name a new folder for the study, and then the files to import.", target)
    arms, items = _gather(sources, columns)
    first = next((name for name in arms if fold(name) == fold(control or CONTROL)), control or next(iter(arms)))
    if first not in arms:
        raise InputError(f"There is no arm `{first}` to be the control. {suggest(first, arms)}")
    names = {
        name: CONTROL if name == first else file_name(name) + "-arm" * (file_name(name) == CONTROL) for name in arms
    }
    if len(set(names.values())) < len(names):
        raise InputError(f"Two arms would get the same file name. Rename one of: {', '.join(arms)}.")
    scorers = _scorers(arms, columns.scores, better)
    epochs = max(_renumber(results) for results in arms.values())
    for name, results in arms.items():
        path = f"results/{names[name]}.jsonl"
        write_whole(target / path, msgspec.json.Encoder().encode_lines(list(results.values())))
        write_yaml(
            target / f"arms/{names[name]}.yaml",
            {"note": f"Imported: {name}", "fleet": {"kind": "recorded", "path": path}},
        )
    rows = [{"input": id, "target": ""} | item for id, item in items.items()]
    write_whole(target / "items.jsonl", msgspec.json.Encoder().encode_lines(rows))
    dataset = {"path": "items.jsonl", "id": "id", "input": "input", "target": "target"} | (
        {"cluster": "cluster"} if columns.cluster else {}
    )
    fleet = {"kind": "recorded", "path": f"results/{CONTROL}.jsonl"}
    write_yaml(
        target / "study.yaml",
        {"dataset": dataset, "vary": ["fleet"], "epochs": epochs, "fleet": fleet, "scorers": scorers},
    )


def _gather(sources: Sequence[Path], columns: Columns) -> tuple[Arms, dict[str, dict[str, str]]]:
    arms: Arms = {}
    items: dict[str, dict[str, str]] = {}
    spellings: dict[str, str] = {}
    stems = [path.stem for path in sources]
    for path in sources:
        if not path.is_file():
            raise InputError("no such file.", path)
        own = path.stem if stems.count(path.stem) == 1 else f"{path.absolute().parent.name}-{path.stem}"
        found = list(read_log(path) if is_log(path) else read_results(path, columns))
        if not found:
            raise InputError("there are no results in this file.", path)
        for arm, item, result, line in found:
            name = spellings.setdefault(fold(arm or own), arm or own)
            if arms.setdefault(name, {}).setdefault((result.item, result.epoch), result) is not result:
                raise InputError(
                    f"the item `{result.item}` is a duplicate in arm {name}. Add an `epoch` or `arm` column.",
                    path,
                    line,
                )
            known = items.setdefault(result.item, item)
            if item.get("target") and known.setdefault("target", item["target"]) != item["target"]:
                raise InputError(
                    f"the item `{result.item}` has another target than in an earlier arm, so they can't be paired.",
                    path,
                    line,
                )
    return arms, items


def _renumber(results: dict[tuple[str, int], Result]) -> int:
    """Some tools count epochs from 1."""
    order = {epoch: index for index, epoch in enumerate(sorted({epoch for _, epoch in results}))}
    for result in results.values():
        result.epoch = order[result.epoch]
    return len(order)


def _scorers(arms: Arms, first: Sequence[str], better: str) -> list[dict[str, Any]]:
    values: dict[str, list[float]] = {}
    for result in (result for results in arms.values() for result in results.values()):
        for name, value in result.scores.items():
            values.setdefault(name, []).extend([] if value is None else [value])
    if not any(values.values()):
        raise InputError("The results have no scores.")
    return [
        {"kind": "recorded", "name": re.sub(r"^scores\.", "", name), "column": name, "better": better}
        | ({"range": [0, 1]} if all(0 <= value <= 1 for value in values[name]) else {})
        for name in sorted(values, key=lambda name: name not in first)
    ]
