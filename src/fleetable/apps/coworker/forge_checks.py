"""A commit's checks on a forge, and what a failed one has to say."""

import logging
import re
from contextlib import suppress
from typing import Any, NamedTuple

from fleetable.apps.coworker.forge_api import Forbidden, ForgeApi
from fleetable.core.errors import Stopped
from fleetable.core.prompts import clip

log = logging.getLogger(__name__)

MAX_SUMMARY = 4000
MAX_ANNOTATIONS = 20
MAX_LOG = 6000
_PASSED = ("success", "neutral", "skipped", "warning")
_NEEDS_A_PERSON = ("cancelled", "action_required", "stale")
"""These conclusions say nothing of the code. Someone must approve the run, or start it again."""
_LOG_NOISE = re.compile(r"^\d{4}-\d\d-\d\dT[\d:.]+Z ?|\x1b\[[\d;]*m|\r", re.MULTILINE)


class Check(NamedTuple):
    name: str
    passed: bool | None
    """This is None while the check has no verdict."""
    detail: str
    needs_a_person: bool = False
    annotations: str = ""
    log: str = ""
    """This and `annotations` are paths in the API, if the check has them."""


class ForgeChecks:
    def __init__(self, api: ForgeApi, *, has_check_runs: bool) -> None:
        self._api = api
        self._has_check_runs = has_check_runs
        self._may_read_check_runs = True

    async def of(self, commit: str) -> list[Check]:
        found = []
        for status in await self._api.list(f"commits/{commit}/status", "statuses"):
            state = status.get("state") or status["status"]
            passed = None if state == "pending" else state in _PASSED
            found.append(Check(status["context"], passed, status["description"] or ""))
        return found + await self._runs(commit) if self._has_check_runs else found

    async def explain(self, check: Check) -> str:
        """Gather what a failed check says. The agent has no network, so a link would be of no use to it."""
        parts = [clip(check.detail, MAX_SUMMARY)]
        if check.annotations:
            with suppress(Forbidden):
                found = await self._api.list(check.annotations)
                found.sort(key=lambda annotation: annotation["annotation_level"] != "failure")
                parts += map(_annotation, found[:MAX_ANNOTATIONS])
        if check.log:
            try:
                parts.append(f"The end of its log:\n{_up_to_the_error(await self._api.end_of_log(check.log))}")
            except Stopped as error:  # A log expires, and reading one takes a right of its own.
                log.warning("The log of the check %s can't be read: %s", check.name, error)
                parts.append("Its log can't be read.")
        return "\n".join(filter(None, parts)) or "It gives no reason."

    async def _runs(self, commit: str) -> list[Check]:
        if self._may_read_check_runs:
            try:
                runs = await self._api.list(f"commits/{commit}/check-runs", "check_runs")
                return list(map(_from_check_run, _without_superseded(runs)))
            except Forbidden:
                self._may_read_check_runs = False
                log.warning("This token can't read check runs, so only statuses and GitHub Actions count as checks.")
        return await self._workflow_jobs(commit)

    async def _workflow_jobs(self, commit: str) -> list[Check]:
        """A fine-grained token has no right to check runs, but it can have one to the jobs behind those of Actions."""
        found = []
        for run in _without_superseded(await self._api.list("actions/runs", "workflow_runs", head_sha=commit)):
            jobs = await self._api.list(f"actions/runs/{run['id']}/jobs", "jobs")
            found += [_outcome(job)._replace(log=f"actions/jobs/{job['id']}/logs") for job in jobs]
            if not jobs or run["status"] != "completed":  # Some of its jobs may not exist yet.
                found.append(_outcome(run))
        return found


def _outcome(run: dict[str, Any]) -> Check:
    """Check runs, workflow runs and jobs all have these fields."""
    name = run["name"] or "a workflow"
    if run["status"] in _NEEDS_A_PERSON or run["conclusion"] in _NEEDS_A_PERSON:
        return Check(name, None, "", needs_a_person=True)
    return Check(name, run["conclusion"] in _PASSED if run["status"] == "completed" else None, "")


def _from_check_run(run: dict[str, Any]) -> Check:
    output = run["output"]
    is_a_job = (run.get("app") or {}).get("slug") == "github-actions"  # A job has the id of its check run.
    return _outcome(run)._replace(
        detail="\n".join(filter(None, map(output.get, ("title", "summary", "text")))),
        annotations=f"check-runs/{run['id']}/annotations" if output.get("annotations_count") else "",
        log=f"actions/jobs/{run['id']}/logs" if is_a_job else "",
    )


def _without_superseded(runs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A workflow often cancels its run when a later one of the same commit starts."""
    latest = {run["name"]: run["id"] for run in sorted(runs, key=lambda run: run["id"])}
    return [run for run in runs if run["conclusion"] != "cancelled" or run["id"] == latest[run["name"]]]


def _annotation(found: dict[str, Any]) -> str:
    text = " ".join(filter(None, (found["title"], found["message"])))
    return f"{found['path']}:{found['start_line']}: {clip(text, 500)}"


def _up_to_the_error(text: str) -> str:
    """A job goes on to clean up after its last error, and those lines say nothing."""
    text = _LOG_NOISE.sub("", text)
    error = text.rfind("##[error]")
    if error >= 0:
        text = text[:error] + text[error:].partition("\n")[0]
    return text[-MAX_LOG:].strip()
