"""promptfoo's results, as `promptfoo eval --output` writes them to a `.json` or a `.jsonl` file.

Each column of its table, which is one prompt on one provider, is an arm. Each test is an item.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fleetable.core.hashing import digest
from fleetable.core.items import cell_text
from fleetable.core.messages import Message
from fleetable.core.usage import Usage
from fleetable.fleets.imported import Result
from fleetable.study.io.importing.imported import Imported, checked, finite, with_columns
from fleetable.study.io.importing.json_files import read_values, written_by

_TOOL = "promptfoo"
_ERROR = 2
"""This `failureReason` says that the provider or promptfoo failed, whereas 1 says that an assertion did."""
_STOPS = {"length": "truncated", "content_filter": "refused"}
_LONGEST_LABEL = 40


class _Row(NamedTuple):
    """One cell of promptfoo's table."""

    column: int
    test: int
    provider: str
    prompt: str
    item: dict[str, str]
    result: Result
    line: int | None


def is_output(first: dict[str, Any]) -> bool:
    summary = first.get("results")
    return {"promptIdx", "testIdx"} <= first.keys() or (isinstance(summary, dict) and "stats" in summary)


def read_output(path: Path, name: str, encoding: str | None) -> Iterator[Imported]:
    """`name` is that of the file, among the files that are imported."""
    rows = sorted(_rows(path, encoding), key=lambda row: (row.column, row.test))
    arms = _arm_names(rows)
    assertions = defaultdict(set)
    for row in rows:
        assertions[row.item["id"]].add(row.item["target"])
    seen: Counter[tuple[int, str]] = Counter()
    for row in rows:
        id = row.item["id"]
        if len(assertions[id]) > 1:  # these are different tests with the same variables
            id = digest(id, row.item["target"])[:12]
        row.result.item, row.result.epoch = id, seen[row.column, id]  # `--repeat` gives a test several times
        seen[row.column, id] += 1
        yield Imported(arms[row.column], row.item | {"id": id}, row.result, row.line, run=name)


def _rows(path: Path, encoding: str | None) -> Iterator[_Row]:
    for line, value in read_values(path, encoding):
        with written_by(_TOOL, path, line):
            records = [value] if "promptIdx" in value or line else value["results"]["results"]
            yield from (_row(record, line) for record in records)


def _row(record: dict[str, Any], line: int | None) -> _Row:
    provider, label = record["provider"], record["prompt"].get("label") or ""
    is_a_name = 0 < len(label) <= _LONGEST_LABEL and "{{" not in label  # a prompt with no label has its text as one
    return _Row(
        column=int(record["promptIdx"]),
        test=int(record["testIdx"]),
        provider=str(provider.get("label") or provider["id"]),
        prompt=label if is_a_name else f"prompt-{record['promptId'][:6]}",
        item=_item(record["testCase"]),
        result=checked(_result(record)),
        line=line,
    )


def _item(test: dict[str, Any]) -> dict[str, str]:
    """A test is known by its variables, since its number changes when another is added or repeated."""
    variables = {name: cell_text(value) for name, value in (test.get("vars") or {}).items() if not name.startswith("_")}
    variables.pop("sessionId", None)
    text = "\n".join(f"{name}: {value}" for name, value in variables.items()) or test.get("description")
    id = digest(variables or text)[:12]
    # The rest of an assertion can be a grader's settings, which may hold a key.
    expected = [f"{check['type']} {cell_text(check.get('value'))}".strip() for check in test.get("assert") or ()]
    item = {"id": id, "input": text or id, "target": "; ".join(expected)}
    return with_columns(with_columns(item, variables, "vars"), test.get("metadata") or {}, "metadata")


def _result(record: dict[str, Any]) -> Result:
    response = record.get("response") or {}
    is_lost = record.get("failureReason") == _ERROR or (record.get("error") and not record.get("gradingResult"))
    return Result(
        item="",
        output=cell_text(response.get("output")),
        scores={} if is_lost else _scores(record),
        outcome="harness_error" if is_lost else _STOPS.get(response.get("finishReason", ""), "completed"),
        error=cell_text(record.get("error")) if is_lost else "",
        usage=None if response.get("cached") else _usage(response.get("tokenUsage") or {}),
        usd=finite(record.get("cost")) or None,  # promptfoo writes 0 where it knows no price
        seconds=(finite(record.get("latencyMs")) or 0) / 1000,
        model=record["provider"]["id"],
        messages=[Message("user", cell_text(record["prompt"].get("raw")))],
    )


def _scores(record: dict[str, Any]) -> dict[str, float | None]:
    scores = {"pass": record["success"], "score": record["score"]}
    for name, value in (record.get("namedScores") or {}).items():
        scores[f"metric_{name}" if name in scores else name] = value
    if _grader_failed(record.get("gradingResult") or {}):  # promptfoo counts that as a failed test
        return dict.fromkeys(scores)
    return {name: finite(value) for name, value in scores.items()}


def _grader_failed(grading: dict[str, Any]) -> bool:
    parts = grading.get("componentResults") or ()
    return bool((grading.get("metadata") or {}).get("graderError")) or any(map(_grader_failed, parts))


def _usage(tokens: dict[str, Any]) -> Usage | None:
    """promptfoo's count of the prompt includes what the vendor's cache read and wrote."""
    if not tokens.get("prompt") and not tokens.get("completion"):
        return None
    details = tokens.get("completionDetails") or {}
    cached, written = details.get("cacheReadInputTokens") or 0, details.get("cacheCreationInputTokens") or 0
    return Usage(
        input=max(0, (tokens.get("prompt") or 0) - cached - written),
        cached=cached,
        cache_write=written,
        output=tokens.get("completion") or 0,
        reasoning=details.get("reasoning") or 0,
    )


def _arm_names(rows: list[_Row]) -> dict[int, str]:
    """Name each column by what sets it apart from the others. A file's only column gets the file's name."""
    columns = {row.column: (row.provider, row.prompt) for row in rows}
    varies = [len(set(parts)) > 1 for parts in zip(*columns.values(), strict=True)]
    names = {
        column: " ".join(part for part, is_telling in zip(parts, varies, strict=True) if is_telling)
        for column, parts in columns.items()
    }
    uses = Counter(names.values())
    return {column: name if uses[name] == 1 else f"{name or 'column'} {column + 1}" for column, name in names.items()}
