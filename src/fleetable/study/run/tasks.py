"""An arm's fleet within the study's `task`."""

from functools import partial

from fleetable.agent.trial import TrialState
from fleetable.fleets.harbor.settings import HarborTasks
from fleetable.fleets.harbor.trial import run_task, with_fleet
from fleetable.fleets.inspect_tasks.settings import InspectTask
from fleetable.study.run.stop_on import Run
from fleetable.study.spec.settings import StudySettings


def fleet_of(settings: StudySettings, state: TrialState) -> Run:
    """What does a trial's work: the arm's fleet, or the study's task, which calls on that fleet."""
    task = settings.task
    if isinstance(task, HarborTasks):
        return partial(run_task, task, with_fleet(settings.fleet), state)
    if isinstance(task, InspectTask):
        task.load(state.runtime.folder)
        from fleetable.fleets.inspect_tasks.sample import run_sample  # It needs Inspect, which `load` has found.

        return partial(run_sample, task, settings.fleet, state)
    return settings.fleet.run
