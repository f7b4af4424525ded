"""The journal's part in carrying trials over to another prompt version."""

import time
from collections.abc import Collection

from sqlalchemy import Connection, bindparam, select

from fleetable.journal.provenance import UNRECORDED, read_prompt_version
from fleetable.journal.rows import insert_new
from fleetable.journal.schema import provenance, scores, steps, trials


def trials_of_other_versions(connection: Connection, arm: str, prompts: int) -> dict[str, int]:
    """The prompt version of each of an arm's trials that has another than this one.

    An unfinished trial with no provenance names no arm. So all unfinished work without one may be listed too.
    """
    query = select(provenance.c.trial, provenance.c.prompts).where(provenance.c.arm == arm)
    found = dict(connection.execute(query.where(provenance.c.prompts != prompts)).all())
    has_unrecorded = read_prompt_version(connection) == UNRECORDED.prompts
    if has_unrecorded and prompts != UNRECORDED.prompts:
        of_other_arms = select(trials.c.id).where(trials.c.arm != arm)
        begun = select(steps.c.trial).union(select(trials.c.id)).subquery()
        unrecorded = select(begun.c[0]).except_(select(provenance.c.trial), of_other_arms)
        found |= dict.fromkeys(connection.scalars(unrecorded), UNRECORDED.prompts)
    return found


def keep_under(connection: Connection, trial_ids: Collection[str], arm: str, prompts: int) -> None:
    """Note that these trials read what they would read under this prompt version."""
    if not trial_ids:
        return
    insert_new(provenance)(connection, [(trial, arm, UNRECORDED.fleetable, prompts, "{}") for trial in trial_ids])
    update = provenance.update().where(provenance.c.trial == bindparam("kept")).values(prompts=prompts)
    connection.execute(update, [{"kept": trial} for trial in trial_ids])


def set_trial_aside(connection: Connection, trial: str) -> None:
    """Free a trial's id, so that it runs afresh. Its steps, outcome and scores stay, under another id and arm."""
    prefix = f"~{time.time_ns()}~"
    for table in (steps, scores):
        connection.execute(table.update().where(table.c.trial == trial).values(trial=prefix + trial))
    for key in (trials.c.id, provenance.c.trial):
        table = key.table
        connection.execute(table.update().where(key == trial).values({key: prefix + trial, "arm": "~" + table.c.arm}))
