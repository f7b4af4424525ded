"""A swarm's branch as it stood along the way."""

from collections.abc import AsyncGenerator

import msgspec

from fleetable.agent.trial import TrialState, workspaces_of
from fleetable.journal.records import read_steps
from fleetable.sandbox.checkout import REPOSITORY, Checkout
from fleetable.sandbox.git import Repository
from fleetable.sandbox.workspace import Workspace

LANDINGS = "landings"
"""The kind of the step in which a swarm lists its heads, each with the seconds that had passed."""


async def landings(state: TrialState, count: int) -> AsyncGenerator[tuple[float, Workspace], None]:
    """Check out the start, and up to `count` landings that are evenly spread and end with the last."""
    folder = state.folder
    with state.runtime.store.connect() as connection:
        listed = [step.result for step in read_steps(connection, state.log.trial) if step.kind == LANDINGS]
    heads = msgspec.json.decode(listed[0], type=list[tuple[float, str]]) if listed else []
    home = workspaces_of(folder.state, state.log.trial)
    for index in sorted({round(n * (len(heads) - 1) / count) for n in range(count + 1)}) if heads else ():
        seconds, head = heads[index]
        checkout = Checkout(
            state.settings.sandbox,
            folder,
            home / "landing",
            state.item.row,
            Repository(home / REPOSITORY),
            lambda head=head: head,
        )
        async with checkout.temporary():
            yield seconds, checkout
