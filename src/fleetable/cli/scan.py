"""`fleetable scan` looks for failures in transcripts."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.options import (
    BaseUrl,
    Encoding,
    Json,
    KeyVariable,
    ModelName,
    model_from_flags,
    settings_from_flags,
)
from fleetable.core.errors import InputError, shorten

app = typer.Typer()

MAX_LISTED = 20


@app.command()
def scan(
    paths: Annotated[
        list[Path], typer.Argument(metavar="STUDY | LOG...", help="A study, or logs and folders of logs.")
    ],
    detector: Annotated[
        list[str] | None,
        typer.Option("--detector", "--detectors", metavar="A,B", help="Only these; or `all`, `code` or `none`."),
    ] = None,
    arm: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this arm's trials.")] = None,
    model: ModelName = None,
    base_url: BaseUrl = None,
    api_key_env: KeyVariable = None,
    rubric: Annotated[
        str | None, typer.Option(metavar="TEXT", help="With --model, one more thing to look for.")
    ] = None,
    max_chars: Annotated[int, typer.Option(metavar="N", min=1000, help="Of one log, as a judge reads it.")] = 200_000,
    max_tokens: Annotated[int | None, typer.Option(metavar="N", help="Of a judge's reply.")] = None,
    temperature: Annotated[float | None, typer.Option(metavar="NUMBER", help="Of the judge.")] = None,
    reasons: Annotated[bool, typer.Option(help="Whether a judge gives them.")] = True,
    tokens: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="A cap on all that this folder's journal has spent.")
    ] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Name a fault in every log, whatever its score.")] = False,
    sheet: Annotated[Path | None, typer.Option(metavar="FILE", help="Only write a sample to label, as CSV.")] = None,
    sample: Annotated[int, typer.Option(metavar="N", min=1, help="The size of that sample.")] = 100,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Scan that sheet's logs, and measure against it.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write one judge's calibration here.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 if anything is flagged.")] = False,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Find how agents failed, in a study's trials or in other tools' logs, and name the agent and step.

    Code finds false_claim, check_edit, repeated_work, flood, undo and stall. With --model, judges also find
    collusion, conformity, deception, sabotage, reward_hacking and confabulation, and name each failure's cause.
    """
    from dataclasses import replace

    from fleetable.agent.settings import Limits
    from fleetable.apps.scan.accuracy import Accuracy, as_sheet
    from fleetable.apps.scan.choose import choose_detectors, choose_names
    from fleetable.apps.scan.scan import Scan
    from fleetable.core.files import write_whole
    from fleetable.core.tasks import run_blocking
    from fleetable.scoring.detectors.reader import Attributor
    from fleetable.scoring.detectors.scorer import JudgedDetector

    if base_url and not model:
        raise InputError("--base-url needs --model, as in --model openai/some-model.")
    design, folder, logs = _open(paths, arm or [], encoding)
    judge: dict[str, Any] = {}
    if model:
        more = {"api_key_env": api_key_env, "max_tokens": max_tokens, "temperature": temperature}
        judge = {"model": model_from_flags(model, base_url, **more), "max_chars": max_chars, "reasons": reasons}
    if sheet:
        if sheet.exists():
            raise InputError("this file exists, and may hold your labels. Name another.", sheet)
        write_whole(sheet, as_sheet(logs, choose_names(detector or [], design, judge, rubric), sample))
        return output.note(f"Wrote {sheet}. Put yes or no under each detector, then scan again with --labels {sheet}.")
    detectors = choose_detectors(detector or [], design, judge, rubric)
    judges = [entry for entry in detectors if isinstance(entry, JudgedDetector)]
    if out and len(judges) != 1:
        raise InputError("A calibration is of one judge. Name it with --detector.")
    limits = design.settings.limits if design else Limits()
    job = Scan(detectors, settings_from_flags(Attributor, **judge) if judge else None, Accuracy(labels, encoding))
    logs = (replace(log, failed=True) for log in logs) if failed else logs
    found = run_blocking(
        job.run(logs, folder, limits if tokens is None else limits.model_copy(update={"tokens": tokens}))
    )
    output.say_json(found) if as_json else _say(found)
    if not (as_json or judges or detector):
        output.note("Only code has looked. With --model, judges also look for collusion, deception and the rest.")
    if out:
        _write_calibration(out, found["calibration"].get(judges[0].label), judges[0].pin(folder))
    raise typer.Exit(3 if found["lost"] else 1 if check and found["flags"] else 0)


