"""Model calls outside any trial. The journal has them too, so a command that runs again doesn't pay again."""

from fleetable.core.hashing import digest
from fleetable.journal.records import read_recorded, set_lost_aside
from fleetable.journal.steps import Steps, TrialLog
from fleetable.models.settings import ModelSettings
from fleetable.runtime.client import ModelClient
from fleetable.runtime.runtime import Runtime
from fleetable.runtime.tally import Tally

RETRIES = 4


async def line_for(runtime: Runtime, model: ModelSettings, caller: str, subject: object) -> ModelClient:
    """The same `subject` must lead to the same calls. Those that were lost are made again."""
    id = f"{caller}-{digest(model.key, subject)}"
    await runtime.writer.call(lambda connection: set_lost_aside(connection, [id]))
    with runtime.store.connect() as connection:
        log = TrialLog(id, runtime.writer, read_recorded(connection, id))
    return ModelClient(runtime, Steps(log, caller), model, Tally(), RETRIES)
