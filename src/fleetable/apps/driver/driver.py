"""A study in an agent's hands. It can read, add arms and run them, but not reach frozen inputs, caps or the holdout."""

import math
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from fleetable.agent.transcript import read_conversations
from fleetable.apps.driver.reach import reach
from fleetable.core.errors import InputError, shorten
from fleetable.core.folder import Folder
from fleetable.core.items import cell_text
from fleetable.core.messages import as_task, as_text
from fleetable.core.prompts import clip
from fleetable.core.threads import call
from fleetable.core.yamlfile import read_yaml, write_yaml
from fleetable.journal.budget import UNLIMITED, Budget, Cost
from fleetable.journal.ledger import charged
from fleetable.journal.records import TrialRecord
from fleetable.report.comparison import compare
from fleetable.study.analysis.records import Comparison
from fleetable.study.analysis.results import Scores, current_trials
from fleetable.study.io.show import show
from fleetable.study.run import runner
from fleetable.study.run.status import status
from fleetable.study.spec import lock
from fleetable.study.spec.arms import CONTROL, Arm, arm_files
from fleetable.study.spec.data.prompts import opening
from fleetable.study.spec.design import Design, find_study
from fleetable.study.spec.reading import reading

MAX_ARMS = 1000
MAX_LISTED = 100
EXCERPT = 600
PAGE = 12_000
_OF_AN_ARM = ("note", "summary", "changes", "trials", "pending", "scored", "mean", "low", "high", "bounds", "outcomes")
_OF_A_STUDY = ("question", "metric", "better", "control", "items", "arms_tried", "warnings")


class _Unread(Folder):
    """No file is opened until it is known that the arm may name it."""

    def digests(self, names: Iterable[str]) -> dict[str, str]:
        return {}

    def defines_class(self, file: str, name: str) -> bool:
        return False


class Driver:
    """Each method reads the files afresh, since other agents and people work on the study too."""

    def __init__(self, path: Path) -> None:
        self.root = find_study(path).parent.absolute()
        self._path = find_study(path).absolute()

    def design(self, *arms: str, holdout: bool = False) -> Design:
        return Design.load(self._path, arms or [CONTROL], holdout=holdout)

    def read_study(self) -> dict[str, Any]:
        """Read the study: its question, the control's settings, the keys that arms may vary, its arms and its budget."""
        design = self.design()
        found, control = status(design), design.arms[CONTROL].settings
        return {
            "question": design.settings.question,
            "vary": design.settings.vary,
            "metric": design.metric.label,
            "better": design.metric.better,
            "items": len(design.items),
            "control": control.of_a_trial() | {"system": control.system_text(design.folder)},
            "arms": {
                name: {"note": arm.notes.note} | {key: found["arms"][name][key] for key in ("planned", "done", "lost")}
                for name, arm in design.arms.items()
            },
            "spent": found["spent"],
            "reserved": found["reserved"],
            "limits": found["limits"],
            "changed_since_freeze": found["changes"],
        }

    def add_arm(self, name: str, changes: dict[str, Any], note: str = "", baseline: str = CONTROL) -> dict[str, Any]:
        """Add an arm. `changes` holds only keys that the study may vary, as in {"system": "…"}; `note` is your hypothesis.

        An arm can't be edited or removed: add another. Each one that runs counts against every verdict.
        """
        design, path = self.design(), self.root / "arms" / f"{name}.yaml"
        lock.verify(design)
        if not re.fullmatch(r"[A-Za-z0-9][\w.=+-]{0,79}", name, re.ASCII) or name.endswith((".yaml", ".yml")):
            raise InputError("An arm's name takes up to 80 letters, digits, dots and dashes, as in `step-by-step`.")
        data = {"note": note} | ({} if baseline == CONTROL else {"baseline": baseline}) | changes
        taken = InputError(f"There is already an arm `{name}`, and it can't be changed. Choose another name.")
        if name.casefold() in map(str.casefold, arm_files(self.root)):
            if not path.exists() or read_yaml(path).data != data:
                raise taken
            return {"arm": name, "file": str(path)}
        path.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as drafts:
            draft = Path(drafts) / path.name
            try:
                write_yaml(draft, data)
                _admit(design, name, draft)
                os.link(draft, path)  # unlike a rename, it fails if another agent took the name just now
            except FileExistsError:
                raise taken from None
            except (InputError, RecursionError) as error:
                raise InputError(getattr(error, "problem", "The changes are nested too deep.")) from None
        return {"arm": name, "file": str(path)}

    async def run(
        self,
        arm: str,
        budget: Budget = UNLIMITED,
        *,
        holdout: bool = False,
        watch: Callable[[runner.Progress], None] | None = None,
    ) -> None:
        """Lost trials run again. `budget` can lower the study's own caps, and never raises them."""
        design = await call(self.design, arm, holdout=holdout)
        design = design.with_budget(design.budget.scope(budget))
        await runner.run(design, design.select([arm]), runner.RunOptions(retry=True, watch=watch))

    async def race(
        self, arms: Sequence[str], budget: Budget, *, watch: Callable[[runner.Progress], None] | None = None
    ) -> None:
        """As `run`, for a race among these arms and the control."""
        design = await call(self.design, *arms)
        design = design.with_budget(design.budget.scope(budget))
        await runner.run(design, design.select(arms), runner.RunOptions(retry=True, race=True, watch=watch))

    def spent(self) -> Cost:
        with reading(self.design()) as connection:
            return charged(connection)

    def compare(self) -> dict[str, Any]:
        """Compare every arm with the control: means, paired differences with 95% intervals, verdicts and warnings."""
        return brief(compare(self.design()))

    def list_trials(self, arm: str = CONTROL, limit: int = 10, offset: int = 0) -> dict[str, Any]:
        """List an arm's trials, worst first, each with its input, target, output and scores."""
        design = self.design(arm)
        chosen = design.arm(arm)
        trials = _worst_first(design, chosen)
        page = trials[max(0, offset) :][: max(0, min(limit, MAX_LISTED))]
        listed = [_listed(design, chosen, *trial) for trial in page]
        return {"arm": chosen.name, "total": len(trials), "trials": listed}

    def read_transcript(self, arm: str, item: str | int, epoch: int = 0, page: int = 1) -> str:
        """Read the whole conversation of one trial, with its tool calls."""
        design = self.design(arm)
        shown = show(design, arm, str(item), epoch)
        trial = shown.record.id if shown.record else next(iter(shown.agents.values()))[0].step.trial
        with reading(design) as connection:
            agents = read_conversations(connection, trial)
        parts = [f"# {agent}\n\n{as_text(messages)}" for agent, messages in agents.items()]
        if shown.record:
            parts.append(f"Outcome: {shown.record.outcome} {shown.record.error}")
        parts += [f"Score {name}: {score.value} {score.reason}" for name, score in shown.scores.items()]
        text = "\n\n".join(part.rstrip() for part in parts)
        pages = max(1, math.ceil(len(text) / PAGE))
        if not 1 <= page <= pages:
            raise InputError(f"The transcript has pages 1 to {pages}.")
        if pages == 1:
            return text
        return f"{text[(page - 1) * PAGE : page * PAGE]}\n[page {page} of {pages}]"


