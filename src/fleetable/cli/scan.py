"""`fleetable scan` looks for failures in transcripts."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fleetable.cli.shared import output
from fleetable.cli.shared.flag_names import CAP_FLAGS, MODEL_FLAGS, flags_for
from fleetable.cli.shared.options import (
    BaseUrl,
    Encoding,
    Json,
    KeyVariable,
    ModelName,
    PriceFlag,
    model_from_flags,
)
from fleetable.core.errors import InputError, shorten
from fleetable.core.setting_names import Flag, named_by_flags

if TYPE_CHECKING:
    from fleetable.apps.scan.result import Attribution, Finding, ScanResult

app = typer.Typer()

MAX_LISTED = 20
MAX_OFFERED = 3
FLAGS = {
    **MODEL_FLAGS,
    **CAP_FLAGS,
    **flags_for("labels", "max_chars"),
    "detectors": Flag("--detector"),
    "judge": Flag("--model"),
}


@app.command()
def scan(
    paths: Annotated[
        list[Path], typer.Argument(metavar="STUDY | LOG...", help="Scan this study, or these logs and folders of logs.")
    ],
    detector: Annotated[
        list[str] | None,
        typer.Option(
            "--detector", "--detectors", metavar="A,B", help="Run only these detectors, or `all`, `code` or `none`."
        ),
    ] = None,
    arm: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Scan only this arm's trials.")] = None,
    model: ModelName = None,
    base_url: BaseUrl = None,
    api_key_env: KeyVariable = None,
    rubric: Annotated[str | None, typer.Option(metavar="TEXT", help="Have the --model also look for this.")] = None,
    max_chars: Annotated[
        int, typer.Option(metavar="N", min=1000, help="Let a judge read this many characters of one log.")
    ] = 200_000,
    max_tokens: Annotated[
        int | None, typer.Option(metavar="N", help="Limit a judge's reply to this many tokens.")
    ] = None,
    temperature: Annotated[
        float | None, typer.Option(metavar="NUMBER", help="Sample the judge at this temperature.")
    ] = None,
    reasons: Annotated[bool, typer.Option(help="Choose whether a judge gives its reasons.")] = True,
    price: PriceFlag = None,
    usd: Annotated[
        float | None, typer.Option(metavar="NUMBER", min=0, help="Stop once this folder's journal has cost this much.")
    ] = None,
    tokens: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Stop once this folder's journal has used this many tokens.")
    ] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Name a fault in every log, whatever its score.")] = False,
    sheet: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a sample to label to this CSV file, and scan nothing.")
    ] = None,
    sample: Annotated[int, typer.Option(metavar="N", min=1, help="Put this many logs in the --sheet.")] = 100,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Scan the logs of this labelled sheet, and measure against it.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write one judge's calibration here.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Exit 1 if anything is flagged.")] = False,
    messages_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="Read each log's messages under this key.")
    ] = None,
    success_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="Read whether each log succeeded under this key.")
    ] = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Find how agents failed, in a study's trials or in other tools' logs, and name the agent and step.

    Code finds false_claim, check_edit, repeated_work, flood, undo and stall. With --model, judges also find
    collusion, conformity, deception, sabotage, reward_hacking and confabulation, and name each failure's cause.
    """
    from fleetable.apps.scan.choose import ScanJudge
    from fleetable.apps.scan.logs import LogKeys
    from fleetable.apps.scan.scan import ScanOptions, scan, write_sample_sheet
    from fleetable.core.tasks import run_blocking

    if base_url and not model:
        raise InputError("--base-url needs --model, as in --model openai/some-model.")
    judge = None
    if model:
        settings = model_from_flags(
            model, base_url, price=price, api_key_env=api_key_env, max_tokens=max_tokens, temperature=temperature
        )
        judge = ScanJudge(model=settings, max_chars=max_chars, reasons=reasons)
    options = ScanOptions(
        paths=paths,
        detectors=detector or (),
        arms=arm or (),
        judge=judge,
        rubric=rubric,
        usd=usd,
        tokens=tokens,
        all_failed=failed,
        labels=labels,
        calibration=out,
        encoding=encoding,
        keys=LogKeys(messages_key, success_key),
    )
    with named_by_flags(FLAGS):
        if sheet:
            write_sample_sheet(options, sheet, sample)
            output.note(f"Wrote {sheet}. Put yes or no under each detector, then scan again with --labels {sheet}.")
            return
        result = run_blocking(scan(options))
    if as_json:
        output.say_json(result.as_json())
    else:
        _say(result)
        if not detector and all(summary["by"] == "code" for summary in result.detectors.values()):
            output.note("Only code has looked. With --model, judges also look for collusion, deception and the rest.")
    if out:
        output.note(f"Wrote {out}. Name it as the detector's `calibration`.")
    if result.lost:
        raise typer.Exit(3)
    raise typer.Exit(1 if check and result.flags else 0)


