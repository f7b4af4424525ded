"""A solved trial as a skill, and the arm that tests it on other items."""

import json
import re
import shutil
import tempfile
from pathlib import Path

from msgspec import Struct

from fleetable.agent.tools.source import Named
from fleetable.agent.transcript import read_conversations
from fleetable.apps.grow.cheats import normal
from fleetable.apps.grow.optimiser import ask_once
from fleetable.apps.grow.split import unit
from fleetable.apps.grow.trials import like, sign_of
from fleetable.core.errors import InputError, shorten
from fleetable.core.files import read_text, write_whole
from fleetable.core.hashing import digest_path
from fleetable.core.items import Item
from fleetable.core.messages import as_task, as_text
from fleetable.core.outcomes import Ended
from fleetable.core.prompts import clip, prompt
from fleetable.core.records import Record
from fleetable.core.yamlfile import read_yaml, write_yaml
from fleetable.journal.records import TrialRecord
from fleetable.knowledge import resolver
from fleetable.knowledge.lint import MAX_NAME, is_name, lint
from fleetable.knowledge.skills import MANIFEST, load_library, read_library
from fleetable.models.settings import ModelSettings
from fleetable.report.comparison import compare
from fleetable.runtime.ask import Answer, Question, object_schema, read_proposal
from fleetable.runtime.prices import check_prices
from fleetable.sandbox.workspace import Workspace
from fleetable.study.analysis.records import Comparison
from fleetable.study.analysis.results import current_trials
from fleetable.study.io.show import find_item
from fleetable.study.run.runner import RunOptions, run
from fleetable.study.run.trial_runner import open_runner
from fleetable.study.spec.arms import Arm
from fleetable.study.spec.data.prompts import opening
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading

ATTEMPTS = 3
TRANSCRIPT = 60_000
TEST = "tests/test.sh"
_TAKEN = "this exists, and nothing was written. Remove it, or give --name."
_WITH_A_SHELL = {
    "running": ", and say how to run each script, as scripts/FILE",
    "scripts": "the steps that are always the same, as programs in `sh` or `python3`, each with `file` and `content`.",
    "test": "a shell script that runs in the skill's folder, tries the scripts on new input, and exits 0 only if they are right.",
}
_WITHOUT_A_SHELL = {
    "running": "",
    "scripts": "an empty list, since the agent can run no programs.",
    "test": "empty text.",
}


class MadeSkill(Record):
    """What `skills make --json` prints."""

    item: str
    trial: str
    skill: str | None
    """The skill's folder. It is None if no draft passed."""
    faults: list[str]
    """Why the last draft did not pass."""
    arm: str = ""


class Script(Struct, forbid_unknown_fields=True):
    file: str
    content: str


class Draft(Struct):
    name: str
    description: str
    instructions: str
    scripts: list[Script] = []
    test: str = ""
    examples: list[str] = []


_TEXT = {"type": "string"}
_SCHEMA = object_schema(
    {
        "name": _TEXT,
        "description": _TEXT,
        "instructions": _TEXT,
        "scripts": {"type": "array", "items": object_schema({"file": _TEXT, "content": _TEXT})},
        "test": _TEXT,
        "examples": {"type": "array", "items": _TEXT},
    }
)


async def make_skill(
    design: Design, arm: Arm, item_id: str | None, model: ModelSettings, name: str | None
) -> MadeSkill:
    """Have a model draft a skill. Nothing is written unless a draft passes lint and its own test."""
    if "skills" not in design.settings.vary:
        raise InputError("to test a skill, the study needs `skills` in `vary`.", design.file.path)
    if name and not is_name(name):
        raise InputError(f"A skill's name takes up to {MAX_NAME} lower-case letters, digits and single dashes.")
    check_prices(design.settings.limits, [model])
    item, record = _solved_trial(design, arm, item_id)
    with reading(design) as connection:
        transcript = "\n\n".join(map(as_text, read_conversations(connection, record.id).values()))
    has_shell = any(isinstance(source, Named) and source.name == "bash" for source in arm.settings.tools)
    wording = _WITH_A_SHELL if has_shell else _WITHOUT_A_SHELL
    made = MadeSkill(item=item.id, trial=record.id, skill=None, faults=[])
    feedback = ""
    async with open_runner(design) as runner:
        for attempt in range(ATTEMPTS):
            text = prompt("grow/skill", transcript=clip(transcript, TRANSCRIPT), faults=feedback, **wording)
            question = Question(text, lambda reply: read_proposal(reply, Draft), _SCHEMA)
            answer = await ask_once(runner.runtime, model, question, attempt)
            with tempfile.TemporaryDirectory(prefix="skill-", dir=design.folder.state) as scratch:
                draft, made.faults = await _check_draft(design, arm, item, answer, name, Path(scratch))
                if draft and not made.faults:
                    made.skill, made.arm = _adopt(design, arm, item, draft, Path(scratch) / "skills" / draft.name)
                    break
            faults = "\n".join(made.faults)
            feedback = f"\nYour last reply was:\n{clip(answer.text, 8000)}\nMend these faults:\n{faults}"
    return made


async def compare_on_others(path: Path, arm: str, item_id: str, options: RunOptions) -> Comparison:
    """Test the skill's arm on the holdout if there is one, and otherwise without the skill's own item and its cluster."""
    design = Design.load(path, [arm])
    own = next(item for item in design.items if item.id == item_id)
    held = [item for item in design.all_items if item.held_out]
    if not (items := held or [item for item in design.items if unit(item) != unit(own)]):
        raise InputError("a skill is tested on other items, and the study has none.", design.file.path)
    view = design.narrowed(items, design.select([arm]), holdout=bool(held))
    await run(view, view.select([]), options)
    return compare(view)


