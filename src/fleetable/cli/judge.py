"""`fleetable judge` leads from reading transcripts to a calibrated judge."""

import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.budgets import budget_from_flags, naming_given_flags
from fleetable.cli.shared.options import (
    BaseUrl,
    Encoding,
    Json,
    JudgePath,
    ModelName,
    PriceFlag,
    Rubric,
    ScorerName,
    StudyPath,
    judge_from_flags,
    model_from_flags,
)
from fleetable.core.errors import InputError

if TYPE_CHECKING:
    from fleetable.judge.calibration import Calibration
    from fleetable.models.settings import ModelSettings
    from fleetable.study.spec.design import Design

app = typer.Typer(name="judge", no_args_is_help=True, help="Label transcripts, then draft and calibrate a judge.")

T = TypeVar("T")
MAX_LISTED = 15

Size = Annotated[
    int,
    typer.Option(
        "--size",
        "-n",
        min=1,
        help="Draw this many trials, spread evenly over the arms. Without this, a sample that exists keeps its size.",
    ),
]

About = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Read only the labels that are about this scorer or failure mode."),
]

Table = Annotated[Path, typer.Argument(metavar="FILE", help="Read the labels in this table.")]

Id = Annotated[str | None, typer.Option("--id", metavar="COLUMN", help="Identify items by this column.")]

Aliases = Annotated[
    list[str] | None, typer.Option("--alias", metavar="A=B", help="Read one label as another, as in Tie=0.")
]


@app.command()
def sample(
    context: typer.Context,
    study: StudyPath,
    size: Size = 50,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Write the sheet to this file.")] = Path("sample.csv"),
    scorer: ScorerName = None,
) -> None:
    """Write a spreadsheet of trials to label, with no sign of their arms."""
    from fleetable.core.files import write_whole
    from fleetable.study.analysis import labels
    from fleetable.study.spec.design import Design

    if out.exists():
        raise InputError("this file exists, and may hold labels. Name another with --out.", out)
    trials = labels.sample(Design.load(study), _if_given(context, "size", size), scorer)
    if not trials:
        raise InputError("there are no trials to sample. Run the study first.", study)
    write_whole(out, labels.as_sheet(trials))
    output.say(f"Wrote {len(trials)} trials to {out}. Fill in label (pass or fail) and note, then run:")
    about = f" --scorer {shlex.quote(scorer)}" if scorer else ""
    output.say(f"  fleetable judge label {study} --sheet {out} --rater NAME{about}")


@app.command()
def label(
    context: typer.Context,
    study: StudyPath,
    rater: Annotated[str, typer.Option(metavar="NAME", help="Record the labels under this rater's name.")],
    by: Annotated[
        Literal["person", "model"],
        typer.Option(help="Say whether the rater is a person or a model. Without this, a known rater stays as before."),
    ] = "person",
    sheet: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Read the labels from this filled-in sample. Without it, you label in the terminal."
        ),
    ] = None,
    size: Size = 50,
    scorer: ScorerName = None,
    encoding: Encoding = None,
) -> None:
    """Label trials blind to their arm, in the terminal or from a spreadsheet."""
    from fleetable.study.analysis import labels
    from fleetable.study.spec.design import Design

    design = Design.load(study)
    scorer = scorer or design.metric.label
    rater, by = labels.rater_of(design, rater, _if_given(context, "by", by))
    if sheet:
        given = labels.from_sheet(design, sheet, encoding)
        labels.add_labels(design, given, rater, by, scorer)
        output.say(f"Added {len(given)} labels to {labels.labels_path(design)}.")
        return
    if not sys.stdin.isatty():
        raise InputError("There is no terminal to label in. Use `fleetable judge sample`, and then --sheet.")
    done = {
        labels.PREFIX + trial for trial, own in labels.labels_by_trial(design, scorer).items() if rater in own.votes
    }
    drawn = labels.sample(design, _if_given(context, "size", size), scorer)
    trials = [trial for trial in drawn if trial["trial"] not in done]
    for number, trial in enumerate(trials, 1):
        output.say(f"\n━━ {number} of {len(trials)}", "bold")
        for part in filter(trial.get, ("input", "target", "transcript")):
            output.say(part, "bold cyan")
            output.say(trial[part])
        key = _ask_for_key()
        if key == "q":
            break
        if key != "s":
            note = typer.prompt("What went wrong", default="", show_default=False, err=True) if key == "f" else ""
            labels.add_labels(design, [(trial, key == "p", note)], rater, by, scorer)
    output.say(f"Your labels are in {labels.labels_path(design)}.")


