"""The one way to open a journalled job: a trial, a verdict, a funnel's call or any other work with recorded steps."""

from fleetable.core.hashing import digest
from fleetable.journal.records import read_recorded, set_lost_aside
from fleetable.journal.steps import Steps, TrialLog
from fleetable.models.settings import ModelSettings
from fleetable.runtime.client import ModelClient
from fleetable.runtime.model_keys import recorded_keys
from fleetable.runtime.runtime import Runtime
from fleetable.runtime.tally import Tally

RETRIES = 4


def open_job(runtime: Runtime, id: str, *, retry: bool = True, anew: bool = False) -> TrialLog:
    """Load a job's recorded steps, so that work which runs again doesn't pay again.

    With `retry`, steps that were lost or cancelled run again. With `anew`, all steps do.
    """
    with runtime.store.connect() as connection:
        recorded = read_recorded(connection, id)
    if anew:
        kept = {}
    elif retry:
        kept = {key: step for key, step in recorded.items() if step.state not in ("lost", "cancelled")}
    else:
        kept = recorded
    if len(kept) < len(recorded):
        runtime.store.write(lambda connection: set_lost_aside(connection, [id], whole=anew))
    return TrialLog(id, runtime.writer, kept)


def new_job(runtime: Runtime, id: str) -> TrialLog:
    """Start a job that is known to have no steps yet. That saves a look in the journal."""
    return TrialLog(id, runtime.writer)


def job_id(runtime: Runtime, kind: str, model: ModelSettings, subject: object) -> str:
    """Name a job by what it asks, whatever the model's price or timeout. One `subject` must lead to the same calls."""
    usual, *earlier = [f"{kind}-{digest(key, subject)}" for key in recorded_keys(runtime, model)]
    with runtime.store.connect() as connection:
        return next((id for id in earlier if read_recorded(connection, id)), usual)


def open_client(runtime: Runtime, id: str, model: ModelSettings, caller: str, retries: int = RETRIES) -> ModelClient:
    """Open a job that has one caller and one model."""
    return ModelClient(runtime, Steps(open_job(runtime, id), caller), model, Tally(), retries)
