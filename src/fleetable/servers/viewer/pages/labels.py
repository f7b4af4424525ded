"""On these pages, raters label trials blind to their arm, and settle what they disagree on."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from fleetable.core.errors import InputError
from fleetable.core.messages import images_in
from fleetable.core.prompts import using_prompts
from fleetable.judge.judge import Case
from fleetable.judge.label_log import SETTLED, TrialLabels, passed, subject_of
from fleetable.scoring.judge import Judged
from fleetable.servers.viewer.pages.items import task_of
from fleetable.servers.viewer.visit import NotFound, Page, Redirect, Visit, link
from fleetable.stats import agreement
from fleetable.study.analysis import labels

MAX_SAMPLE = 1000
MAX_NOTE = 10_000

Labels = Mapping[str, TrialLabels]


def page(visit: Visit) -> Page:
    design, pool = visit.snapshot.design, visit.snapshot.pool
    subject = _subject(visit)
    given, _ = _current_labels(visit, subject)
    sample, size = labels.sample_of(design, subject, pool), _size(visit)
    queue = sample.trials(size)
    values = {"scorer": subject, "size": size or sample.size, "queue": queue}
    if not visit.text("rater"):
        values |= {"raters": _progress(given, queue), "subjects": _subjects(visit)}
        return Page("raters", values | {"disputed": sum(o.is_disputed and not o.settlement for o in given.values())})
    rater = _rater(visit)
    own = {trial: one.votes[rater.name] for trial, one in given.items() if rater.name in one.votes}
    trial = _chosen(visit, queue, own, pool.arm_of)
    found = given.get(trial, TrialLabels())
    return Page(
        "label",
        values
        | _case(visit, trial, subject)
        | {
            "rater": rater,
            "own": {one: own[one] for one in queue if one in own},
            "seen": found.version(rater.name),
            "history": [record for record in found.history if record["rater"] == rater.name],
            "can_grow": len(queue) < min(len(pool.arm_of), MAX_SAMPLE),
        },
    )


def give(visit: Visit) -> Redirect:
    answer, size = _answer(visit, settles=False), _size(visit)
    design, pool = visit.snapshot.design, visit.snapshot.pool
    labels.add_answer(design, answer, pool, size)
    if size and size >= labels.sample_of(design, answer.subject, pool).size:
        size = None  # The sample is fixed now, and must not grow with the run.
    return Redirect(
        link("/label", rater=answer.rater.name, scorer=answer.subject, size=size, after=visit.text("trial"))
    )


def disputes(visit: Visit) -> Page:
    subject = _subject(visit)
    given, elsewhere = _current_labels(visit, subject)
    queue = [trial for trial, one in given.items() if one.is_disputed or one.settlement]
    settled = {trial: one.settlement for trial, one in given.items() if one.settlement}
    trial = _chosen(visit, queue, settled, given)
    found = given.get(trial, TrialLabels())
    return Page(
        "disputes",
        _case(visit, trial, subject)
        | {
            "scorer": subject,
            "subjects": _subjects(visit),
            "queue": queue,
            "own": settled,
            "found": found,
            "seen": found.version(SETTLED),
            "history": found.history,
            "agreement": _agreement(given),
            "elsewhere": elsewhere,
        },
    )


def settle(visit: Visit) -> Redirect:
    answer = _answer(visit, settles=True)
    labels.add_answer(visit.snapshot.design, answer, visit.snapshot.pool, None)
    return Redirect(link("/disputes", scorer=answer.subject, after=visit.text("trial")))


def _subject(visit: Visit) -> str:
    return visit.name("scorer") if visit.text("scorer") else visit.snapshot.design.metric.label


def _subjects(visit: Visit) -> list[str]:
    return sorted(set(map(subject_of, labels.label_records(visit.snapshot.design))) - {""})


def _size(visit: Visit) -> int | None:
    return visit.integer("size", 1, 1, MAX_SAMPLE) if visit.text("size") else None


def _rater(visit: Visit) -> labels.Rater:
    kinds: dict[str, labels.RaterKind] = {"person": "person", "model": "model"}
    return labels.rater_of(visit.snapshot.design, visit.name("rater"), kinds.get(visit.choice("by", kinds)))


def _current_labels(visit: Visit, subject: str) -> tuple[Labels, int]:
    """Give the labels on the study as it now stands, and the number of other trials that have some."""
    given = labels.labels_by_trial(visit.snapshot.design, subject)
    current = {trial: own for trial, own in given.items() if trial in visit.snapshot.layout.places}
    return current, len(given) - len(current)


def _chosen(visit: Visit, queue: list[str], done: Collection[str], known: Collection[str]) -> str:
    """A page shows the trial that its address names, so one that has left the queue is put back at its end."""
    asked = visit.text("trial")
    if asked and asked not in queue:
        if asked not in known:
            raise NotFound("That trial is not here to be labelled. Its arm or its item may have been edited.")
        queue.append(asked)
    return asked or visit.next_to_do(queue, done)


def _case(visit: Visit, trial: str, subject: str) -> dict[str, Any]:
    if not trial:
        return {"trial": ""}
    design = visit.snapshot.design
    item = visit.snapshot.layout.item(trial)
    shown, messages = labels.blind(design, item, trial, visit.connection)
    judge = next((s for s in design.settings.scorers if s.label == subject and isinstance(s, Judged)), None)
    with using_prompts(design.prompts):
        rubrics = judge.rubrics(Case("", "", item=item.row), design.folder) if judge and judge.rubric else {}
    return {
        "trial": trial,
        "address": visit.here(trial=trial, after=None),
        "shown": shown,
        "messages": messages,
        "criteria": rubrics,
        "task_images": images_in(task_of(design, item)),
        "item_id": item.id,
    }


def _answer(visit: Visit, *, settles: bool) -> labels.Answer:
    snapshot = visit.snapshot
    trial, note, rater = visit.text("trial"), visit.text("note").replace("\r\n", "\n"), _rater(visit)
    label = visit.choice("label", ("pass", "fail"))
    if not label:
        raise InputError("A label is pass or fail.")
    if len(note) > MAX_NOTE:
        raise InputError(f"A note takes up to {MAX_NOTE:,} characters. Shorten it.")
    place = snapshot.layout.places.get(trial)
    if not place or not snapshot.evidence.results[place.arm].ended[place.row, place.epoch]:
        raise NotFound("That is no finished trial of the study as it now stands, so the label was not stored.")
    shown, _ = labels.blind(snapshot.design, snapshot.layout.item(trial), trial, visit.connection)
    return labels.Answer(shown, label == "pass", note, rater, _subject(visit), settles, visit.seen)


def _progress(given: Labels, queue: list[str]) -> dict[str, int]:
    raters = dict.fromkeys(rater for one in given.values() for rater in one.votes)
    return {rater: sum(rater in given[trial].votes for trial in queue if trial in given) for rater in raters}


def _agreement(given: Labels) -> dict[str, Any]:
    """Measure agreement on the raters' own labels: settling a dispute doesn't make them agree."""
    raters = list(_progress(given, []))
    codes = {True: 1, False: 0, None: -1}
    rows = [[codes[passed(one.votes[r]) if r in one.votes else None] for r in raters] for one in given.values()]
    shared = [row for row in rows if len(row) - row.count(-1) > 1]
    alpha = agreement.alpha(np.array(shared), values=np.arange(2.0)) if shared else None
    disputed = sum(one.is_disputed for one in given.values())
    return {"raters": len(raters), "trials": len(shared), "disputed": disputed, "alpha": alpha}
