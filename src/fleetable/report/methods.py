"""A paragraph on a study's methods, for a paper. It says only what the settings and the evidence show."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import PurePath

import numpy as np

from fleetable.core.outcomes import LOST
from fleetable.core.registry import is_file_reference
from fleetable.models.settings import ModelSettings
from fleetable.report import numbers
from fleetable.scoring.judge import Judged
from fleetable.scoring.scorer import Scorer
from fleetable.study.analysis.evidence import Evidence
from fleetable.study.analysis.records import Comparison, Contrast
from fleetable.study.spec.arms import CONTROL
from fleetable.study.spec.data.settings import HUB
from fleetable.study.spec.design import Design

_MAX_NAMED = 6
_TESTS = {
    "mcnemar": "the exact McNemar test with Tango's score interval",
    "t": "Student's paired t-test",
    "cr2": "a paired t-test with cluster-robust (CR2) standard errors and Satterthwaite's degrees of freedom",
    "sequential": "a betting confidence sequence (Waudby-Smith and Ramdas), which stays valid under early stopping",
}
_CORRECTIONS = {"rogan-gladen": "Rogan-Gladen", "prediction-powered": "prediction-powered inference"}
_SAMPLING = {
    "temperature": "temperature",
    "top_p": "top-p",
    "max_tokens": "token limit",
    "reasoning": "reasoning",
    "seed": "seed",
}


def paragraph(evidence: Evidence, comparison: Comparison) -> str:
    contrasts = {name: arm.vs_control for name, arm in comparison.arms.items() if arm.vs_control and arm.trials}
    sentences = [
        *_design(evidence, comparison, contrasts),
        *_agents(evidence),
        *_scoring(evidence.design, comparison),
        *_statistics(comparison, contrasts),
        *_missing_trials(evidence, comparison),
        *_threats(contrasts),
        *_provenance(evidence, comparison),
    ]
    return " ".join(sentences)


def _is_imported(design: Design) -> bool:
    return all(arm.settings.fleet.is_imported for arm in design.arms.values())


def _design(evidence: Evidence, comparison: Comparison, contrasts: dict[str, Contrast]) -> Iterator[str]:
    design = evidence.design
    dataset = design.settings.dataset
    items = numbers.counted(comparison.item_count, "item") + _source(design)
    if evidence.clusters is not None:
        items += f", in {numbers.counted(int(evidence.clusters.max()) + 1, 'cluster')}"
    if contrasts:
        others = [f"{name} with {one.baseline}" for name, one in contrasts.items() if one.baseline != CONTROL]
        named = f" ({_listed(contrasts)})" if len(contrasts) <= _MAX_NAMED else ""
        baseline = "their baselines" if others else "a control"
        yield f"We compared {numbers.counted(len(contrasts), 'arm')}{named} with {baseline} on the same {items}."
        if others:
            yield f"We compared {_listed(others)}, and any other arm with the control."
    else:
        yield f"We evaluated one configuration on {items}."
    if dataset.limit and len(design.all_items) == dataset.limit:
        yield f"The items were a seeded random sample (seed {dataset.seed})."
    if dataset.holdout:
        yield f"A further {len(design.all_items) - len(design.items):,} items were held out, and are not reported here."
    keys = {key for name in contrasts for key in comparison.arms[name].changes if not key.startswith("files.")}
    if keys and not _is_imported(design):
        yield f"The arms differed only in these settings: {_listed(sorted(keys))}."
    if comparison.epochs > 1:
        yield f"Each item was run {comparison.epochs} times, and its scores were averaged."
    if contrasts and design.shares_steps:
        yield "An arm reused its baseline's model replies for as long as their requests were identical (common random numbers)."


def _source(design: Design) -> str:
    dataset = design.settings.dataset
    if task := design.settings.task:
        return f" of the task {PurePath(next(iter(task.plain().values()))).name}"
    if dataset.seeds or _is_imported(design):
        return ""
    if not dataset.path.startswith(HUB):
        return f" from {PurePath(dataset.path).name}"
    parts = {"configuration": dataset.config, "split": dataset.split, "revision": dataset.revision}
    details = ", ".join(f"{name} {value}" for name, value in parts.items() if value)
    return f" from {dataset.path.removeprefix(HUB)}" + (f" ({details})" if details else "")


def _agents(evidence: Evidence) -> Iterator[str]:
    design = evidence.design
    if _is_imported(design):
        yield "The trials were run with another tool, and their results imported."
        return
    settings = design.arms[CONTROL].settings
    parts = [_model(settings.model)] if settings.model else []
    if not settings.fleet.is_one_agent:
        parts.append(f"the fleet {settings.fleet.kind}")
    if settings.tools:
        parts.append(numbers.counted(len(settings.tools), "source") + " of tools")
    if settings.dataset.examples and settings.dataset.shots != 0:
        parts.append(numbers.counted(settings.dataset.shots or settings.dataset.examples.n, "solved example"))
    subject = "The control" if evidence.baselines else "It"
    yield f"{subject} used {_listed(parts)}."
    for name, results in evidence.results.items():
        model = results.arm.settings.model
        if results.trials and model and (not settings.model or model.name != settings.model.name):
            yield f"The arm {name} used {_model(model)}."


def _model(model: ModelSettings) -> str:
    sampling = [
        f"{word} {value:g}" if isinstance(value, float) else f"{word} {value}"
        for key, word in _SAMPLING.items()
        if (value := getattr(model, key)) is not None
    ]
    return f"{model.name} ({', '.join(sampling) or 'default sampling settings'})"


def _scoring(design: Design, comparison: Comparison) -> Iterator[str]:
    kind = "a pass rate" if comparison.is_rate else "a mean score"
    yield f"The metric was {comparison.metric}, {kind} from {_scorer(design.metric)}; {comparison.better} is better."
    if methods := sorted({_CORRECTIONS[arm.corrected.method] for arm in comparison.arms.values() if arm.corrected}):
        yield f"We also report rates corrected for the judge's errors ({_listed(methods)}); verdicts rest on the uncorrected ones."


def _scorer(scorer: Scorer) -> str:
    if isinstance(scorer, Judged):
        order = ", which compared each answer with the baseline's in both orders" if scorer.pairwise else ""
        return f"a model judge ({_listed(model.name for model in scorer.models)}) that was blind to the arm{order}"
    if scorer.is_imported:
        return "the imported scores"
    return "our own scoring function" if is_file_reference(scorer.kind) else f"the {scorer.kind} scorer"


def _statistics(comparison: Comparison, contrasts: dict[str, Contrast]) -> Iterator[str]:
    tests = [
        _TESTS.get(method, method)
        for method in dict.fromkeys(one.method for one in contrasts.values())
        if method != "none"
    ]
    if not tests:
        yield "The item was the unit of analysis, and intervals are 95%."
        return
    yield f"Differences were paired by item, with 95% intervals, and tested with {', or else '.join(tests)}."
    if comparison.arms_tried > 1:
        methods = {"Bonferroni's" if one.method == "sequential" else "Holm's" for one in contrasts.values()}
        family = f"the {comparison.arms_tried} arms that were tried on this version of the study"
        yield f"P-values were adjusted by {_listed(sorted(methods))} method over {family}, and judged at 0.05."
    if comparison.margin:
        margin = numbers.margin(comparison.margin, comparison.is_rate)
        yield f"An arm counted as equivalent if its interval lay within a margin of {margin}."
    if comparison.trends:
        keys = _listed(dict.fromkeys(trend.key for trend in comparison.trends))
        yield f"For a trend in {keys}, we tested the mean of each item's least-squares slope over the ranks of the levels."


def _missing_trials(evidence: Evidence, comparison: Comparison) -> Iterator[str]:
    arms = list({evidence.design.arms[name].id: arm for name, arm in comparison.arms.items() if arm.trials}.values())
    outcomes = sum((Counter(arm.outcomes) for arm in arms), Counter[str]())
    lost = sum(count for outcome, count in outcomes.items() if outcome in LOST)
    if unscored := sum(arm.counted - arm.scored for arm in arms):
        cause = f" ({lost:,} were lost to a server or the harness)" if lost else ""
        yield f"Of {outcomes.total():,} trials, {unscored:,} had no score{cause}; these were treated as missing, not as failures."
    elif arms:
        yield f"No score was missing among {numbers.counted(sum(arm.counted for arm in arms), 'trial')}."
    if cut_short := outcomes.total() - lost - outcomes["completed"]:
        yield f"Trials that ended at a limit or in a refusal ({cut_short:,}) were scored on what they had produced."
    if pending := sum(arm.pending for arm in arms):
        yield f"Another {pending:,} trials were not run, so results rest on the finished start of a seeded order of the items."


def _threats(contrasts: dict[str, Contrast]) -> Iterator[str]:
    for name, contrast in contrasts.items():
        for threat in contrast.threats_to_verdict:
            yield f"A caveat applies to {name}: {threat.text[0].lower()}{threat.text[1:]}"


def _provenance(evidence: Evidence, comparison: Comparison) -> Iterator[str]:
    code = sorted({str(code) for results in evidence.results.values() for code in results.code})
    times = np.concatenate([results.end_times[results.ended] for results in evidence.results.values()])
    if not code or not len(times):
        return
    version = f"(study version {comparison.version[:8]})"
    if _is_imported(evidence.design):
        yield f"The analysis used {code[-1].partition(',')[0]} {version}."
        return
    first, last = (numbers.day(float(time)) for time in (times.min(), times.max()))
    when = f"on {first}" if first == last else f"from {first} to {last}"
    yield f"The trials ran {when} with {'; and with '.join(code)} {version}."


def _listed(words: Iterable[str]) -> str:
    *others, last = list(words) or [""]
    return f"{', '.join(others)} and {last}" if others else last
