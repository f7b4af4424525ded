"""Several commands end by printing a study's comparison."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fleetable.cli.shared import output, waiting

if TYPE_CHECKING:
    pass


def say_comparison(comparison: Mapping[str, Any], as_json: bool) -> None:
    from fleetable.report.tables import tables
    from fleetable.study.analysis import words

    if as_json:
        return output.say_json(comparison)
    if comparison["question"]:
        output.say(f"{comparison['question']}\n", "bold")
    for table in tables(comparison):
        output.say_table(*table)
    for warning in comparison["warnings"]:
        output.say(f"Warning: {warning}", "yellow")
    for arm in comparison["arms"].values():
        if arm["vs_control"] or len(comparison["arms"]) == 1:
            output.say(arm["summary"], f"bold {output.STYLES.get((arm['vs_control'] or {}).get('verdict', ''), '')}")
            for key, pair in arm["changes"].items():
                output.say(f"  {words.change(key, pair)}", "dim")
    return None


def run_and_report(study: Path, arms: list[str], as_json: bool, holdout: bool = False, **options: Any) -> None:
    from fleetable.cli.shared.progress import showing_progress
    from fleetable.study.analysis.compare import Analysis
    from fleetable.study.run import runner
    from fleetable.study.spec.design import Design

    design = Design(study, arms, holdout=holdout)
    with showing_progress() as watch:
        waiting.work(runner.run(design, design.select(arms), runner.RunOptions(watch=watch, **options)), as_json)
    from fleetable.report.page import write_report

    analysis = Analysis(design)
    say_comparison(analysis.comparison, as_json)
    if not holdout:
        page = write_report(analysis)
        output.note(f"Report: {page}\nPlot: {page.with_name('effect.png')}")
