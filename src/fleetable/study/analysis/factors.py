"""Arms as a grid: the levels of one key, crossed with everything else that arms vary."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fleetable.core.errors import shorten
from fleetable.core.hashing import digest
from fleetable.core.items import cell_text
from fleetable.core.settings import Settings
from fleetable.stats.means import Floats
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.analysis.measure import Measure
from fleetable.study.analysis.records import Breakdown, Contrast, Interaction, Sweeps
from fleetable.study.spec.arms import Arm, differences, flatten
from fleetable.study.spec.design import Design

Grid = dict[str, dict[str, str]]
"""The arms' names by level, and then by a digest of their other settings. The control's come first."""


EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
"""The levels of `reasoning` that are words, from the least to the most."""


def place_of_level(level: float | str) -> float:
    return EFFORTS.index(level) if isinstance(level, str) else level


def is_varied(design: Design, key: str) -> bool:
    return len({cell_text(_level(arm, key)) for arm in design.arms.values()}) > 1


def changes(design: Design, arm: Arm, baseline: Arm) -> dict[str, list[Any]]:
    """Give each key that differs, before and after. A default shows as its value if any arm sets that key."""
    before, after = flatten(baseline.identity), flatten(arm.identity)
    changed = {}
    for key in dict.fromkeys([*after, *before, *_keys_set(design)]):
        old, new = before.get(key, _default(baseline, key)), after.get(key, _default(arm, key))
        if old != new:
            changed[key] = [old, new]
    return changed


def by_level(evidence: Evidence, key: str) -> Breakdown:
    """Give the effect of the other changes at each level, each level's own effect, and the interaction of the two."""
    grid = _grid(evidence.design, key)
    first_level, reference = next(iter(grid.items()))
    tests = sum(map(len, grid.values())) - 1
    metric = replace(evidence.metric, family=max(1, evidence.family, tests))
    groups, effects, interactions = {}, {}, []
    for level, arms in grid.items():
        baseline, *others = arms.values()
        values = {name: metric.values[name] for name in arms.values()}
        groups[level] = replace(metric, values=values, baselines=dict.fromkeys(others, baseline)).estimates()
        pairs = [(arms[rest], name) for rest, name in reference.items() if rest in arms]
        if level == first_level or not pairs:
            continue
        ours, theirs = (np.mean([metric.means[name] for name in side], axis=0) for side in zip(*pairs, strict=True))
        effects[level] = combined_contrast(metric, ours, theirs, pairs, first_level)
        for pair in pairs[1:]:
            here, there = (metric.means[new] - metric.means[old] for new, old in zip(pair, pairs[0], strict=True))
            contrast = combined_contrast(_of_differences(metric), here, there, [pair, pairs[0]], first_level)
            change = _describe_change(evidence.design, pair[0], pairs[0][0])
            interactions.append(Interaction(level=level, change=change, **contrast))
    if levels := _in_order(evidence.design, key):
        groups = {level: groups[level] for level in levels if level in groups}
        effects = {level: effects[level] for level in levels if level in effects}
    return Breakdown(key=key, groups=groups, effects=effects, interaction=interactions)


def sweeps(evidence: Evidence) -> Sweeps:
    """For each key with three ordered levels or more, find the lines of arms that differ in nothing else."""
    design = evidence.design
    found = {}
    for key in () if design.spans_versions else _keys_set(design):
        arms_by_rest: dict[str, dict[float | str, str]] = {}
        for name, arm in design.arms.items():
            level = _level(arm, key)
            if _is_ordered(key, level) and evidence.results[name].trials:
                rest = digest(_other_settings(arm, key), isinstance(level, str))  # an effort is no number of tokens
                arms_by_rest.setdefault(rest, {}).setdefault(level, name)
        in_order = (sorted(arms.items(), key=lambda entry: place_of_level(entry[0])) for arms in arms_by_rest.values())
        if lines := [line for line in in_order if len(line) > 2]:
            firsts = [design.arms[line[0][1]] for line in lines]
            found[key] = {_line_label(first, firsts, key): line for first, line in zip(firsts, lines, strict=True)}
    return found