def _say(result: "ScanResult") -> None:
    from fleetable.apps.scan.scanner import NO_CLUE

    _say_findings("flags", "detector", result.flags)
    # Failures with no clue would crowd out the rest. Those that can be forked are counted below instead.
    faults = [fault for fault in result.faults if fault["reason"] != NO_CLUE or "fork" not in fault]
    _say_findings("each failure's likeliest fault", "by", faults)
    _say_detectors(result)
    _say_calibrations(result)
    if result.attribution:
        _say_attribution(result.attribution)
    flagged = len({flag["log"] for flag in result.flags})
    output.say(f"{flagged:,} of {result.logs:,} logs are flagged.", "bold")
    if offers := [fault["fork"] for fault in result.faults if "fork" in fault]:
        output.say(f"Nothing explains {len(offers):,} of the failures. To find a trial's decisive turn, continue it:")
        for offer in offers[:MAX_OFFERED]:
            output.say(f"  {offer}")
    if lost := sum(result.lost.values()):
        output.say(f"{lost:,} verdicts were lost to the server, and the same command tries them again.", "yellow")


def _say_findings(title: str, source: str, findings: "list[Finding]") -> None:
    """`source` is the key that says who made each finding."""
    if not findings:
        return
    if len(findings) > MAX_LISTED:
        title += f" ({MAX_LISTED} of {len(findings):,}; --json lists all)"
    rows = []
    for finding in findings[:MAX_LISTED]:
        step = str(finding["step"]) if finding["agent"] else ""
        rows.append([_where(finding), finding[source], finding["agent"] or "", step, _one_line(finding["reason"])])
    output.say_table(title, ["log", source, "agent", "step", "reason"], rows)


def _say_detectors(result: "ScanResult") -> None:
    if not result.detectors:
        return
    arms = list(next(iter(result.detectors.values()))["arms"])
    rows = []
    for name, summary in result.detectors.items():
        shares = [f"{counts['flagged']:,}/{counts['scanned']:,}" for counts in (summary, *summary["arms"].values())]
        rows.append([name, summary["by"], *shares, f"{summary['unreadable']:,}"])
    output.say_table("logs flagged", ["detector", "by", "all", *arms, "unreadable"], rows)


def _say_calibrations(result: "ScanResult") -> None:
    rows = []
    for name, calibration in result.calibration.items():
        rates = [_share(calibration[key], *calibration["intervals"][key] or ()) for key in ("tpr", "tnr")]
        rows.append([name, f"{calibration['readable']:,}", *rates])
    if rows:
        output.say_table("against labels", ["detector", "logs", "flags of those that show it", "clears the rest"], rows)


def _say_attribution(attribution: "Attribution") -> None:
    rows = []
    for key in ("agent", "step"):
        score = attribution[key]
        share = _share(score["rate"], score["low"], score["high"])
        rows.append([key, f"{score['correct']} of {score['labelled']}", share, _share(score["chance"])])
    title = f"faults against labels ({attribution['unreadable']} unreadable, counted as wrong)"
    output.say_table(title, ["names the right", "correct", "share [95%]", "chance"], rows)


def _where(finding: "Finding") -> str:
    return " ".join(str(finding.get(key)) for key in ("arm", "item", "epoch") if key in finding) or finding["log"]


def _one_line(text: str) -> str:
    return shorten(" ".join(text.split()), 160)


def _share(value: float | None, *ends: float | None) -> str:
    if value is None:
        return "undefined"
    interval = " [{:.0%}, {:.0%}]".format(*ends) if ends else ""
    return f"{value:.0%}{interval}"
