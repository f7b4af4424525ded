"""`ablate` finds the sections of a system prompt that can go."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fleetable.core.errors import InputError, Stopped, shorten
from fleetable.core.records import Record
from fleetable.core.yamlfile import read_yaml, write_yaml
from fleetable.report.gate import gate
from fleetable.study.analysis.evidence import Evidence, look_at
from fleetable.study.analysis.gate import GateResult, check_allowed
from fleetable.study.run import runner
from fleetable.study.spec.arms import CONTROL, file_name
from fleetable.study.spec.design import Design

MAX_SECTIONS = 40
SHORTENED = "shortened"
NOTE = "Written by ablate:"


class Ablation(Record):
    """What `ablate --json` prints."""

    sections: list[dict[str, Any]]
    """Each has its `text`, whether it was `removed`, and the fields of the gate's result without it alone."""
    characters: dict[str, int]
    prompt: str
    holdout: GateResult | None


def sections(prompt: str) -> list[str]:
    """Split a prompt at Markdown headings, or else at blank lines, or else at line ends, but never in a code fence."""
    lines, fenced, inside = prompt.strip().splitlines(), [], False
    for line in lines:
        fenced.append(inside)
        inside ^= line.lstrip().startswith("```")
    rules: list[Callable[[int], object]] = [
        lambda n: re.match(r"#{1,6} ", lines[n]),
        lambda n: not lines[n - 1].strip(),
        lambda n: True,
    ]
    for starts_one in rules:
        starts = [0, *(n for n in range(1, len(lines)) if lines[n].strip() and not fenced[n] and starts_one(n))]
        if len(starts) > 1:
            return [
                "\n".join(lines[start:end]) + "\n" for start, end in zip(starts, [*starts[1:], len(lines)], strict=True)
            ]
    return [prompt]


async def ablate(path: Path, margin: float | None, options: runner.RunOptions, allow: Collection[str] = ()) -> Ablation:
    """Gate the removal of each section, and confirm the shorter prompt on the holdout. `allow` is as for the gate."""
    check_allowed(allow)
    design = Design.load(path, [CONTROL])
    parts = sections(design.arms[CONTROL].settings.system_text(design.folder))
    margin = margin or design.settings.margin
    _check(design, parts, margin)
    design.check_margin(margin, design.metric.scale)
    _ = replace(design, holdout=True).items  # an empty holdout is refused before anything is paid for
    options = replace(options, retry=True)

    async def test(removals: dict[str, Sequence[int]], *, holdout: bool = False) -> list[GateResult]:
        for name, removed in removals.items():
            _write_arm(design, name, parts, removed)
        current = Design.load(path, list(removals), holdout=holdout)
        await runner.run(current, current.select(list(removals)), options)
        evidence = look_at(current)
        results = [gate(evidence, name, margin, allow) for name in removals]
        for result in results:
            _stop_if_undecided(result)
        return results

    async def can_go_together(removed: Sequence[int]) -> bool:
        (result,) = await test({SHORTENED: removed})
        return result.passed

    await runner.run(design, design.select([CONTROL]), options)
    _check_room(Evidence(design), margin or 0)
    names = [file_name(" ".join(["without", str(n), *re.findall(r"\w+", part)[:3]])) for n, part in enumerate(parts, 1)]
    alone = await test({name: [n] for n, name in enumerate(names)})
    # Two sections that say the same can each go, but not both. The likeliest to matter are put back first.
    sign = 1 if design.metric.better == "higher" else -1
    candidates = sorted(
        (n for n, result in enumerate(alone) if result.passed),
        key=lambda n: (-sign * (alone[n].diff or 0), -len(parts[n])),
    )
    removed = candidates[:1]
    if len(candidates) > 1 and await can_go_together(candidates):
        removed = candidates
    for section in candidates[len(removed) :]:
        if await can_go_together([*removed, section]):
            removed.append(section)
    confirmed = None
    if removed:
        (confirmed,) = await test({SHORTENED: removed}, holdout=True)
    return Ablation(
        sections=[
            {"text": shorten(part.strip(), 200), "removed": n in removed, **alone[n]} for n, part in enumerate(parts)
        ],
        characters={"before": len(_without(parts, [])), "after": len(_without(parts, removed))},
        prompt=_without(parts, removed),
        holdout=confirmed,
    )


def _stop_if_undecided(result: GateResult) -> None:
    """A lost trial is no sign that a section matters."""
    if "missing" in result.blocked_by:
        raise Stopped(
            f"{result.missing:,} trials of {result.arm} and {result.baseline} were lost or have no score, and they could "
            "decide whether a section can go. The same command tries them again, and `--allow missing` leaves them out."
        )


def _check(design: Design, parts: Sequence[str], margin: float | None) -> None:
    control = design.arms[CONTROL].settings.model_copy(update={"system": design.settings.system})
    needs = {
        f"a system prompt of 2 to {MAX_SECTIONS} sections (it has {len(parts)})": 2 <= len(parts) <= MAX_SECTIONS,
        "`system` in `vary`": "system" in design.settings.vary,
        "a `margin`, the loss that you would accept": margin,
        "`dataset.holdout`, such as 0.3, to confirm the result on": design.settings.dataset.holdout,
        "a control whose file changes nothing but `system`": control == design.settings,
    }
    if absent := [need for need, met in needs.items() if not met]:
        raise InputError(f"to ablate, the study needs {'; and '.join(absent)}.", design.file.path)


def _check_room(evidence: Evidence, margin: float) -> None:
    """If the control has no margin left to lose, every removal passes, and that says nothing of the prompt."""
    metric, mean = evidence.metric, evidence.metric.mean(CONTROL)
    if mean is None or metric.scale is None:
        return
    worst = min(metric.scale) if metric.higher_is_better else max(metric.scale)
    if abs(mean - worst) <= margin:
        problem = f"the control scores {mean:.3g}, within the margin ({margin:g}) of the worst possible, {worst:g}"
        remedy = "Mend the prompt or the scorer, or use a stronger model or a smaller margin."
        raise InputError(
            f"{problem}. No removal could show a loss, so none is safe. {remedy}", evidence.design.file.path
        )


def _without(parts: Sequence[str], removed: Sequence[int]) -> str:
    return "".join(part for n, part in enumerate(parts) if n not in removed).strip()


def _write_arm(design: Design, name: str, parts: Sequence[str], removed: Sequence[int]) -> None:
    path = design.file.path.parent / "arms" / f"{name}.yaml"
    if path.exists() and not str(read_yaml(path).data.get("note")).startswith(NOTE):
        raise InputError("ablate would overwrite this arm. Rename it.", path)
    numbers = ", ".join(str(n + 1) for n in sorted(removed))
    write_yaml(path, {"note": f"{NOTE} without section {numbers}.", "system": _without(parts, removed)})
