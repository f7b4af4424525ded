"""Writing the study that replays imported results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from fleetable.core.errors import InputError, suggest
from fleetable.core.files import write_whole
from fleetable.core.items import fold
from fleetable.core.yamlfile import write_yaml
from fleetable.fleets.imported import Result
from fleetable.study.io.importing.imported import Imported
from fleetable.study.io.importing.inspect_logs import is_log, read_log
from fleetable.study.io.importing.tables import Columns, read_results
from fleetable.study.spec.arms import CONTROL, file_name

Arms = dict[str, dict[tuple[str, int], Result]]
"""Each arm's results, by item and epoch."""


def import_results(
    target: Path, sources: Sequence[Path], columns: Columns, *, control: str | None, better: str
) -> None:
    if (target / "study.yaml").exists() or target.is_file():
        raise InputError("name a new folder for the study, and then the files to import.", target)
    arms, items = _gather(sources, columns)
    names = _file_names(arms, control)
    scorers = _scorers(arms, columns.scores, better)
    epochs = max(_renumber(results) for results in arms.values())
    encoder = msgspec.json.Encoder()
    for arm, results in arms.items():
        fleet = _recorded_fleet(names[arm])
        write_whole(target / fleet["path"], encoder.encode_lines(list(results.values())))
        write_yaml(target / f"arms/{names[arm]}.yaml", {"note": f"Imported: {arm}", "fleet": fleet})
    rows = [{"input": id, "target": ""} | item for id, item in items.items()]
    write_whole(target / "items.jsonl", encoder.encode_lines(rows))
    dataset = {"path": "items.jsonl", "id": "id", "input": "input", "target": "target"}
    if columns.cluster:
        dataset["cluster"] = "cluster"
    fleet = _recorded_fleet(CONTROL)
    study = {"dataset": dataset, "vary": ["fleet"], "epochs": epochs, "fleet": fleet, "scorers": scorers}
    write_yaml(target / "study.yaml", study)


def _recorded_fleet(name: str) -> dict[str, str]:
    return {"kind": "recorded", "path": f"results/{name}.jsonl"}


def _file_names(arms: Arms, control: str | None) -> dict[str, str]:
    """The name of each arm's files. The control is the one asked for, or the one named so, or else the first."""
    first = next((arm for arm in arms if fold(arm) == fold(control or CONTROL)), control or next(iter(arms)))
    if first not in arms:
        raise InputError(f"There is no arm `{first}` to be the control. {suggest(first, arms)}")
    names = {}
    for arm in arms:
        if arm == first:
            names[arm] = CONTROL
        elif file_name(arm) == CONTROL:
            names[arm] = f"{CONTROL}-arm"
        else:
            names[arm] = file_name(arm)
    if len(set(names.values())) < len(names):
        raise InputError(f"Two arms would get the same file name. Rename one of: {', '.join(arms)}.")
    return names


def _gather(sources: Sequence[Path], columns: Columns) -> tuple[Arms, dict[str, dict[str, str]]]:
    """Read all files into each arm's results, and the items that they share."""
    arms: Arms = {}
    items: dict[str, dict[str, str]] = {}
    spellings: dict[str, str] = {}
    stems = [path.stem for path in sources]
    for path in sources:
        default_arm = path.stem if stems.count(path.stem) == 1 else f"{path.absolute().parent.name}-{path.stem}"
        for arm, item, result, line in _read(path, columns):
            name = spellings.setdefault(fold(arm or default_arm), arm or default_arm)
            results = arms.setdefault(name, {})
            if (result.item, result.epoch) in results:
                problem = f"the item `{result.item}` is a duplicate in arm {name}. Add an `epoch` or `arm` column."
                raise InputError(problem, path, line)
            results[result.item, result.epoch] = result
            known = items.setdefault(result.item, item)
            if item.get("target") and known.setdefault("target", item["target"]) != item["target"]:
                problem = f"the item `{result.item}` has another target than in an earlier arm"
                raise InputError(f"{problem}, so they can't be paired.", path, line)
    return arms, items


def _read(path: Path, columns: Columns) -> list[Imported]:
    if not path.is_file():
        raise InputError("there is no such file.", path)
    found = list(read_log(path) if is_log(path) else read_results(path, columns))
    if not found:
        raise InputError("there are no results in this file.", path)
    return found


def _renumber(results: dict[tuple[str, int], Result]) -> int:
    """Number the epochs from 0, since some tools count from 1. Gives how many there are."""
    order = {epoch: index for index, epoch in enumerate(sorted({epoch for _, epoch in results}))}
    for result in results.values():
        result.epoch = order[result.epoch]
    return len(order)


def _scorers(arms: Arms, first: Sequence[str], better: str) -> list[dict[str, Any]]:
    """A scorer for each column of scores, starting with those in `first`."""
    values: dict[str, list[float]] = {}
    for results in arms.values():
        for result in results.values():
            for name, value in result.scores.items():
                column = values.setdefault(name, [])
                if value is not None:
                    column.append(value)
    if not any(values.values()):
        raise InputError("The results have no scores.")
    scorers = []
    for name in sorted(values, key=lambda name: name not in first):
        scorer: dict[str, Any] = {"kind": "recorded", "name": name.removeprefix("scores."), "column": name}
        scorer["better"] = better
        if all(0 <= value <= 1 for value in values[name]):
            scorer["range"] = [0, 1]
        scorers.append(scorer)
    return scorers
