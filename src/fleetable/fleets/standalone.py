"""A trial that no study plans, for work whose caller keeps the result. It resumes and spends like any other."""

from fleetable.agent.settings import AgentSettings
from fleetable.agent.trial import TrialState
from fleetable.core.items import Item, Row
from fleetable.journal.records import read_recorded, set_lost_aside
from fleetable.journal.steps import TrialLog
from fleetable.runtime.runtime import Runtime


def open_trial(runtime: Runtime, trial: str, settings: AgentSettings, *, anew: bool = False) -> TrialState:
    """Load a trial's recorded steps, for `run_fleet`. Steps that were lost run again, and with `anew` all do."""
    runtime.store.write(lambda connection: set_lost_aside(connection, [trial], whole=anew))
    with runtime.store.connect() as connection:
        log = TrialLog(trial, runtime.writer, read_recorded(connection, trial))
    return TrialState(runtime, log, settings, Item(trial, trial, Row(), 0))
