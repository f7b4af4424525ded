"""Several commands end by printing a study's comparison."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from fleetable.cli.shared import output, waiting

if TYPE_CHECKING:
    from fleetable.study.analysis.records import Comparison


def say_comparison(comparison: "Comparison", as_json: bool) -> None:
    from fleetable.report import numbers
    from fleetable.report.comparison import other_warnings
    from fleetable.report.tables import tables

    if as_json:
        output.say_json(comparison)
        return
    if comparison.question:
        output.say(f"{comparison.question}\n", "bold")
    for table in tables(comparison):
        output.say_table(*table)
    for warning in other_warnings(comparison):
        output.say(f"Warning: {warning}", "yellow")
    for arm in comparison.arms.values():
        if arm.vs_control or len(comparison.arms) == 1:
            colour = output.STYLES.get(arm.vs_control.verdict, "") if arm.vs_control else ""
            output.say(arm.summary, f"bold {colour}")
            for key, values in arm.changes.items():
                output.say(f"  {numbers.change(key, values)}", "dim")
    if comparison.race:
        output.say(comparison.race.summary, "bold")


def run_and_report(study: Path, arms: list[str], as_json: bool, holdout: bool = False, **options: Any) -> None:
    """Run a study with these `RunOptions`, print its comparison, and bring its report up to date."""
    from fleetable.cli.shared.progress import showing_progress
    from fleetable.report.comparison import comparison_of
    from fleetable.report.study import update_report
    from fleetable.study.analysis.evidence import look_at
    from fleetable.study.run import runner
    from fleetable.study.spec.design import Design

    design = Design.load(study, arms, holdout=holdout)
    with showing_progress() as watch:
        waiting.work(runner.run(design, design.select(arms), runner.RunOptions(watch=watch, **options)), as_json)
    evidence = look_at(design)
    comparison = comparison_of(evidence)
    say_comparison(comparison, as_json)
    if not holdout:
        page = update_report(evidence, comparison)
        output.note(f"Report: {page}\nPlot: {page.with_name('effect.png')}")
    ran = [evidence.results[arm.name] for arm in design.select(arms)]
    if any(results.trials for results in ran) and all(results.errors.total() == results.trials for results in ran):
        output.note("Every trial was lost, so there is no result. `run --retry` runs them again.", "red")
        raise typer.Exit(1)