@app.command()
def modes(
    study: StudyPath,
    model: ModelName = None,
    base_url: BaseUrl = None,
    price: PriceFlag = None,
    about: About = None,
    as_json: Json = False,
) -> None:
    """Have a model group the raters' notes into failure modes, with counts."""
    from fleetable.apps.labelling.failure_modes import group_notes
    from fleetable.core.tasks import run_blocking
    from fleetable.study.spec.design import Design

    design = Design.load(study)
    with naming_given_flags(model, None, None):
        found = run_blocking(group_notes(design, _model(design, model, base_url, price), about))
    rows = [[mode["name"], str(mode["trials"]), mode["description"]] for mode in found["modes"]]
    if as_json:
        output.say_json(found)
    else:
        output.say_table(f"Grouped by {found['grouped_by']}", ["mode", "trials", "description"], rows)


@app.command()
def draft(
    study: StudyPath,
    mode: Annotated[str, typer.Argument(metavar="MODE", help="Draft the judge for this failure mode.")],
    model: ModelName = None,
    base_url: BaseUrl = None,
) -> None:
    """Draft a pass-or-fail judge for one failure mode."""
    from fleetable.apps.labelling.failure_modes import draft_judge
    from fleetable.study.spec.design import Design

    design = Design.load(study)
    path = draft_judge(design, mode, _model(design, model, base_url))
    output.say(
        f"Wrote {path}. Edit it, measure it with `fleetable judge calibrate --judge`, and copy it into `scorers`."
    )


