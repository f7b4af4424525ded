"""`fleetable skills` checks, routes and makes skills."""

from pathlib import Path
from typing import Annotated

import typer

from fleetable.cli.shared import output, waiting
from fleetable.cli.shared.authors import AuthorMaxTokens, author_from_flags
from fleetable.cli.shared.budgets import budget_from_flags, naming_given_flags
from fleetable.cli.shared.options import (
    TOOL_MODE_HELP,
    BaseUrl,
    Json,
    KeyVariable,
    ModelName,
    PriceFlag,
    StudyPath,
    model_from_flags,
)

app = typer.Typer(
    name="skills", no_args_is_help=True, help="Check skills, test their routing, and make new ones from trials."
)

SkillsFolder = Annotated[
    Path, typer.Argument(metavar="FOLDER", help="Read the skills in this folder, or this one skill.")
]


@app.command()
def lint(folder: SkillsFolder, as_json: Json = False) -> None:
    """Find faults of format, dead links, overlaps and skills that nothing reaches. Exit 1 on any."""
    from fleetable.knowledge.lint import lint
    from fleetable.knowledge.skills import read_library

    library = read_library(folder)
    faults = lint(library)
    if as_json:
        listed = [fault._asdict() | {"path": str(fault.path)} for fault in faults]
        output.say_json({"skills": list(library.skills), "faults": listed})
    else:
        for path, line, kind, text in faults:
            place = f"{path}:{line}" if line else path
            output.say(f"{place}: {kind}: {text}")
        output.say(f"Skills: {len(library.skills):,}. Faults: {len(faults):,}.", "red" if faults else "green")
    raise typer.Exit(1 if faults else 0)


@app.command()
def route(
    folder: SkillsFolder,
    model: ModelName = None,
    base_url: BaseUrl = None,
    api_key_env: KeyVariable = None,
    tool_mode: Annotated[str, typer.Option(metavar="MODE", help=TOOL_MODE_HELP)] = "native",
    max_tokens: Annotated[int, typer.Option(metavar="N", min=1, help="Limit each reply to this many tokens.")] = 2048,
    price: PriceFlag = None,
    usd: Annotated[float | None, typer.Option(metavar="NUMBER", min=0, help="Stop at this cost.")] = None,
    tokens: Annotated[int | None, typer.Option(metavar="N", min=0, help="Stop at this many tokens.")] = None,
    as_json: Json = False,
) -> None:
    """Test that the resolver's example requests lead to their skills. Exit 1 if one doesn't."""
    from fleetable.apps.skills.routing import route
    from fleetable.knowledge.skills import load_library

    more = {"api_key_env": api_key_env, "tool_mode": tool_mode, "max_tokens": max_tokens}
    router = model_from_flags(model, base_url, price=price, **more) if model else None
    with naming_given_flags(model, usd, tokens):
        results = waiting.work(route(load_library(folder), router, budget_from_flags(usd, tokens)), as_json)
    passed = sum(result["passed"] for result in results)
    if as_json:
        output.say_json({"router": model or "words", "passed": passed, "tests": results})
    else:
        rows = [
            [r["request"], ", ".join(r["expected"]) or "none", r["chosen"] or "none", "pass" if r["passed"] else "fail"]
            for r in results
        ]
        output.say_table("", ["request", "expected", "chosen", "result"], rows)
        output.say(f"{passed:,} of {len(results):,} went right, by {model or 'shared words. --model tests a model'}.")
    raise typer.Exit(0 if passed == len(results) else 1)


@app.command()
def make(
    study: StudyPath,
    arm: Annotated[str, typer.Argument(metavar="[ARM]", help="Learn from a trial of this arm.")] = "control",
    item: Annotated[
        str | None,
        typer.Argument(metavar="[ITEM]", help="Learn from this item. The default is that of the longest solved trial."),
    ] = None,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="Give the skill this name.")] = None,
    model: ModelName = None,
    base_url: BaseUrl = None,
    api_key_env: KeyVariable = None,
    price: PriceFlag = None,
    max_tokens: AuthorMaxTokens = 4096,
    run: Annotated[
        bool, typer.Option("--run", help="Also run the new arm on other items, and give the verdict.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Turn a solved trial into a skill, and write the arm that tests it. Exit 1 if no draft is sound."""
    from fleetable.apps.skills.make import compare_on_others, make_skill
    from fleetable.cli.shared.progress import showing_progress
    from fleetable.report.comparison import other_warnings
    from fleetable.study.run.runner import RunOptions
    from fleetable.study.spec.design import Design

    design = Design.load(study, [arm])
    author = author_from_flags(design, model, base_url, api_key_env, price, max_tokens)
    with naming_given_flags(model, None, None):
        found = waiting.work(make_skill(design, design.arm(arm), item, author, name), as_json)
    if not found["skill"]:
        lines = ["No draft was sound, so nothing was written. The last had these faults:", *found["faults"]]
    else:
        output.note(f"Wrote {found['skill']} and arms/{found['arm']}.yaml, from the item {found['item']}.")
        adopt = f"Adopt it only if it helps: fleetable run {study} {found['arm']}"
        if design.settings.dataset.holdout:
            lines = [f"{adopt} --holdout"]
        else:
            lines = [adopt, f"That includes its own item, {found['item']}. Set `dataset.holdout` to leave it out."]
    if run and found["skill"]:
        with showing_progress() as watch:
            found["test"] = waiting.work(
                compare_on_others(study, found["arm"], found["item"], RunOptions(watch=watch)), as_json
            )
        lines = [found["test"].arms[found["arm"]].summary, *other_warnings(found["test"])]
    if as_json:
        output.say_json(found)
    else:
        output.say("\n".join(lines))
    raise typer.Exit(0 if found["skill"] else 1)