def _solved_trial(design: Design, arm: Arm, item_id: str | None) -> tuple[Item, TrialRecord]:
    """Of the trials with the best score, the one that took the most calls, and so has the most to teach."""
    wanted = find_item(design, item_id) if item_id else None
    sign, scale = sign_of(design), design.metric.scale
    ranked = []
    with reading(design) as connection:
        for index, record, scores in current_trials(design, arm, connection):
            item, score = design.items[index], scores[design.metric.label]
            if (wanted and item is not wanted) or not score or score.value is None:
                continue
            merit = sign * score.value
            if not scale or merit >= max(sign * end for end in scale):
                ranked.append(((merit, record.calls, -index), item, record))
    if not ranked:
        what = f"the item {item_id}" if item_id else "any item"
        raise InputError(f"The arm {arm.name} has not solved {what}. Run it, or name another arm or item.")
    _, item, record = max(ranked, key=lambda entry: entry[0])
    return item, record


async def _check_draft(
    design: Design, arm: Arm, item: Item, answer: Answer[Draft], name: str | None, scratch: Path
) -> tuple[Draft | None, list[str]]:
    if (draft := answer.value) is None:
        return None, [f"The reply is not the whole JSON object that was asked for: {answer.problem}."]
    draft.name = name or "-".join(re.findall(r"[a-z0-9]+", draft.name.lower()))[:MAX_NAME].strip("-") or "skill"
    if odd := [script.file for script in draft.scripts if not re.fullmatch(r"(scripts/)?\w[\w.-]{0,80}", script.file)]:
        return None, [f"A script's `file` is a plain name, such as count.py, not {shorten(odd[0], 80)!r}."]
    home = scratch / "skills" / draft.name
    _write_skill(draft, home)
    faults = [fault.text for fault in lint(read_library(home))]
    task = normal(as_task(opening(arm.settings.dataset, item.row)))
    written = " ".join([draft.description, draft.instructions, *(script.content for script in draft.scripts)])
    if len(task) > 20 and task in normal(written):
        faults.append("It holds this task's own text. Make it general.")
    if faults or not draft.scripts:
        return draft, faults
    if not draft.test.strip():
        return draft, ["Its scripts have no test."]
    return draft, await _run_test(design, arm, item, home, scratch)


def _write_skill(draft: Draft, home: Path) -> None:
    front = "".join(
        f"{key}: {json.dumps(getattr(draft, key), ensure_ascii=False)}\n" for key in ("name", "description")
    )
    write_whole(home / MANIFEST, f"---\n{front}---\n\n{draft.instructions.strip()}\n")
    files = {f"scripts/{script.file.removeprefix('scripts/')}": script.content for script in draft.scripts}
    if files:
        files[TEST] = draft.test
    for name, content in files.items():
        write_whole(home / name, content.rstrip() + "\n")
        (home / name).chmod(0o755)


async def _run_test(design: Design, arm: Arm, item: Item, home: Path, scratch: Path) -> list[str]:
    """A test that also passes with the scripts emptied tests nothing."""
    settings = arm.settings.sandbox.model_copy(update={"snapshots": False})
    workspace = Workspace(settings, design.folder, scratch / "sandbox", item.row, str(home))
    try:
        if (finished := await workspace.shell(f"bash {TEST}")).status:
            return [f"Its test failed: {clip(finished.text.strip(), 2000)} {finished.killed}".strip()]
        emptied = await workspace.shell(f'for file in scripts/*; do : > "$file"; done; bash {TEST}')
        return [] if emptied.status else ["Its test passes with empty scripts too. Make it check their output."]
    except Ended as end:
        raise InputError(f"The skill's test can't run: {end.detail}") from None
    finally:
        await workspace.discard()


def _adopt(design: Design, arm: Arm, item: Item, draft: Draft, home: Path) -> tuple[str, str]:
    """Write the skill and an arm that has it, and give the skill's folder and the arm's name.

    The arm gets a library of its own, since adding to the baseline's would change the baseline.
    """
    name, root = f"skill-{draft.name}", design.file.path.parent
    folder, file = root / f"skills-with-{draft.name}", root / "arms" / f"{name}.yaml"
    note = f"With the skill {draft.name}, which was made from the item {item.id}."
    settings = {"note": note, "baseline": arm.name} | like(design, arm.name) | {"skills": folder.name}
    made = _with_known(design, arm, draft, home)
    # The same command goes on after a stop, and then finds its own files.
    if folder.exists() and digest_path(folder) != digest_path(made):
        raise InputError(_TAKEN, folder)
    if file.exists() and read_yaml(file).data != settings:
        raise InputError(_TAKEN, file)
    if not folder.exists():
        shutil.move(made, folder)
    write_yaml(file, settings)
    return str(folder / draft.name), name


def _with_known(design: Design, arm: Arm, draft: Draft, home: Path) -> Path:
    """Put the arm's own skills beside the new one, as they are, so that nothing else differs between the arms."""
    made, table = home.parent, resolver.HEADER + resolver.row(draft.description, [draft.name], draft.examples)
    if not arm.settings.skills:
        write_whole(made / resolver.RESOLVER, table)
        return made
    known = load_library(design.folder.path(arm.settings.skills))
    if known.find(draft.name) or (known.root / draft.name).exists():
        raise InputError(f"the name `{draft.name}` is taken here, and nothing was written. Give --name.", known.root)
    is_one = any(skill.folder == known.root for skill in known.skills.values())
    shutil.copytree(known.root, made / known.root.name if is_one else made, dirs_exist_ok=True)
    if known.resolver and known.routes:
        write_whole(made / known.resolver.name, f"{read_text(known.resolver, resolver.MAX_BYTES).rstrip()}\n\n{table}")
    return made
