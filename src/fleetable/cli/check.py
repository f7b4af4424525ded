"""`fleetable check` tries a study's hidden tests on known solutions."""

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.options import Json, StudyPath

app = typer.Typer()

MAX_LISTED = 20


@app.command()
def check(study: StudyPath, as_json: Json = False) -> None:
    """Run each item's own solution and an empty one against its hidden tests, with no model."""
    from dataclasses import asdict

    from fleetable.core.prompts import clip
    from fleetable.core.tasks import run_blocking
    from fleetable.study.run.solutions import check_solutions
    from fleetable.study.spec.design import Design

    found = run_blocking(check_solutions(Design.load(study)))
    faulty = [item for item in found.items if item.problems]
    if as_json:
        output.say_json(asdict(found))
        raise typer.Exit(1 if faulty else 0)
    for item in faulty[:MAX_LISTED]:
        attempt = item.solution if item.solution and item.problems[0].startswith("its solution") else item.empty
        output.say(f"{item.item}: {', and '.join(item.problems)}. {clip(attempt.reason, 400)}")
    if found.items[0].solution is None:
        output.say(f"The scorer {found.scorer} has no `solution`, so only doing nothing was tried.")
    output.say(f"{len(found.items) - len(faulty):,} of {len(found.items):,} items have sound tests.")
    if found.set_aside:
        output.say(f"These tasks are set aside: {', '.join(found.set_aside)}.")
    raise typer.Exit(1 if faulty else 0)