def brief(comparison: Comparison) -> dict[str, Any]:
    """The part of `compare --json` that is worth an agent's context."""
    arms = {
        name: {key: arm[key] for key in (*_OF_AN_ARM, "tokens", "usd", "vs_control")}
        | {"scores": {label: entry["mean"] for label, entry in arm["scores"].items()}}
        for name, arm in comparison["arms"].items()
    }
    return {key: comparison[key] for key in _OF_A_STUDY} | {"arms": arms}


def _worst_first(design: Design, arm: Arm) -> list[tuple[int, TrialRecord, Scores]]:
    """An arm's trials, each with its item's index. Those that have no score come last."""
    sign = 1 if design.metric.better == "higher" else -1

    def rank(trial: tuple[int, TrialRecord, Scores]) -> tuple[bool, float, int, int]:
        index, record, scores = trial
        score = scores[design.metric.label]
        value = score.value if score else None
        return value is None, sign * (value or 0), index, record.epoch

    with reading(design) as connection:
        trials = [
            (index, record._replace(output=clip(record.output, EXCERPT)), scores)
            for index, record, scores in current_trials(design, arm, connection)
        ]
    return sorted(trials, key=rank)


def _listed(design: Design, arm: Arm, index: int, record: TrialRecord, scores: Scores) -> dict[str, Any]:
    item, metric = design.items[index], scores[design.metric.label]
    return {
        "item": item.id,
        "epoch": record.epoch,
        "input": clip(as_task(opening(arm.settings.dataset, item.row)), EXCERPT),
        "target": clip(cell_text(item.target), EXCERPT),
        "output": record.output,
        "outcome": record.outcome,
        "scores": {name: score.value if score else None for name, score in scores.items()},
        "reason": shorten(record.error or (metric.reason if metric else ""), EXCERPT),
    }


def _admit(design: Design, name: str, draft: Path) -> None:
    """Refuse a drafted arm that reaches further than the study's own arms do, or that is at fault."""

    def load(folder: Folder) -> Arm:
        return design.read_arm(name, draft, folder)

    if len(design.arms) >= MAX_ARMS:
        raise InputError(f"The study has {MAX_ARMS:,} arms, which is the limit.")
    known = set().union(reach(design.settings), *(reach(arm.settings) for arm in design.arms.values()))
    if new := reach(load(_Unread(design.folder.root)).settings) - known:
        raise InputError(f"This arm uses {min(new)}, which no arm does yet. Only a person can add such an arm.")
    arm = load(design.folder)
    if twin := next((other.name for other in design.arms.values() if other.id == arm.id), None):
        raise InputError(f"These are the settings of the arm `{twin}`. Change something.")
    design.check_baseline(arm)
    design.check([arm])
