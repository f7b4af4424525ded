"""A comparison as tables of text. The terminal and the page show the same ones."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fleetable.core.errors import shorten
from fleetable.study.analysis import words

Comparison = Mapping[str, Any]


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def tables(comparison: Comparison) -> Iterator[Table]:
    yield _main(comparison)
    ran = {name: arm for name, arm in comparison["arms"].items() if arm["trials"] or name == comparison["control"]}
    comparison = {**comparison, "arms": ran}
    for label in list(comparison["arms"][comparison["control"]]["scores"])[1:]:
        yield _other_score(comparison, label)
    yield from _judges(comparison)
    if repeats := comparison["arms"][comparison["control"]]["repeats"]:
        yield _breakdown(
            "repeated tries",
            {k: {name: arm["repeats"][k] for name, arm in comparison["arms"].items()} for k in repeats},
            True,
        )
    if "by" in comparison:
        yield from _by(comparison["by"], comparison["is_rate"])
    yield _costs(comparison)
    yield from _fleets({name: arm["fleet"] for name, arm in ran.items() if arm["trials"]})
    if any(set(arm["outcomes"]) - {"completed"} for arm in comparison["arms"].values()):
        yield _outcomes(comparison)
    if rows := [
        [name, *(str(arm["denied"].get(key, 0)) for key in ("policy", "auto"))]
        for name, arm in comparison["arms"].items()
        if arm["denied"]
    ]:
        yield Table("tool calls denied", ["arm", "by policy", "by auto mode"], rows)
    if any(arm["fidelity"] for arm in comparison["arms"].values()):
        yield _fidelity(comparison)


def _main(comparison: Comparison) -> Table:
    rate, rows = comparison["is_rate"], []
    for name, arm in comparison["arms"].items():
        versus = arm["vs_control"] or {}
        count = f"{arm['scored']:,}/{arm['trials'] + arm['pending']:,}"
        p = words.p_value(versus["p_adjusted"]) if versus else ""
        rows.append(
            [
                name,
                count,
                words.estimate(arm, rate),
                words.estimate(versus, rate) if versus else "",
                p,
                versus.get("verdict", "") if arm["trials"] else "not run",
            ]
        )
    return Table(
        f"{comparison['metric']} ({comparison['better']} is better)",
        ["arm", "scored", "mean [95%]", "difference [95%]", "p (Holm)", "verdict"],
        rows,
    )


def _other_score(comparison: Comparison, label: str) -> Table:
    rows = []
    for name, arm in comparison["arms"].items():
        entry, versus = arm["scores"][label], arm["scores"][label]["vs_control"]
        rate = entry["is_rate"]
        difference = [words.estimate(versus, rate), versus["verdict"]] if versus else ["", ""]
        rows.append([name, f"{entry['scored']:,}", words.estimate(entry, rate), *difference])
    return Table(label, ["arm", "scored", "mean [95%]", "difference [95%]", "verdict"], rows)


def _costs(comparison: Comparison) -> Table:
    arms, rows = comparison["arms"], []
    judged = any(arm["judging"]["tokens"] for arm in arms.values())
    for name, arm in arms.items():
        row = [name, words.money(arm["usd"]) if arm["trials"] else words.NONE]
        for unit in ("tokens", "seconds"):
            entry = arm["per_trial"][unit]
            row.append(
                words.number(entry["mean"])
                + (f"  {words.estimate(entry['vs_control'])}" if entry["vs_control"] else "")
            )
        rows.append(row + [f"{arm['judging']['tokens']:,} tokens, {words.money(arm['judging']['usd'])}"] * judged)
    return Table(
        "cost",
        ["arm", "total", "tokens a trial, difference", "seconds a trial, difference", *["judging"] * judged],
        rows,
    )


def _outcomes(comparison: Comparison) -> Table:
    rows = []
    for name, arm in comparison["arms"].items():
        missing = arm["bounds"] and arm["scored"] < arm["trials"]
        bounds = " to ".join(words.number(end, comparison["is_rate"]) for end in arm["bounds"]) if missing else ""
        blamed = [f"{arm['blame'].get(blame, 0):,}" for blame in ("agent", "stack", "harness")]
        rows.append([name, ", ".join(f"{n:,} {outcome}" for outcome, n in arm["outcomes"].items()), *blamed, bounds])
    return Table("outcomes, and whose fault", ["arm", "outcomes", "agent", "stack", "harness", "bounds"], rows)


def _fidelity(comparison: Comparison) -> Table:
    rows = []
    for name, arm in comparison["arms"].items():
        if found := arm["fidelity"]:
            shares = (words.number(found[key], rate=True) for key in ("per_episode", "pooled", "non_termination"))
            rows.append([name, *shares, ", ".join(f"{count:,} {kind}" for kind, count in found["turns"].items())])
    return Table("valid tool calls", ["arm", "per episode", "pooled", "never ended", "turns"], rows)


def _judges(comparison: Comparison) -> Iterator[Table]:
    for label in comparison["arms"][comparison["control"]]["scores"]:
        entries = {name: arm["scores"][label] for name, arm in comparison["arms"].items()}
        rows = [
            [
                name,
                words.estimate(e, True),
                words.estimate(e["corrected"], True),
                words.estimate((e["vs_control"] or {}).get("corrected"), True),
                e["corrected"]["method"],
            ]
            for name, e in entries.items()
            if "corrected" in e
        ]
        if rows:
            yield Table(
                f"{label}, corrected for the judge's errors",
                ["arm", "as judged", "corrected", "difference", "method"],
                rows,
            )
        if rows := [[name, words.number(e["consistency"], True)] for name, e in entries.items() if "consistency" in e]:
            yield Table(f"{label}: the same verdict in both orders", ["arm", "share"], rows)


def _fleets(fleets: Mapping[str, Any]) -> Iterator[Table]:
    if any(fleet["kind"] not in ("solo", "recorded") for fleet in fleets.values()):
        rows = [
            [
                name,
                ", ".join(f"{role} {tokens:,}" for role, tokens in fleet["tokens_by_role"].items()),
                words.number(fleet["coordination"], rate=True),
                *(words.number(fleet[key]) for key in ("critical_path", "wall_clock")),
            ]
            for name, fleet in fleets.items()
        ]
        yield Table("fleets", ["arm", "tokens by role", "coordination", "critical path, s", "wall clock, s"], rows)
    for part, title in (("accounts", "the fleets' own figures, for a trial"), ("findings", "verified findings")):
        figures = {name: fleet[part] or {} for name, fleet in fleets.items()}
        if keys := dict.fromkeys(key for own in figures.values() for key in own):
            rows = [[key.replace("_", " "), *(words.number(own.get(key)) for own in figures.values())] for key in keys]
            yield Table(title, ["", *figures], rows)


def _by(by: Mapping[str, Any], rate: bool) -> Iterator[Table]:
    key, groups = by["key"], {shorten(level, 60): arms for level, arms in by["groups"].items()}
    yield _breakdown(f"by {key}", groups if len(groups) == len(by["groups"]) else by["groups"], rate)
    rows = [
        [shorten(level, 60), shorten(entry["baseline"], 60), words.estimate(entry, rate), entry["verdict"]]
        for level, entry in by.get("effects", {}).items()
    ]
    if rows:
        yield Table(
            f"the effect of {key}, over the other changes", ["level", "against", "difference [95%]", "verdict"], rows
        )
    rows = [
        [e["change"], shorten(e["level"], 60), shorten(e["baseline"], 60), words.estimate(e, rate), e["verdict"]]
        for e in by.get("interaction", ())
    ]
    if rows:
        yield Table("interaction", ["the effect of", f"at {key}", "less that at", "difference [95%]", "verdict"], rows)


def _breakdown(title: str, groups: Mapping[str, Mapping[str, Any]], rate: bool) -> Table:
    rows = []
    for group, arms in groups.items():
        for name, entry in arms.items():
            difference = (
                [words.estimate(entry["vs_control"], rate), entry["vs_control"]["verdict"]]
                if entry["vs_control"]
                else ["", ""]
            )
            rows.append([group, name, f"{entry['scored']:,}", words.estimate(entry, rate), *difference])
    return Table(title, ["group", "arm", "scored", "mean [95%]", "difference [95%]", "verdict"], rows)
