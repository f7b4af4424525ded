"""Finding a judge that a command names."""

from pathlib import Path
from typing import Any, NamedTuple

from fleetable.core.errors import InputError, suggest
from fleetable.core.folder import Folder
from fleetable.core.yamlfile import read_yaml
from fleetable.journal.budget import Budget
from fleetable.judge.judge import Judge
from fleetable.scoring.judge import Judged
from fleetable.study.spec.arms import validate
from fleetable.study.spec.caps import budget_of_folder
from fleetable.study.spec.design import Design


class FoundJudge(NamedTuple):
    judge: Judged
    folder: Folder
    budget: Budget
    """The caps on the folder's journal. Only a study has any."""
    prompts: int | None = None
    """The study's prompt version, if the judge is a study's."""


def find_judge(path: Path, name: str | None) -> FoundJudge:
    """Read a judge from a study, or from a file that holds one entry of `scorers`."""
    if path.is_file() and "scorers" not in (file := read_yaml(path)).data:
        root = path.parent.absolute()
        return FoundJudge(validate(Judged, {"kind": "judge"} | file.data, file), Folder(root), budget_of_folder(root))
    design = Design.load(path)
    judges = {scorer.label: scorer for scorer in design.settings.scorers if isinstance(scorer, Judged)}
    for arm in design.arms.values():  # Each arm's classifier goes by `auto` or `auto:ARM`.
        if auto := arm.settings.auto:
            judge = Judged(kind="judge", name="auto", **_judge_settings(auto))
            judges.setdefault("auto", judge)
            judges[f"auto:{arm.name}"] = judge
    if name is None and len(judges) == 1:
        name = next(iter(judges))
    if name not in judges:
        raise InputError(
            f"name one of its judges with --scorer. {suggest(name or '', judges) or 'It has none.'}", design.file.path
        )
    return FoundJudge(judges[name], design.folder, Budget.of(design.settings.limits), design.prompts)


def _judge_settings(judge: Judge) -> dict[str, Any]:
    """Give the settings that any judge has, under the keys that a file uses."""
    values = {field.alias or name: getattr(judge, name) for name, field in Judge.model_fields.items()}
    return {key: value for key, value in values.items() if value}
