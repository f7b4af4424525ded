"""Which sections of a system prompt can go?"""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from fleetable.core.errors import InputError, shorten
from fleetable.core.yamlfile import read_yaml, write_yaml
from fleetable.study.analysis.compare import Analysis
from fleetable.study.analysis.gate import gate
from fleetable.study.run import runner
from fleetable.study.spec.arms import CONTROL, file_name
from fleetable.study.spec.design import Design

MAX_SECTIONS = 40
SHORTENED = "shortened"
NOTE = "Written by ablate:"


def sections(prompt: str) -> list[str]:
    """At Markdown headings if it has two or more, else at blank lines, else at line ends. Never inside a code fence."""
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


async def ablate(path: Path, margin: float | None, options: runner.RunOptions) -> dict[str, Any]:
    design = Design(path, [CONTROL])
    parts = sections(design.arms[CONTROL].settings.system_text(design.folder))
    margin = margin or design.settings.margin
    _check(design, parts, margin)

    async def test(removals: dict[str, Sequence[int]], *, holdout: bool = False) -> dict[str, dict[str, Any]]:
        for name, removed in removals.items():
            _write_arm(design, name, parts, removed)
        current = Design(path, list(removals), holdout=holdout)
        await runner.run(current, current.select(list(removals)), options)
        analysis = Analysis(current)
        return {name: gate(analysis, name, margin) for name in removals}

    await runner.run(design, design.select([CONTROL]), options)
    _check_room(Analysis(design), margin or 0)
    names = [file_name(" ".join(["without", str(n), *re.findall(r"\w+", part)[:3]])) for n, part in enumerate(parts, 1)]
    alone = list((await test({name: [n] for n, name in enumerate(names)})).values())
    # Two sections that say the same can each go, but not both. The likeliest to matter are put back first.
    sign = 1 if design.metric.better == "higher" else -1
    removed = sorted(
        (n for n, result in enumerate(alone) if result["passed"]),
        key=lambda n: (-sign * alone[n]["diff"], -len(parts[n])),
    )
    kept_out: list[int] = (
        removed if len(removed) > 1 and (await test({SHORTENED: removed}))[SHORTENED]["passed"] else removed[:1]
    )
    for section in removed[len(kept_out) :]:
        if (await test({SHORTENED: [*kept_out, section]}))[SHORTENED]["passed"]:
            kept_out.append(section)
    confirmed = (await test({SHORTENED: kept_out}, holdout=True))[SHORTENED] if kept_out else None
    return {
        "sections": [
            {"text": shorten(part.strip(), 200), "removed": n in kept_out, **alone[n]} for n, part in enumerate(parts)
        ],
        "characters": {"before": len(_without(parts, [])), "after": len(_without(parts, kept_out))},
        "prompt": _without(parts, kept_out),
        "holdout": confirmed,
    }


def _check(design: Design, parts: Sequence[str], margin: float | None) -> None:
    needs = {
        f"a system prompt of 2 to {MAX_SECTIONS} sections (it has {len(parts)})": 2 <= len(parts) <= MAX_SECTIONS,
        "`system` in `vary`": "system" in design.settings.vary,
        "a `margin`, the loss that you would accept": margin,
        "`dataset.holdout`, such as 0.3, to confirm the result on": design.settings.dataset.holdout,
        "a control whose file changes nothing but `system`": design.arms[CONTROL].settings.model_copy(
            update={"system": design.settings.system}
        )
        == design.settings,
    }
    if absent := [need for need, met in needs.items() if not met]:
        raise InputError(f"to ablate, the study needs {'; and '.join(absent)}.", design.file.path)


def _check_room(analysis: Analysis, margin: float) -> None:
    """If the control has no margin left to lose, every removal passes, and that says nothing of the prompt."""
    metric, mean = analysis.metric, analysis.metric.level(CONTROL)["mean"]
    worst = metric.scale[not metric.higher_is_better] if metric.scale else None
    if mean is not None and worst is not None and abs(mean - worst) <= margin:
        problem = f"the control scores {mean:.3g}, within the margin ({margin:g}) of the worst possible, {worst:g}"
        remedy = "Mend the prompt or the scorer, or use a stronger model or a smaller margin."
        raise InputError(
            f"{problem}. No removal could show a loss, so none is safe. {remedy}", analysis.design.file.path
        )


def _without(parts: Sequence[str], removed: Sequence[int]) -> str:
    return "".join(part for n, part in enumerate(parts) if n not in removed).strip()


def _write_arm(design: Design, name: str, parts: Sequence[str], removed: Sequence[int]) -> None:
    path = design.file.path.parent / "arms" / f"{name}.yaml"
    if path.exists() and not str(read_yaml(path).data.get("note")).startswith(NOTE):
        raise InputError("ablate would overwrite this arm. Rename it.", path)
    numbers = ", ".join(str(n + 1) for n in sorted(removed))
    write_yaml(path, {"note": f"{NOTE} without section {numbers}.", "system": _without(parts, removed)})