@app.command()
def agree(
    file: Table,
    raters: Annotated[
        str,
        typer.Option(
            metavar="A,B,C", help="Read the raters' labels from these columns. A study's labels.jsonl needs none."
        ),
    ] = "",
    level: Annotated[
        Literal["nominal", "ordinal", "interval", "ratio"],
        typer.Option(help="Compute alpha at this level of measurement."),
    ] = "nominal",
    about: About = None,
    id: Id = None,
    alias: Aliases = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Measure agreement among raters, and list the items in dispute."""
    from fleetable.judge.agree import agree
    from fleetable.judge.sheets import read_sheet

    rows = read_sheet(file, _names(f"{raters},{id or ''}"), encoding=encoding, about=about)
    names = _names(raters) or sorted({name for row in rows for name in row.get("raters") or ()})
    found = agree(rows, names, id=id, level=level, aliases=_aliases(alias))
    if as_json:
        output.say_json(found)
        return
    lines = [
        (f"Cohen's kappa, {pair}", value, found["intervals"]["cohen"][pair]) for pair, value in found["cohen"].items()
    ]
    lines += [
        (label, found[key], found["intervals"][key])
        for key, label in (("fleiss", "Fleiss' kappa"), ("alpha", "Krippendorff's alpha"))
    ]
    _say_figures(lines)
    disputed = [[entry["item"], *(label or "" for label in entry["labels"].values())] for entry in found["disputed"]]
    if disputed:
        output.say_table(
            f"{len(disputed):,} of {found['items']:,} items are in dispute (--json lists all)",
            ["item", *names],
            disputed[:MAX_LISTED],
        )
    if found["settled"]:
        output.say(f"Disputes that have been settled: {len(found['settled']):,}. They still count against agreement.")
    output.say(f"Labels: {', '.join(found['classes'])}.")
    output.say(found["summary"], "bold")


@app.command()
def calibrate(
    file: Table,
    label: Annotated[
        str,
        typer.Option(metavar="COLUMN", help="Read the true labels from this column, or take the majority of several."),
    ],
    verdict: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Read recorded verdicts from this column, and run no judge.")
    ] = None,
    judge: JudgePath = None,
    scorer: ScorerName = None,
    about: About = None,
    rubric: Rubric = None,
    model: ModelName = None,
    base_url: BaseUrl = None,
    price: PriceFlag = None,
    usd: Annotated[
        float | None,
        typer.Option(metavar="NUMBER", min=0, help="Stop at this cost, in place of a study's `limits.usd`."),
    ] = None,
    tokens: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Stop at this many tokens, in place of `limits.tokens`.")
    ] = None,
    input: Annotated[str, typer.Option("--input", metavar="COLUMN", help="Read the task from this column.")] = "input",
    response: Annotated[
        str, typer.Option("--output", metavar="COLUMN", help="Judge the response in this column.")
    ] = "output",
    other: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Read the second response of a pair from this column.")
    ] = None,
    positive: Annotated[str | None, typer.Option(metavar="LABEL", help="Count this label as a pass.")] = None,
    split: Annotated[
        Literal["all", "dev", "test"],
        typer.Option(help="Use this split of the rows. Tune a judge on dev, and measure it on test."),
    ] = "all",
    join: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Join this second table, matching rows by --id.")
    ] = None,
    id: Id = None,
    alias: Aliases = None,
    encoding: Encoding = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write the calibration here. With a judge to pin it to, the default is calibration.json.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure a judge against labels, and write a calibration that is pinned to it."""
    from fleetable.core.files import write_whole
    from fleetable.core.folder import Folder
    from fleetable.core.tasks import run_blocking
    from fleetable.judge.against_labels import Columns, against_labels
    from fleetable.judge.sheets import read_sheet

    columns = Columns(_names(label), verdict, id, input, response, other, positive=positive, aliases=_aliases(alias))
    named = judge_from_flags(judge, scorer, rubric, model, base_url, price, pairwise=bool(other))
    chosen, folder, study_budget, prompts = named or (None, Folder(Path.cwd()), None, None)
    budget = budget_from_flags(usd, tokens, study_budget)
    name = chosen.label if chosen else None
    rows = read_sheet(
        file, columns.needed(), join=join, id=id, encoding=encoding, about=about or scorer, likely_about=name
    )
    if "@settled" in rows[0] and rows[0].get("scorer"):
        output.note(f"These labels are about `{rows[0]['scorer']}`.")
    with naming_given_flags(model, usd, tokens):
        found = run_blocking(against_labels(rows, columns, split, chosen, folder, budget, prompts))
    if as_json:
        output.say_json(found)
    else:
        _say_calibration(found)
    if target := out or (chosen and folder.root / "calibration.json"):
        stored = {key: value for key, value in found.items() if key != "confusions"}
        write_whole(target, json.dumps(stored, indent=2) + "\n")
        advice = "Name it as the judge's `calibration`." if found["usable"] else "A study would refuse it."
        output.note(f"Wrote {target}. {advice}")


def _if_given(context: typer.Context, name: str, value: T) -> T | None:
    """A flag's default holds for a new sample or a new rater, and must not change one that is on record."""
    source = context.get_parameter_source(name)
    return None if source and source.name == "DEFAULT" else value


def _ask_for_key() -> str:
    while True:
        key = typer.prompt("[p]ass, [f]ail, [s]kip or [q]uit", err=True).strip().lower()[:1]
        if key in ("p", "f", "s", "q"):
            return key


def _model(design: "Design", name: str | None, base_url: str | None, price: str | None = None) -> "ModelSettings":
    if name:
        return model_from_flags(name, base_url, price=price, max_tokens=4096)
    if price:
        raise InputError("--price describes a model, so it needs --model.")
    if design.settings.model is None:
        raise InputError("The study has no model. Name one with --model.")
    return design.settings.model.model_copy(update={"max_tokens": 4096})


def _say_calibration(found: "Calibration") -> None:
    intervals = found["intervals"]
    lines = [
        ("true positive rate", found["tpr"], intervals["tpr"]),
        ("true negative rate", found["tnr"], intervals["tnr"]),
        ("accuracy", found["accuracy"], intervals["accuracy"]),
        ("Cohen's kappa", found["kappa"], None),
    ]
    if "consistency" in found:
        lines.append(("accuracy over single orders", found.get("accuracy_over_orders"), None))
        lines.append(("same in both orders", found["consistency"], None))
    _say_figures(lines)
    if confusions := [[one["item"], one["label"], one["verdict"] or ""] for one in found["confusions"]]:
        output.say_table(
            f"{len(confusions):,} confusions (--json lists all)", ["item", "label", "verdict"], confusions[:MAX_LISTED]
        )
    summary = f"{found['correct']:,} of {found['readable']:,} readable verdicts are right"
    summary += f", and {found['unreadable']:,} are unreadable."
    if lost := found.get("lost"):
        summary += f" {lost} more were lost to the server, and the same command tries them again."
    output.say(summary, "bold")
    if not found["usable"]:
        reason = (
            "it is not clearly better than chance"
            if found["positive"]
            else "the labels are not pass and fail; see --positive"
        )
        output.say(f"This judge can't correct a rate: {reason}.", "yellow")


def _say_figures(lines: list[Any]) -> None:
    rows = [
        [name, "undefined" if value is None else f"{value:.3f}", "[{:.3f}, {:.3f}]".format(*ends) if ends else ""]
        for name, value, ends in lines
    ]
    output.say_table("", ["measure", "value", "95% interval"], rows)


def _names(listed: str) -> list[str]:
    return [name.strip() for name in listed.split(",") if name.strip()]


def _aliases(pairs: list[str] | None) -> dict[str, str]:
    aliases = {}
    for pair in pairs or ():
        old, equals, new = pair.partition("=")
        if not equals:
            raise InputError("--alias takes the form A=B.")
        aliases[old.strip().casefold()] = new.strip().casefold()
    return aliases
