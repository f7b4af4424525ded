"""`fleetable replay` runs trials again from the journal."""

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.options import ArmNames, Json, StudyPath
from fleetable.core.errors import InputError

app = typer.Typer()

MAX_LISTED = 20


@app.command()
def replay(study: StudyPath, arms: ArmNames = None, as_json: Json = False) -> None:
    """Run trials again from the journal, with no model, and name the first step that differs.

    This runs the study's own code, also if it came from a bundle.
    """
    from fleetable.apps.forks.replay import replay_forks
    from fleetable.core.folder import Folder
    from fleetable.core.tasks import run_blocking
    from fleetable.study.run import replay
    from fleetable.study.spec.design import Design, find_study

    Folder(find_study(study).parent).trust()  # to ask for a replay is to ask that a bundle's code run
    design = Design.load(study, arms or [])
    found = run_blocking(replay.replay(design, design.select(arms or [])))
    if not found["replayed"]:
        raise InputError("there are no trials to replay. Run the study first.", study)
    forks = run_blocking(replay_forks(design, design.select(arms or [])))
    differences = [*found.differences, *forks.differences]
    if as_json:
        output.say_json(found | {"forks": forks} if forks.replayed else found)
    else:
        for entry in differences[:MAX_LISTED]:
            place = f"{entry['arm']}, item {entry['item']}, epoch {entry['epoch']}"
            output.say(f"{place}{', in a fork' if 'continuation' in entry else ''}: {entry['problem']}.")
        output.say(f"{found.same:,} of {found.replayed:,} trials replayed exactly.")
        if forks.replayed:
            output.say(f"{forks.same:,} of {forks.replayed:,} continuations of forks replayed exactly.")
    raise typer.Exit(1 if differences else 0)
