"""From raters' notes to failure modes, and from a mode to the draft of a judge."""

import json
from collections import defaultdict
from pathlib import Path
from typing import TypedDict

import msgspec

from fleetable.core.errors import InputError, Stopped, shorten, suggest
from fleetable.core.files import read_text, write_whole
from fleetable.core.items import Row, cell_text, fold
from fleetable.core.prompts import prompt
from fleetable.core.yamlfile import write_yaml
from fleetable.journal.budget import Budget
from fleetable.judge.calibration import split_of
from fleetable.judge.label_log import choose_subject, subject_of
from fleetable.models.settings import ModelSettings
from fleetable.runtime.ask import Question, ask, read_json
from fleetable.runtime.jobs import job_id, open_client
from fleetable.runtime.runtime import open_runtime
from fleetable.study.analysis.labels import label_records
from fleetable.study.spec.arms import file_name
from fleetable.study.spec.design import Design

MAX_NOTES = 1000
EXAMPLES = 5
UNGROUPED = "ungrouped"


# The names of these two classes are part of the schema, and so of recorded requests.
class _Mode(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    description: str
    notes: list[int]


class _Modes(msgspec.Struct, forbid_unknown_fields=True):
    modes: list[_Mode]


class Note(TypedDict):
    trial: str
    note: str
    split: str


class FailureMode(TypedDict):
    name: str
    description: str
    trials: int
    notes: list[Note]


class FailureModes(TypedDict):
    """The content of modes.json."""

    grouped_by: str
    modes: list[FailureMode]


async def group_notes(design: Design, model: ModelSettings, about: str | None = None) -> FailureModes:
    """Have a model group the notes on one subject, and write modes.json. Code does the counting, and drops no note."""
    records = label_records(design)
    subject = choose_subject([record for record in records if record.get("note")], about)
    notes = [
        Note(trial=record["trial"], note=record["note"], split=split_of(record.get("output") or record["trial"]))
        for record in _latest(records, subject)
        if record.get("note") and record["label"] != "pass"
    ]
    if not 0 < len(notes) <= MAX_NOTES:
        raise InputError(
            f"Grouping takes 1 to {MAX_NOTES} notes, and there are {len(notes)}. Write some with `fleetable judge label`."
        )
    ungrouped = dict(enumerate(notes, 1))
    listed = "\n".join(f"{n}. {shorten(' '.join(note['note'].split()), 500)}" for n, note in ungrouped.items())
    descriptions = {UNGROUPED: "Notes that the model put in no mode."}
    members: defaultdict[str, list[Note]] = defaultdict(list)
    for mode in await _ask(design, model, prompt("judge/modes", notes=listed)):
        name = file_name(mode.name)
        descriptions.setdefault(name, mode.description)
        members[name] += [ungrouped.pop(number) for number in mode.notes if number in ungrouped]
    members[UNGROUPED] += ungrouped.values()
    modes = [
        FailureMode(name=name, description=descriptions[name], trials=len({note["trial"] for note in own}), notes=own)
        for name, own in members.items()
        if own
    ]
    found = FailureModes(grouped_by=model.name, modes=sorted(modes, key=lambda mode: -mode["trials"]))
    write_whole(design.file.path.with_name("modes.json"), json.dumps(found, indent=2, ensure_ascii=False) + "\n")
    return found


def _latest(records: list[Row], subject: str) -> list[Row]:
    """Each rater's latest label of each trial, in the order of their first ones."""
    own = (record for record in records if subject_of(record) == subject)
    return list({(record["trial"], fold(cell_text(record["rater"]))): record for record in own}.values())


async def _ask(design: Design, model: ModelSettings, text: str) -> list[_Mode]:
    limits = design.settings.limits
    _, parts = msgspec.json.schema_components([_Modes])
    schema = parts["_Modes"] | {"$defs": {"_Mode": parts["_Mode"]}}
    async with open_runtime(design.folder, Budget.of(limits), [model]) as runtime:
        client = open_client(runtime, job_id(runtime, "modes", model, text), model, "analyst", limits.retries)
        answer = await ask(client, Question(text, lambda reply: read_json(reply, _Modes).modes, schema))
    if answer.value is None:
        raise Stopped(f"{model.name} didn't group the notes: {answer.problem}. Try a stronger model with --model.")
    return answer.value


def draft_judge(design: Design, name: str, model: ModelSettings) -> Path:
    """Write a judge for one mode. It quotes only notes of the dev split, so that the test split can still measure it."""
    path = design.file.path.with_name("modes.json")
    try:
        modes = {mode["name"]: mode for mode in json.loads(read_text(path, 10_000_000))["modes"]}
        if name not in modes:
            raise InputError(f"there is no mode `{name}`. {suggest(name, modes)}", path)
        examples = [f"- {note['note']}" for note in modes[name]["notes"] if note["split"] == "dev"][:EXAMPLES]
        rubric = prompt("judge/draft", description=modes[name]["description"], examples="\n".join(examples))
    except (ValueError, LookupError, TypeError):
        raise InputError("this is not what `fleetable judge modes` writes. Run that again.", path) from None
    if (target := path.parent / "judges" / f"{file_name(name)}.yaml").exists():
        raise InputError("this file exists, and may hold your edits. Move it away first.", target)
    settings = {key: value for key, value in model.plain().items() if key != "headers"}
    write_yaml(
        target,
        {
            "kind": "judge",
            "name": name,
            "rubric": rubric if examples else rubric.rpartition("\n\n")[0],
            "model": settings,
        },
    )
    return target
