"""A job alternates between rounds of work and looks at its pull requests, until all are merged or closed."""

from fleetable.apps.coworker.coworker import MERGE_TOOL, Coworker
from fleetable.apps.coworker.follow import follow
from fleetable.apps.coworker.jobs import Job
from fleetable.apps.coworker.round import run_round


async def work_on(coworker: Coworker, job: Job, *, wait: bool = True) -> None:
    """Keep a job going until it has ended. Without `wait`, return as soon as there is nothing to do just now."""
    while coworker.is_busy(job):
        coworker.clear_wakeup(job)
        if job.state == "working":
            coworker.withdraw(job, coworker.settings.author.name, MERGE_TOOL)
            await coworker.run_stoppably(job, lambda: run_round(coworker, job))
            continue
        for change in coworker.followed(job):
            await follow(coworker, job, change)
        if job.state != "working" and not wait:
            return
        if coworker.is_busy(job):
            await coworker.sleep(job)
