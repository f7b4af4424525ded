"""A trial that no study plans, for work whose caller keeps the result. It resumes and spends like any other."""

from fleetable.agent.settings import AgentSettings
from fleetable.agent.trial import TrialState
from fleetable.core.items import Item, Row
from fleetable.runtime.jobs import open_job
from fleetable.runtime.runtime import Runtime


def open_trial(runtime: Runtime, trial: str, settings: AgentSettings, *, anew: bool = False) -> TrialState:
    """Load a trial's recorded steps, for `run_fleet`. Steps that were lost run again, and with `anew` all do."""
    log = open_job(runtime, trial, anew=anew)
    return TrialState(runtime, log, settings, Item(trial, trial, Row(), 0))