def combined_contrast(
    metric: Measure, ours: Floats, theirs: Floats, pairs: Sequence[tuple[str, str]], level: str
) -> Contrast:
    """Compare two columns that were made from these pairs of arms, whose threats the result inherits."""
    values = {"ours": ours[:, None], "theirs": theirs[:, None]}
    threats = {threat.code: threat for pair in pairs for threat in metric.find_threats(*pair)}
    combined = replace(
        metric,
        values=values,
        as_baseline=None,
        ended={name: np.ones_like(column, bool) for name, column in values.items()},
        finished=dict.fromkeys(values, min(metric.finished[name] for pair in pairs for name in pair)),
        baselines={"ours": "theirs"},
        find_threats=lambda arm, baseline: list(threats.values()),
        sequential=frozenset(["ours"] if any(name in metric.sequential for pair in pairs for name in pair) else []),
    )
    contrast = combined.contrasts()["ours"]
    contrast.baseline = level
    return contrast


def _of_differences(metric: Measure) -> Measure:
    """A difference between two scores has twice their range."""
    if not metric.scale:
        return metric
    width = metric.scale[1] - metric.scale[0]
    return replace(metric, scale=(-width, width))


def _grid(design: Design, key: str) -> Grid:
    grid: Grid = {}
    order: dict[str, int] = {}
    for name, arm in design.arms.items():
        rest = _other_settings(arm, key)
        order.setdefault(rest, len(order))
        grid.setdefault(cell_text(_level(arm, key)) or "unset", {}).setdefault(rest, name)
    return {level: dict(sorted(arms.items(), key=lambda entry: order[entry[0]])) for level, arms in grid.items()}


def _is_ordered(key: str, level: Any) -> bool:
    return type(level) in (int, float) or (key.endswith("reasoning") and level in EFFORTS)


def _in_order(design: Design, key: str) -> list[str]:
    """The names of a key's levels in their order, after `unset`. It is empty if they have no order."""
    levels = [level for arm in design.arms.values() if (level := _level(arm, key)) is not None]
    if not all(_is_ordered(key, level) for level in levels):
        return []
    return ["unset", *map(cell_text, sorted(levels, key=place_of_level))]


def _keys_set(design: Design) -> list[str]:
    return list(dict.fromkeys(key for arm in design.arms.values() for key in flatten(arm.identity)))


def _setting(arm: Arm, key: str) -> Any:
    value: Any = arm.settings
    for part in key.split("."):
        if not isinstance(value, dict | Settings):
            return None
        value = dict(value).get(part)
    return value


def _level(arm: Arm, key: str) -> Any:
    """The arm's value of a key, which is the default if it is unset. A whole section is given without defaults."""
    value = _setting(arm, key)
    if isinstance(value, list):
        return [entry.plain() if isinstance(entry, Settings) else entry for entry in value]
    plain = value.plain() if isinstance(value, Settings) else value
    return next(iter(plain.values())) if isinstance(plain, dict) and len(plain) == 1 else plain


def _default(arm: Arm, key: str) -> Any:
    value = _setting(arm, key)
    return value if isinstance(value, str | int | float) and value != "" else None


def _other_settings(arm: Arm, key: str) -> str:
    """Digest all but this key. Files are left out, since within one version a file's name settles its content."""
    flat = flatten(arm.identity)
    return digest({name: value for name, value in flat.items() if not f"{name}.".startswith((f"{key}.", "files."))})


def _describe_change(design: Design, name: str, baseline: str) -> str:
    changed = changes(design, design.arms[name], design.arms[baseline])
    return _describe({key: new for key, (_, new) in changed.items()})


def _line_label(arm: Arm, others: Sequence[Arm], swept: str) -> str:
    """Name a line by the settings that set its arms apart from those of the other lines."""
    keys = [key for other in others for key in differences(arm.identity, other.identity) if key != swept]
    return _describe({key: _level(arm, key) for key in keys})


def _describe(settings: dict[str, Any]) -> str:
    shown = {key: value for key, value in settings.items() if not key.startswith("files.")}
    return ", ".join(f"{key}={shorten(cell_text(value), 40)}" for key, value in shown.items())
