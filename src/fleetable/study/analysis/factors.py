"""Arms as a grid: the levels of one key, crossed with all else that arms vary."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fleetable.core.errors import shorten
from fleetable.core.hashing import digest
from fleetable.core.items import cell_text
from fleetable.stats.means import Floats
from fleetable.study.spec.arms import Arm, differences, flatten

if TYPE_CHECKING:
    from fleetable.study.analysis.compare import Analysis

Grid = dict[str, dict[str, str]]
"""Arms' names by level, and then by a digest of their other settings. The control's come first."""


def is_varied(analysis: "Analysis", key: str) -> bool:
    return len({cell_text(_value(arm, key)) for arm in analysis.design.arms.values()}) > 1


def changes(analysis: "Analysis", arm: Arm, base: Arm) -> dict[str, list[Any]]:
    """Each key that differs, before and after. A default shows as its value, if any arm of the study sets that key."""
    before, after = flatten(base.identity), flatten(arm.identity)
    keys = after | before | analysis.keys_set
    pairs = {key: [before.get(key, _default(base, key)), after.get(key, _default(arm, key))] for key in keys}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def by_level(analysis: "Analysis", key: str) -> dict[str, Any]:
    """At each level, the effect of the other changes; each level's own effect; and how the first differs between levels."""
    grid, metric = _grid(analysis, key), analysis.metric
    (first, reference), means = next(iter(grid.items())), metric.means
    family = max(1, metric.family, sum(map(len, grid.values())) - 1)

    def contrast(ours: Floats, theirs: Floats, span: int, baseline: str) -> dict[str, Any]:
        values = {"ours": ours[:, None], "theirs": theirs[:, None]}
        width = metric.scale and metric.scale[1] - metric.scale[0]
        scale = (-width, width) if width and span > 1 else metric.scale
        ended = {name: ~np.isnan(column) for name, column in values.items()}
        own = replace(metric, values=values, ended=ended, baselines={"ours": "theirs"}, scale=scale, family=family)
        return own.entries()["ours"]["vs_control"] | {"baseline": baseline}

    groups, effects, interaction = {}, {}, []
    for level, arms in grid.items():
        base, *others = arms.values()
        values = {name: metric.values[name] for name in arms.values()}
        groups[level] = replace(metric, values=values, baselines=dict.fromkeys(others, base), family=family).entries()
        if level != first and (shared := [other for other in reference if other in arms]):
            ours, theirs = (np.mean([means[row[other]] for other in shared], axis=0) for row in (arms, reference))
            effects[level] = contrast(ours, theirs, 1, first)
            for other in shared[1:]:
                here, there = (means[row[other]] - means[row[shared[0]]] for row in (arms, reference))
                change = _describe(analysis, arms[other], arms[shared[0]])
                interaction.append({"level": level, "change": change} | contrast(here, there, 2, first))
    return {"key": key, "groups": groups, "effects": effects, "interaction": interaction}


def sweeps(analysis: "Analysis") -> dict[str, dict[str, list[tuple[float, str]]]]:
    """For each numeric key with three levels or more, lines of arms that differ in nothing else."""
    arms, found = analysis.design.arms, {}
    for key in dict.fromkeys(key for arm in arms.values() for key in flatten(arm.identity)):
        lines: dict[str, dict[float, str]] = {}
        for name, arm in arms.items():
            if type(value := _value(arm, key)) in (int, float) and analysis.results[name].ended.any():
                lines.setdefault(_rest(arm, key), {}).setdefault(value, name)
        if long := [sorted(line.items()) for line in lines.values() if len(line) > 2]:
            names = [line[0][1] for line in long]
            found[key] = {_label(analysis, name, names, key): line for name, line in zip(names, long, strict=True)}
    return found


def _grid(analysis: "Analysis", key: str) -> Grid:
    grid: Grid = {}
    order: dict[str, int] = {}
    for name, arm in analysis.design.arms.items():
        order.setdefault(rest := _rest(arm, key), len(order))
        grid.setdefault(cell_text(_value(arm, key)) or "unset", {}).setdefault(rest, name)
    return {level: dict(sorted(arms.items(), key=lambda entry: order[entry[0]])) for level, arms in grid.items()}


def _setting(arm: Arm, key: str) -> Any:
    value: Any = arm.settings
    for part in key.split("."):
        value = (
            value.get(part) if isinstance(value, dict) else dict(value).get(part) if hasattr(value, "plain") else None
        )
    return value


def _value(arm: Arm, key: str) -> Any:
    """With defaults, so that an arm that leaves a key unset has its real level. A whole section is without them."""
    value = _setting(arm, key)
    if isinstance(value, list):
        return [entry.plain() if hasattr(entry, "plain") else entry for entry in value]
    plain = value.plain() if hasattr(value, "plain") else value
    return next(iter(plain.values())) if isinstance(plain, dict) and len(plain) == 1 else plain


def _default(arm: Arm, key: str) -> Any:
    return value if isinstance(value := _setting(arm, key), str | int | float) and value != "" else None


def _rest(arm: Arm, key: str) -> str:
    """A file's digest follows from its name, within one version."""
    flat = flatten(arm.identity)
    return digest({name: value for name, value in flat.items() if not f"{name}.".startswith((f"{key}.", "files."))})


def _describe(analysis: "Analysis", name: str, base: str) -> str:
    changed = changes(analysis, analysis.design.arms[name], analysis.design.arms[base])
    return ", ".join(
        f"{key}={shorten(cell_text(new), 40)}" for key, (_, new) in changed.items() if not key.startswith("files.")
    )


def _label(analysis: "Analysis", name: str, names: list[str], key: str) -> str:
    arms = analysis.design.arms
    keys = {k: None for other in names for k in differences(arms[name].identity, arms[other].identity)}
    keys = [k for k in keys if k != key and not k.startswith("files.")]
    return ", ".join(f"{k}={shorten(cell_text(_value(arms[name], k)), 40)}" for k in keys)
