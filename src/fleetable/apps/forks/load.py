"""From a request to a fork that can run. All that needs neither a model nor the study's own code is checked here."""

from pathlib import Path

from fleetable.apps.forks.at_turn import ForkAtTurn
from fleetable.apps.forks.changes import changed_steps, check_arm
from fleetable.apps.forks.find import Search
from fleetable.apps.forks.fork import Fork
from fleetable.apps.forks.origin import Origin, refuse_if_known_to_be_lost
from fleetable.apps.forks.request import UNCHANGED, ForkRequest, Refused
from fleetable.apps.forks.success import pass_mark, passes
from fleetable.core.errors import InputError, suggest
from fleetable.core.setting_names import setting_name
from fleetable.scoring.scorer import Scorer
from fleetable.study.spec import lock
from fleetable.study.spec.design import Design


def load_fork(study: Path, request: ForkRequest) -> Fork:
    design = Design.load(study, list(filter(None, (request.arm, request.with_arm))))
    lock.verify(design)
    return plan_fork(design, request)


def plan_fork(design: Design, request: ForkRequest) -> Fork:
    origin = Origin.load(design, request.arm, request.item, request.epoch)
    scorer = _scorer(design, request.scorer)
    if request.turn is None:
        refuse_if_known_to_be_lost(origin.kept(origin.end))
        return Search(design, request, origin, scorer, _success(Fork(design, request, origin, scorer)))
    if origin.has_own_agent and request.change != UNCHANGED:
        problem = "an agent behind `team.gateway()` keeps its own history, so it can only go on unchanged."
        raise Refused(f"{problem} Run the change as an arm.")
    point = origin.point(request.agent, request.turn)
    kept = origin.kept(point)
    refuse_if_known_to_be_lost(kept)
    changed_steps(kept, point, request.change)
    if request.with_arm:
        other = design.arm(request.with_arm)
        check_arm(origin.arm, other)
        request = request.model_copy(update={"with_arm": other.name})  # It may have been named by its file.
    return ForkAtTurn(design, request, origin, scorer, point)


def _scorer(design: Design, name: str) -> Scorer:
    scorers = {scorer.label: scorer for scorer in design.settings.scorers}
    if name and name not in scorers:
        raise InputError(
            f"{setting_name('scorer')}: the study has no scorer `{name[:100]}`. {suggest(name[:100], scorers)}"
        )
    return scorers[name] if name else design.metric


def _success(fork: Fork) -> float:
    """The score that counts as a success, which the trial itself must have missed."""
    scorer, score, flag = fork.scorer, fork.recorded_score, setting_name("success")
    if score is None or score.value is None:
        raise InputError(
            f"This trial has no score from {scorer.label}, so it is not known to have failed. Score it first."
        )
    mark = pass_mark(scorer, score.value) if fork.request.success is None else fork.request.success
    if mark is None:
        raise InputError(f"{scorer.label} has no `range`. Say with {flag} which score counts as a success.")
    if passes(scorer, score.value, mark):
        problem = f"This trial did not fail: its {scorer.label} is {score.value:g}, and {mark:g} counts as a success."
        raise InputError(f"{problem} Choose another trial, or set {flag}.")
    return mark
