"""Writing the study that replays imported results."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import msgspec

from fleetable.core.errors import InputError, suggest
from fleetable.core.files import write_whole
from fleetable.core.items import Row, fold
from fleetable.core.yamlfile import write_yaml
from fleetable.fleets.imported import Result
from fleetable.study.io.importing import lm_eval, promptfoo
from fleetable.study.io.importing.imported import Imported
from fleetable.study.io.importing.inspect_logs import is_log, read_log
from fleetable.study.io.importing.json_files import first_object
from fleetable.study.io.importing.tables import Columns, read_results
from fleetable.study.spec.arms import CONTROL, file_name

_USUAL_METRICS = ("pass", "score")

Arms = dict[str, dict[tuple[str, int], Result]]
"""Each arm's results, by item and epoch."""


def import_results(
    target: Path, sources: Sequence[Path], columns: Columns, *, control: str | None, better: str
) -> None:
    if (target / "study.yaml").exists() or target.is_file():
        raise InputError("name a new folder for the study, and then the files to import.", target)
    files = _read_all(sources, columns)
    arms, items = _gather(files)
    names = _file_names(arms, control)
    everything = [one for found in files.values() for one in found]
    if any(one.run for one in everything):
        _check_overlap(arms, names)
    scorers = _scorers(arms, columns.scores, better, {name for one in everything for name in one.lower_is_better})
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


def _read_all(sources: Sequence[Path], columns: Columns) -> dict[Path, list[Imported]]:
    """Read each file, and give each of its trials the name of an arm."""
    paths = [path for source in sources for path in _files_in(source)]
    stems = [path.stem for path in paths]
    files = {}
    runs: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for path in paths:
        if path in files:
            raise InputError("this file is named twice, so its results would be duplicates.", path)
        name = path.stem if stems.count(path.stem) == 1 else f"{path.absolute().parent.name}-{path.stem}"
        files[path] = [one._replace(arm=one.arm or name) for one in _read(path, name, columns)]
        for one in files[path]:
            runs[one.arm, one.result.item].add(one.run)
    ran_again = {arm for (arm, _), names in runs.items() if len(names) > 1}
    return {
        path: [one._replace(arm=f"{one.arm} {one.run}".strip()) if one.arm in ran_again else one for one in found]
        for path, found in files.items()
    }


def _files_in(source: Path) -> list[Path]:
    if source.is_dir() and (runs := sorted(source.rglob(lm_eval.TOTALS), key=lambda path: path.name)):
        return runs
    if not source.is_file():
        raise InputError("there is no such file, nor a folder of lm-evaluation-harness's results.", source)
    return [source]


def _read(path: Path, name: str, columns: Columns) -> list[Imported]:
    found = _read_a_tools_file(path, name, columns.encoding)
    if found is None:
        found = list(read_results(path, columns))
    elif columns.cluster:
        found = [_with_cluster(one, columns.cluster, path) for one in found]
    if not found:
        raise InputError("there are no results in this file.", path)
    return found


def _read_a_tools_file(path: Path, name: str, encoding: str | None) -> list[Imported] | None:
    if is_log(path):
        return list(read_log(path))
    first = first_object(path, encoding)
    if promptfoo.is_output(first):
        return list(promptfoo.read_output(path, name, encoding))
    if lm_eval.is_output(first):
        return list(lm_eval.read_output(path, encoding))
    return None


def _with_cluster(one: Imported, column: str, path: Path) -> Imported:
    if not (cluster := Row(one.item).get(column)):
        raise InputError(f"the item `{one.result.item}` has no `{column}`. {suggest(column, one.item)}", path, one.line)
    return one._replace(item=one.item | {"cluster": cluster})


def _gather(files: dict[Path, list[Imported]]) -> tuple[Arms, dict[str, dict[str, str]]]:
    """Sort the trials into each arm's results, and the items that they share."""
    arms: Arms = {}
    items: dict[str, dict[str, str]] = {}
    spellings: dict[str, str] = {}
    for path, found in files.items():
        for one in found:
            result, name = one.result, spellings.setdefault(fold(one.arm), one.arm)
            results = arms.setdefault(name, {})
            if (result.item, result.epoch) in results:
                problem = f"the item `{result.item}` is a duplicate in arm {name}. Add an `epoch` or `arm` column."
                raise InputError(problem, path, one.line)
            results[result.item, result.epoch] = result
            known = items.setdefault(result.item, one.item)
            for column in ("target", "doc_hash"):
                if one.item.get(column) and known.setdefault(column, one.item[column]) != one.item[column]:
                    problem = f"the item `{result.item}` has another {column} than in an earlier arm"
                    raise InputError(f"{problem}, so they can't be paired.", path, one.line)
    return arms, items


def _check_overlap(arms: Arms, names: dict[str, str]) -> None:
    control = next(arm for arm, name in names.items() if name == CONTROL)
    for arm, results in arms.items():
        if results.keys().isdisjoint(arms[control]):
            raise InputError(f"{arm} and {control} have no item in common. Import runs of the same tests or tasks.")


def _renumber(results: dict[tuple[str, int], Result]) -> int:
    """Number the epochs from 0, since some tools count from 1. Gives how many there are."""
    order = {epoch: index for index, epoch in enumerate(sorted({epoch for _, epoch in results}))}
    for result in results.values():
        result.epoch = order[result.epoch]
    return len(order)


def _scorers(arms: Arms, first: Sequence[str], better: str, lower: Collection[str]) -> list[dict[str, Any]]:
    """A scorer for each column of scores, starting with those in `first`. In `lower`, lower scores are better."""
    values: dict[str, list[float]] = {}
    for results in arms.values():
        for result in results.values():
            for name, value in result.scores.items():
                column = values.setdefault(name, [])
                if value is not None:
                    column.append(value)
    if not any(values.values()):
        raise InputError("The results have no scores.")
    if unknown := next((name for name in first if name not in values), None):
        raise InputError(f"The results have no score `{unknown}`. {suggest(unknown, values)}")
    scorers = []
    for name in dict.fromkeys([*(first or filter(values.__contains__, _USUAL_METRICS)), *values]):
        scorer: dict[str, Any] = {"kind": "recorded", "name": name.removeprefix("scores."), "column": name}
        scorer["better"] = "lower" if name in lower else better
        if all(0 <= value <= 1 for value in values[name]):
            scorer["range"] = [0, 1]
        scorers.append(scorer)
    return scorers
