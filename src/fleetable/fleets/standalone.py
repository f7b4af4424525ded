"""A trial that no study plans, for work whose caller keeps the result. It resumes and spends like any other."""

from fleetable.agent.settings import AgentSettings
from fleetable.agent.trial import TrialState
from fleetable.core.items import Item, Row
from fleetable.core.messages import Message
from fleetable.fleets.team import Team
from fleetable.journal.records import read_recorded, set_lost_aside
from fleetable.journal.steps import TrialLog
from fleetable.runtime.runtime import Runtime


def open_team(runtime: Runtime, trial: str, settings: AgentSettings, task: str = "", *, anew: bool = False) -> Team:
    """Steps that were lost run again, and with `anew` all do."""
    runtime.store.write(lambda connection: set_lost_aside(connection, [trial], whole=anew))
    with runtime.store.connect() as connection:
        log = TrialLog(trial, runtime.writer, read_recorded(connection, trial))
    return Team(TrialState(runtime, log, settings, Item(trial, trial, Row(), 0)), [Message("user", task)], [], 0)
