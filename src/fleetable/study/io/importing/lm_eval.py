"""lm-evaluation-harness's results, as `lm_eval --log_samples` writes them.

A run leaves `results_DATE.json` with its totals, and beside it `samples_TASK_DATE.jsonl` for each task, with a line for
each document and filter. The run is an arm, and each document is an item.
"""

import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fleetable.core.errors import InputError
from fleetable.core.items import cell_text, cell_value
from fleetable.core.messages import Message
from fleetable.core.tables import format_of
from fleetable.fleets.imported import Result
from fleetable.study.io.importing.imported import Imported, checked, finite, with_columns
from fleetable.study.io.importing.json_files import read_values, written_by

log = logging.getLogger(__name__)

TOTALS = "results_*.json"

_TOOL = "lm-evaluation-harness"
_DATE = r"(?P<date>\d{4}-\d\d-\d\dT[\d.-]*\d)"
_SAMPLES = re.compile(rf"samples_(?P<task>.+)_{_DATE}\.(jsonl|ndjson)(\.\w+)?", re.IGNORECASE)
_LONGEST_COLUMN = 100
"""A document's longer fields are no use as subgroups, so they are left out."""


class _Run(NamedTuple):
    model: str = ""
    date: str = ""
    lower_is_better: frozenset[str] = frozenset()


def is_output(first: dict[str, Any]) -> bool:
    return {"doc_id", "filtered_resps"} <= first.keys() or {"results", "n-shot"} <= first.keys()


def read_output(path: Path, encoding: str | None) -> Iterator[Imported]:
    """Read one task's samples, or given a run's totals, those of all its tasks."""
    date = found["date"] if (found := re.search(_DATE, path.name)) else ""
    beside = sorted(file for file in path.parent.iterdir() if date and date in file.name)
    if format_of(path) == "jsonl":
        totals = next((file for file in beside if file.suffix == ".json"), None)
        run = _run(totals, date, encoding) if totals else _Run(path.absolute().parent.name if date else "", date)
        files = [path]
    else:
        run, files = _run(path, date, encoding), [file for file in beside if _SAMPLES.fullmatch(file.name)]
    if not files:
        problem = "this holds only totals, and no samples of the same date are beside it."
        raise InputError(f"{problem} Run lm_eval with --log_samples, or name its samples_*.jsonl files.", path)
    tasks = {file: _read_task(file, run, encoding) for file in files}
    shared = _shared_scores(tasks, path)
    for found in tasks.values():
        for one in found:
            one.result.scores = {name: value for name, value in one.result.scores.items() if name in shared}
            if one.result.scores:
                yield one


def _run(path: Path, date: str, encoding: str | None) -> _Run:
    _, totals = next(read_values(path, encoding))
    with written_by(_TOOL, path, None):
        directions = (totals.get("higher_is_better") or {}).values()
        lower = frozenset(name for task in directions for name, is_higher in task.items() if is_higher is False)
        return _Run(str(totals.get("model_name") or path.absolute().parent.name), date, lower)


def _read_task(path: Path, run: _Run, encoding: str | None) -> list[Imported]:
    task = found["task"] if (found := _SAMPLES.fullmatch(path.name)) else ""
    documents: dict[str, Imported] = {}
    for line, sample in read_values(path, encoding):
        with written_by(_TOOL, path, line):
            id = f"{task}/{int(sample['doc_id'])}".removeprefix("/")
            one = documents.get(id) or _imported(id, task, sample, run, line)
            scores = _scores(sample)
            if scores.keys() & one.result.scores.keys():
                raise InputError(
                    f"the document {sample['doc_id']} is a duplicate. Give each run its own file.", path, line
                )
            one.result.scores |= scores
            lower = {name for name in scores if name.partition(",")[0] in run.lower_is_better}
            documents[id] = one._replace(lower_is_better=one.lower_is_better | lower)
    return list(documents.values())


def _imported(id: str, task: str, sample: dict[str, Any], run: _Run, line: int | None) -> Imported:
    requests = list(sample["arguments"].values())
    messages = _messages(requests[0]["arg_0"])
    item = {"id": id, "input": messages[-1].content or id, "target": cell_text(sample["target"]), "task": task}
    item["doc_hash"] = cell_text(sample.get("doc_hash"))
    short = {
        name: json.dumps(value) if isinstance(value, float) else value
        for name, value in sample["doc"].items()
        if isinstance(value, str | int | float) and len(str(value)) <= _LONGEST_COLUMN
    }
    result = Result(id, output=_output(requests, sample["resps"]), model=run.model, messages=messages)
    return Imported(run.model, with_columns(item, short, "doc"), checked(result), line, run=run.date or "run")


def _messages(prompt: Any) -> list[Message]:
    """For a chat API, the prompt is a list of one text, which holds the conversation as JSON."""
    if isinstance(prompt, list) and len(prompt) == 1 and isinstance(chat := cell_value(prompt[0]), list):
        return [Message(entry["role"], cell_text(entry["content"])) for entry in chat]
    return [Message("user", cell_text(prompt))]


def _output(requests: list[dict[str, Any]], responses: list[Any]) -> str:
    """The generated text, or of several continuations the likeliest."""
    continuation = requests[0].get("arg_1")
    if isinstance(continuation, dict):  # these are the settings for generation
        return cell_text(responses[0][0])
    if continuation is None or len(requests) == 1:
        return ""
    likelihoods = [float(response[0][0]) for response in responses]
    return cell_text(requests[likelihoods.index(max(likelihoods))]["arg_1"]).strip()


def _scores(sample: dict[str, Any]) -> dict[str, float | None]:
    """A metric that is no mean over documents, such as perplexity or BLEU, has a list here, and is left out."""
    suffix = "" if sample.get("filter", "none") == "none" else f",{sample['filter']}"
    names = sample.get("metrics") or [
        name for name in sample if isinstance(sample[name], float)
    ]  # older versions list none
    # `perplexity` holds a log-likelihood here, whose direction is the opposite of the metric's.
    numbers = [name for name in names if name != "perplexity" and not isinstance(sample[name], list | dict)]
    return {name + suffix: _number(sample[name]) for name in numbers}


def _number(value: Any) -> float | None:
    """Some of numpy's numbers and truth values are written as text."""
    return finite(cell_value(value.lower()) if isinstance(value, str) else value)


def _shared_scores(tasks: dict[Path, list[Imported]], path: Path) -> set[str]:
    """The scores that every task has. One that some lacked would count as missing there."""
    scores = {file: {name for one in found for name in one.result.scores} for file, found in tasks.items()}
    for file in [file for file, names in scores.items() if not names and len(tasks) > 1]:
        log.warning("%s is left out, since none of its metrics is a mean over documents.", file.name)
    scored = [names for names in scores.values() if names]
    if not scored and any(tasks.values()):
        raise InputError(
            "none of its metrics is a mean over documents, as accuracy is, so nothing can be paired.", path
        )
    shared = set.intersection(*scored) if scored else set()
    if scored and not shared:
        raise InputError("its tasks have no metric in common. Name the samples_*.jsonl files of tasks that do.", path)
    if others := sorted(set().union(*scored) - shared):
        log.warning("%s: only some tasks have %s, so that is left out.", path.name, " and ".join(others))
    return shared