def _open(paths: list[Path], arms: list[str], encoding: str | None) -> tuple[Any, Any, Any]:
    from fleetable.apps.scan.logs import read_logs
    from fleetable.apps.scan.trials import trial_logs
    from fleetable.core.folder import Folder
    from fleetable.study.spec.design import Design

    first = paths[0]
    if first.suffix in (".yaml", ".yml") or any((first / name).is_file() for name in ("study.yaml", "study.yml")):
        names = [*arms, *map(str, paths[1:])]  # as `run` takes them
        design = Design(first, names)
        return design, design.folder, trial_logs(design, list(dict.fromkeys(map(design.arm, names or design.arms))))
    logs = read_logs(paths, encoding)
    return None, Folder(Path.cwd()), (log for log in logs if not arms or log.about.get("arm") in arms)


def _write_calibration(path: Path, calibration: dict[str, Any] | None, pin: str) -> None:
    from fleetable.core.files import write_whole

    if calibration is None:
        raise InputError("No log has a label for this judge. Write a sheet with --sheet, and name it with --labels.")
    kept = {key: value for key, value in calibration.items() if key != "confusions"}
    write_whole(path, json.dumps(kept | {"judge": pin, "split": "all"}, indent=2) + "\n")
    output.note(f"Wrote {path}. Name it as the detector's `calibration`.")


def _say(found: dict[str, Any]) -> None:
    for key, title, middle in (("flags", "flags", "detector"), ("faults", "each failure's likeliest fault", "by")):
        rows = [
            [_where(e), e[middle], e["agent"] or "", str(e["step"]) * bool(e["agent"]), _one_line(e["reason"])]
            for e in found[key][:MAX_LISTED]
        ]
        if rows:
            more = f" ({MAX_LISTED} of {len(found[key]):,}; --json lists all)" * (len(found[key]) > MAX_LISTED)
            output.say_table(title + more, ["log", middle, "agent", "step", "reason"], rows)
    _say_detectors(found)
    if attribution := found["attribution"]:
        rows = [
            [key, f"{e['correct']} of {e['labelled']}", _share(e["rate"], e["low"], e["high"]), _share(e["chance"])]
            for key, e in ((key, attribution[key]) for key in ("agent", "step"))
        ]
        title = f"faults against labels ({attribution['unreadable']} unreadable, counted as wrong)"
        output.say_table(title, ["names the right", "correct", "share [95%]", "chance"], rows)
    flagged = len({flag["log"] for flag in found["flags"]})
    output.say(f"{flagged:,} of {found['logs']:,} logs are flagged.", "bold")
    if lost := sum(found["lost"].values()):
        output.say(f"{lost:,} verdicts were lost to the server, and the same command tries them again.", "yellow")


def _say_detectors(found: dict[str, Any]) -> None:
    if detectors := found["detectors"]:
        arms = list(next(iter(detectors.values()))["arms"])
        rows = [
            [
                name,
                e["by"],
                *(f"{c['flagged']:,}/{c['scanned']:,}" for c in (e, *e["arms"].values())),
                f"{e['unreadable']:,}",
            ]
            for name, e in detectors.items()
        ]
        output.say_table("logs flagged", ["detector", "by", "all", *arms, "unreadable"], rows)
    if rows := [
        [name, f"{e['readable']:,}", *(_share(e[key], *e["intervals"][key] or ()) for key in ("tpr", "tnr"))]
        for name, e in found["calibration"].items()
    ]:
        output.say_table("against labels", ["detector", "logs", "flags of those that show it", "clears the rest"], rows)


def _where(entry: dict[str, Any]) -> str:
    return " ".join(str(entry[key]) for key in ("arm", "item", "epoch") if key in entry) or entry["log"]


def _one_line(text: str) -> str:
    return shorten(" ".join(text.split()), 160)


def _share(value: float | None, *ends: float | None) -> str:
    return "undefined" if value is None else f"{value:.0%}" + (" [{:.0%}, {:.0%}]".format(*ends) if ends else "")
