"""`fleetable grow`, from its checks to the test and the accounts."""

import logging
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fleetable.apps.grow import growth, outputs
from fleetable.apps.grow.contest import FIRST_RERUN
from fleetable.apps.grow.split import split
from fleetable.apps.grow.versions import read_versions
from fleetable.core.errors import InputError
from fleetable.core.hashing import digest
from fleetable.core.records import Record
from fleetable.journal.marks import put_marks, read_marks
from fleetable.journal.records import read_trials
from fleetable.report.comparison import compare
from fleetable.runtime.prices import check_prices
from fleetable.study.analysis.gate import blocking
from fleetable.study.analysis.records import Threat
from fleetable.study.run import preflight, runner
from fleetable.study.spec.arms import CONTROL
from fleetable.study.spec.design import Design
from fleetable.study.spec.reading import reading

log = logging.getLogger(__name__)

_TESTS = "harness tests"


class Grown(Record):
    """What `grow --json` prints."""

    question: str
    metric: str
    is_rate: bool
    harness: str
    arm: str
    baseline: str
    version: int
    split: dict[str, int]
    versions: list[dict[str, Any]]
    test: dict[str, Any] | None
    """The stored comparison on the test items, once the current version has had one."""
    growing: dict[str, Any]
    """The `tokens` and `usd` that growing took."""
    break_even: dict[str, Any] | None


def load(path: Path, caps: dict[str, Any], arms: Sequence[str] = (CONTROL,)) -> Design:
    """Read the study. `caps` stand in for the study's own `limits.usd` and `limits.tokens`."""
    design = Design.load(path, arms)
    return design.with_budget(replace(design.budget, **caps))


async def grow_and_test(design: Design, plan: growth.GrowthPlan, sizes: Sequence[str] = ()) -> None:
    _check(design, plan, sizes)
    await growth.grow(design, plan)
    outputs.write_sizes(design, sizes)
    names = [outputs.ARM, *(outputs.size_arms(model)[1] for model in sizes)]
    design = Design.load(design.file.path, names).with_budget(design.budget)
    view = design.narrowed(split(design).test, design.select(names), holdout=True)
    arms = {name: arm.id for name, arm in view.arms.items()}
    known = _test_of(design)
    if known and arms.items() <= known["identities"].items() and not known["lost"]:
        return  # a second look would wear the test out for nothing
    await runner.run(view, view.select([]), runner.RunOptions(retry=True, watch=plan.watch))
    found = compare(view)
    found.drop_warnings("unequal_spend")  # that is the aim
    lost = sum(arm.blame.get("stack", 0) + arm.outcomes.get("sandbox_error", 0) for arm in found.arms.values())
    with reading(design) as connection:
        put_marks(connection, _TESTS, {_test_key(design): {**found, "identities": arms, "lost": lost}})


def summarise(design: Design) -> Grown:
    """Report on the harness from the journal. It calls no model."""
    if not (versions := read_versions(design)):
        raise InputError("no harness has been grown here. Run `fleetable grow` first.", design.folder.root)
    test, spent = _test_of(design), _spent(design, versions)
    return Grown(
        question=design.settings.question,
        metric=design.metric.label,
        is_rate=design.metric.scale == (0, 1),
        harness=str(design.file.path.parent / outputs.FILE),
        arm=outputs.ARM,
        baseline=outputs.plain_arm(design),
        version=next(version["number"] for version in versions if version["current"]),
        split={name: len(items) for name, items in split(design)._asdict().items()},
        versions=versions,
        test=test and {key: value for key, value in test.items() if key not in ("identities", "lost")},
        growing=spent,
        break_even=test and _break_even(spent, test["arms"][outputs.ARM]),
    )


def threats_to_test(grown: Grown, allow: Collection[str] = ()) -> list[Threat]:
    """The threats that could overturn the harness's result on the test items, less those that are allowed."""
    contrast = grown.test["arms"][grown.arm]["vs_control"] if grown.test else {}
    return blocking((Threat(**threat) for threat in contrast.get("threats", ())), allow)


def _check(design: Design, plan: growth.GrowthPlan, sizes: Sequence[str]) -> None:
    settings, control = design.settings, design.arms[CONTROL]
    needs = {
        "`fleet` in `vary`": "fleet" in settings.vary,
        "a `model`": control.settings.model,
        "no `followups`": not control.settings.followups,
        "no live `knowledge`, through which gate items would reach the optimiser": not (
            control.settings.knowledge and control.settings.knowledge.live
        ),
        "a first scorer that is not pairwise": not design.metric.needs_rival,
        f"a control that doesn't use {outputs.FILE}": outputs.FILE not in control.settings.files(),
    }
    if absent := [need for need, met in needs.items() if not met]:
        raise InputError(f"to grow a harness, the study needs {'; and '.join(absent)}.", design.file.path)
    check_prices(settings.limits, [plan.optimiser])
    if not control.settings.sandbox.is_isolated:
        log.warning("`sandbox: none` lets the optimiser's code run on this machine, with no protection.")
    if not settings.dataset.holdout:
        log.warning("With no `dataset.holdout`, `run` and `compare` will include the items that the harness grew on.")
    for model in sizes:
        outputs.on_model(design, model)
    names = [name for model in set(sizes) for name in outputs.size_arms(model)]
    if len(set(names)) < len(names):
        raise InputError("Two of the --size models end in the same name, which their arms would share. Give one.")
    outputs.check_free(design, [outputs.ARM, *{outputs.plain_arm(design)} - {CONTROL}, *names])
    design.check([control])
    preflight.check_prices(design, [control])


def _test_key(design: Design) -> str:
    current = next(version for version in read_versions(design) if version["current"])
    return digest(growth.basis_of(design), current["source"])


def _test_of(design: Design) -> dict[str, Any] | None:
    key = _test_key(design)
    with reading(design) as connection:
        return read_marks(connection, _TESTS).get(key)


def _spent(design: Design, versions: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The cost of the optimiser, and of every version's trials, reruns and judges. The test is no part of growing."""
    costs = [(version["optimiser_tokens"], version["optimiser_usd"]) for version in versions]
    test = {item.id for item in split(design).test}
    with reading(design) as connection:
        for arm in {version["arm"] for version in versions} - {""}:
            for record, scores in read_trials(connection, arm):
                if record.item in test or 0 < record.epoch < FIRST_RERUN:  # `run` made it
                    continue
                costs.append((record.usage.total if record.usage else None, record.usd))
                costs += [(score.tokens, score.usd) for score in scores.values()]
    tokens, usd = (None if None in column else sum(column) for column in zip(*costs, strict=True))
    return {"tokens": tokens, "usd": usd}


def _break_even(spent: dict[str, Any], arm: dict[str, Any]) -> dict[str, Any] | None:
    """After how many items growing has paid for itself. It counts tokens if a price is unknown or the model is free."""
    for unit in ("usd", "tokens"):
        versus = arm["per_trial"][unit]["vs_control"]
        if spent[unit] is not None and versus["diff"] is not None and (unit == "tokens" or versus["diff"]):
            saving = -versus["diff"]
            return {"unit": unit, "saving": saving, "items": math.ceil(spent[unit] / saving) if saving > 0 else None}
    return None
