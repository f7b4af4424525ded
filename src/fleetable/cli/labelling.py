"""Commands for error analysis: read, note, group, and draft a judge."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from fleetable.cli import output
from fleetable.cli.options import BaseUrl, Encoding, Json, ModelName, ScorerName, StudyPath, model_from_flags
from fleetable.core.errors import InputError

if TYPE_CHECKING:
    from fleetable.models.settings import ModelSettings
    from fleetable.study.spec.design import Design

app = typer.Typer()

Size = Annotated[int, typer.Option("--size", "-n", min=1, help="Trials, spread evenly over the arms.")]


@app.command()
def sample(
    study: StudyPath,
    size: Size = 50,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The sheet to write.")] = Path("sample.csv"),
) -> None:
    """Write a spreadsheet of trials to label, with no sign of their arms."""
    from fleetable.core.files import write_whole
    from fleetable.study.analysis import labels
    from fleetable.study.spec.design import Design

    if out.exists():
        raise InputError("this file exists, and may hold labels. Name another with --out.", out)
    if not (trials := labels.sample(Design(study), size)):
        raise InputError("there are no trials to sample. Run the study first.", study)
    write_whole(out, labels.as_sheet(trials))
    output.say(f"Wrote {len(trials)} trials to {out}. Fill in label (pass or fail) and note, then run:")
    output.say(f"  fleetable judge label {study} --sheet {out} --rater NAME")


@app.command()
def label(
    study: StudyPath,
    rater: Annotated[str, typer.Option(metavar="NAME", help="Who gives the labels.")],
    by: Annotated[Literal["person", "model"], typer.Option(help="What the rater is.")] = "person",
    sheet: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A filled-in sample. Without it, label here.")
    ] = None,
    size: Size = 50,
    scorer: ScorerName = None,
    encoding: Encoding = None,
) -> None:
    """Label trials blind to their arm, in the terminal or from a spreadsheet."""
    from fleetable.study.analysis import labels
    from fleetable.study.spec.design import Design

    design = Design(study)
    scorer = scorer or design.metric.label
    if sheet:
        labels.add_labels(design, given := labels.from_sheet(design, sheet, encoding), rater, by, scorer)
        return output.say(f"Added {len(given)} labels to {labels.labels_path(design)}.")
    if not sys.stdin.isatty():
        raise InputError("There is no terminal to label in. Use `fleetable judge sample`, and then --sheet.")
    done = {
        record["trial"]
        for record in labels.label_records(design)
        if (record["rater"], record.get("scorer")) == (rater, scorer)
    }
    trials = [trial for trial in labels.sample(design, size) if trial["trial"] not in done]
    for number, trial in enumerate(trials, 1):
        output.say(f"\n━━ {number} of {len(trials)}", "bold")
        for part in filter(trial.get, ("input", "target", "transcript")):
            output.say(part, "bold cyan")
            output.say(trial[part])
        while (key := typer.prompt("[p]ass, [f]ail, [s]kip or [q]uit", err=True).strip().lower()[:1]) not in (
            "p",
            "f",
            "s",
            "q",
        ):
            continue
        if key == "q":
            break
        if key != "s":
            note = typer.prompt("What went wrong", default="", show_default=False, err=True) if key == "f" else ""
            labels.add_labels(design, [(trial, key == "p", note)], rater, by, scorer)
    return output.say(f"Your labels are in {labels.labels_path(design)}.")


@app.command()
def modes(study: StudyPath, model: ModelName = None, base_url: BaseUrl = None, as_json: Json = False) -> None:
    """Have a model group the raters' notes into failure modes, with counts."""
    from fleetable.apps.labelling.failure_modes import group_notes
    from fleetable.core.tasks import run_blocking
    from fleetable.study.spec.design import Design

    design = Design(study)
    found = run_blocking(group_notes(design, _model(design, model, base_url)))
    rows = [[mode["name"], str(mode["trials"]), mode["description"]] for mode in found["modes"]]
    output.say_json(found) if as_json else output.say_table(
        f"Grouped by {found['grouped_by']}", ["mode", "trials", "description"], rows
    )


@app.command()
def draft(
    study: StudyPath,
    mode: Annotated[str, typer.Argument(metavar="MODE")],
    model: ModelName = None,
    base_url: BaseUrl = None,
) -> None:
    """Draft a pass-or-fail judge for one failure mode."""
    from fleetable.apps.labelling.failure_modes import draft_judge
    from fleetable.study.spec.design import Design

    design = Design(study)
    path = draft_judge(design, mode, _model(design, model, base_url))
    output.say(
        f"Wrote {path}. Edit it, measure it with `fleetable judge calibrate --judge`, and copy it into `scorers`."
    )


def _model(design: "Design", name: str | None, base_url: str | None) -> "ModelSettings":
    if name:
        return model_from_flags(name, base_url, max_tokens=4096)
    if design.settings.model is None:
        raise InputError("The study has no model. Name one with --model.")
    return design.settings.model.model_copy(update={"max_tokens": 4096})
