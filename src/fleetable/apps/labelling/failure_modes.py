"""From raters' notes to failure modes, and from a mode to the draft of a judge."""

import json
from pathlib import Path
from typing import Any

import msgspec

from fleetable.core.errors import InputError, Stopped, shorten, suggest
from fleetable.core.files import read_text, write_whole
from fleetable.core.messages import Message
from fleetable.core.outcomes import Ended
from fleetable.core.prompts import prompt
from fleetable.core.replies import read_json
from fleetable.core.yamlfile import write_yaml
from fleetable.journal.budget import Budget
from fleetable.judge.calibration import split_of
from fleetable.models.settings import ModelSettings
from fleetable.runtime.jobs import job_id, open_client
from fleetable.runtime.runtime import open_runtime
from fleetable.study.analysis.labels import label_records
from fleetable.study.spec.arms import file_name
from fleetable.study.spec.design import Design

MAX_NOTES = 1000
EXAMPLES = 5


class _Mode(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    description: str
    notes: list[int]


class _Modes(msgspec.Struct, forbid_unknown_fields=True):
    modes: list[_Mode]


async def group_notes(design: Design, model: ModelSettings) -> dict[str, Any]:
    """The model only groups. The counts are of trials, made here, and no note is dropped."""
    records = [record for record in label_records(design) if record.get("note") and record["label"] != "pass"]
    if not 0 < len(records) <= MAX_NOTES:
        raise InputError(
            f"Grouping takes 1 to {MAX_NOTES} notes, and there are {len(records)}. Write some with `fleetable judge label`."
        )
    listed = "\n".join(
        f"{number}. {shorten(' '.join(record['note'].split()), 500)}" for number, record in enumerate(records, 1)
    )
    waiting, modes = dict(enumerate(records, 1)), {}
    for mode in await _ask(design, model, prompt("judge/modes", notes=listed)):
        own = [waiting.pop(number) for number in dict.fromkeys(mode.notes) if number in waiting]
        modes.setdefault(file_name(mode.name), (mode.description, []))[1].extend(own)
    modes["ungrouped"] = (
        "Notes that the model put in no mode.",
        [*modes.get("ungrouped", ("", []))[1], *waiting.values()],
    )
    entries: list[dict[str, Any]] = [
        {"name": name, "description": description, "trials": len({record["trial"] for record in own})}
        | {
            "notes": [
                {"trial": r["trial"], "note": r["note"], "split": split_of(r.get("output") or r["trial"])} for r in own
            ]
        }
        for name, (description, own) in modes.items()
        if own
    ]
    found = {"grouped_by": model.name, "modes": sorted(entries, key=lambda entry: -entry["trials"])}
    write_whole(design.file.path.with_name("modes.json"), json.dumps(found, indent=2, ensure_ascii=False) + "\n")
    return found


async def _ask(design: Design, model: ModelSettings, text: str) -> list[_Mode]:
    id, limits = job_id("modes", model, text), design.settings.limits
    (_,), parts = msgspec.json.schema_components([_Modes])
    async with open_runtime(design.folder, Budget.of(limits), [model]) as runtime:
        try:
            client = open_client(runtime, id, model, "analyst", limits.retries)
            reply = await client.call(
                [Message("user", text)], schema=parts["_Modes"] | {"$defs": {"_Mode": parts["_Mode"]}}
            )
            return msgspec.convert(read_json(reply.message.content), _Modes).modes
        except (Ended, msgspec.ValidationError) as error:
            raise Stopped(
                f"{model.name} didn't group the notes ({error}). Try a stronger model with --model."
            ) from None


def draft_judge(design: Design, name: str, model: ModelSettings) -> Path:
    """Only notes from the dev split go in, so that the test split can still measure the judge."""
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
