"""A trial's output is its patch. SWE-bench's own harness says whether that resolves the issue."""

import json
from pathlib import Path

import fleetable


async def solve(team: fleetable.Team) -> str:
    async def git(command: str) -> str:
        finished = await team.workspace().shell(command)
        return "" if finished.status else finished.text

    start = (await team.record(git, "git rev-parse HEAD", name="git")).strip()
    if not start:
        raise fleetable.Ended("sandbox_error", "the image's working folder is no git repository")
    diff = f"git add -A >/dev/null 2>&1 && git diff --cached --binary {start} 2>/dev/null"
    try:
        await team.converse(team.agent())
    except fleetable.Ended:  # At a limit, the work so far is the patch.
        team.draft(await team.record(git, diff, name="git"))
        raise
    return await team.record(git, diff, name="git")


def resolved(trial: fleetable.Trial) -> fleetable.Score:
    if not trial.output:
        return fleetable.Score(False, "there is no patch")
    instance = trial.item["instance_id"]
    for report in Path(__file__).parent.glob(f"logs/*/*/*/{instance}/report.json"):
        if report.with_name("patch.diff").read_bytes() == trial.output.encode():
            return fleetable.Score(json.loads(report.read_text())[instance]["resolved"])
    return fleetable.Score(None, "SWE-bench's harness has no report on this patch. See predictions.py.")
