"""A fleet within the sample of an Inspect task."""

from functools import partial

from fleetable.agent.trial import TrialState
from fleetable.study.run.stop_on import Run
from fleetable.study.spec.settings import StudySettings


def fleet_of(settings: StudySettings, state: TrialState) -> Run:
    """What does a trial's work: the arm's fleet, or the study's Inspect task, which may call on that fleet."""
    if settings.task is None:
        return settings.fleet.run
    settings.task.load(state.runtime.folder)
    from fleetable.fleets.inspect_tasks.sample import run_sample  # It needs Inspect, which `load` has found.

    return partial(run_sample, settings.task, settings.fleet, state)
