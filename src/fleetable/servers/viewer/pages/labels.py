"""On these pages, raters label trials blind to their arm, and settle what they disagree on."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fleetable.core.errors import InputError
from fleetable.core.items import Row
from fleetable.core.messages import images_in
from fleetable.core.prompts import using_prompts
from fleetable.judge.judge import Case
from fleetable.judge.sheets import SETTLED
from fleetable.scoring.judge import Judged
from fleetable.servers.viewer.pages.items import task_of
from fleetable.servers.viewer.snapshot import MAX_SAMPLE
from fleetable.servers.viewer.visit import NotFound, Page, Redirect, Visit, link
from fleetable.stats import agreement
from fleetable.study.analysis import labels

SIZE = 50
MAX_NOTE = 10_000

Labels = Mapping[str, Mapping[str, Row]]
"""Labels are kept by trial and then by rater."""


def page(visit: Visit) -> Page:
    scorer, given = _scorer_and_labels(visit)
    size = visit.integer("size", SIZE, 1, MAX_SAMPLE)
    queue = labels.draw(visit.snapshot.ranked, size)
    values = {"scorer": scorer, "size": size, "queue": queue}
    if not visit.text("rater"):
        return Page("raters", values | {"raters": _progress(given, queue), "disputed": len(_open_disputes(given))})
    rater = _rater(visit)
    own = {trial: given[trial][rater] for trial in queue if rater in given.get(trial, ())}
    trial = _chosen(visit, queue, own)
    return Page("label", values | {"rater": rater, "own": own, "trial": trial} | _case(visit, trial, scorer))


def give(visit: Visit) -> Redirect:
    return _add(visit, "/label", settles=False)


def disputes(visit: Visit) -> Page:
    scorer, given = _scorer_and_labels(visit)
    places = visit.snapshot.layout.places
    queue = [trial for trial, own in given.items() if labels.is_disputed(own) and trial in places]
    settled = {trial: given[trial][SETTLED] for trial in queue if SETTLED in given[trial]}
    trial = _chosen(visit, queue, settled)
    values = {"scorer": scorer, "queue": queue, "own": settled, "trial": trial, "agreement": _agreement(given)}
    votes = [record for rater, record in given.get(trial, {}).items() if rater != SETTLED]
    scorers = sorted({str(record.get("scorer")) for record in labels.label_records(visit.snapshot.design)})
    return Page("disputes", values | {"votes": votes, "scorers": scorers} | _case(visit, trial, scorer))


def settle(visit: Visit) -> Redirect:
    return _add(visit, "/disputes", settles=True)


def _scorer_and_labels(visit: Visit) -> tuple[str, Labels]:
    """Labels may also be about a failure mode that is no scorer yet."""
    design = visit.snapshot.design
    scorer = visit.name("scorer") if visit.text("scorer") else design.metric.label
    return scorer, labels.labels_by_trial(design, scorer)


def _rater(visit: Visit) -> str:
    rater = visit.name("rater")
    if rater == SETTLED:
        raise InputError(f"`{SETTLED}` marks the labels that settle disputes. Give another name.")
    return rater


def _chosen(visit: Visit, queue: list[str], done: Mapping[str, Row]) -> str:
    asked = visit.text("trial")
    return asked if asked in queue else visit.next_to_do(queue, done)


def _case(visit: Visit, trial: str, scorer: str) -> dict[str, Any]:
    if not trial:
        return {}
    design = visit.snapshot.design
    item = visit.snapshot.layout.item(trial)
    shown, messages = labels.blind(design, item, trial, visit.connection)
    judge = next((s for s in design.settings.scorers if s.label == scorer and isinstance(s, Judged)), None)
    with using_prompts(design.prompts):
        rubrics = judge.rubrics(Case("", "", item=item.row), design.folder) if judge and judge.rubric else {}
    images = images_in(task_of(design, item))
    return {"shown": shown, "messages": messages, "criteria": rubrics, "task_images": images, "item_id": item.id}


def _add(visit: Visit, path: str, *, settles: bool) -> Redirect:
    snapshot = visit.snapshot
    trial = visit.text("trial")
    note = visit.text("note").replace("\r\n", "\n")
    rater = _rater(visit)
    scorer, _ = _scorer_and_labels(visit)
    label = visit.choice("label", ("pass", "fail"))
    if not label:
        raise InputError("A label is pass or fail.")
    if len(note) > MAX_NOTE:
        raise InputError(f"A note takes up to {MAX_NOTE:,} characters. Go back, and shorten it.")
    place = snapshot.layout.places.get(trial)
    if not place or not snapshot.evidence.results[place.arm].ended[place.row, place.epoch]:
        raise NotFound("That is no finished trial of the study as it now stands, so the label was not stored.")
    shown, _ = labels.blind(snapshot.design, snapshot.layout.item(trial), trial, visit.connection)
    by = "model" if visit.choice("by", ("person", "model")) == "model" else "person"
    labels.add_labels(snapshot.design, [(shown, label == "pass", note)], rater, by, scorer, settles=settles)
    return Redirect(link(path, rater=rater, scorer=scorer, size=visit.text("size"), by=visit.text("by"), after=trial))


def _open_disputes(given: Labels) -> list[str]:
    return [trial for trial, own in given.items() if labels.is_disputed(own) and SETTLED not in own]


def _progress(given: Labels, queue: list[str]) -> dict[str, int]:
    raters = dict.fromkeys(rater for own in given.values() for rater in own if rater != SETTLED)
    return {rater: sum(rater in given.get(trial, ()) for trial in queue) for rater in raters}


def _agreement(given: Labels) -> dict[str, Any]:
    """Measure agreement on the raters' own labels: settling a dispute doesn't make them agree."""
    raters = list(_progress(given, []))
    codes = {True: 1, False: 0, None: -1}
    rows = [[codes[labels.passed(own[rater]) if rater in own else None] for rater in raters] for own in given.values()]
    shared = [row for row in rows if len(row) - row.count(-1) > 1]
    alpha = agreement.alpha(np.array(shared), values=np.arange(2.0)) if shared else None
    return {"raters": len(raters), "trials": len(shared), "alpha": alpha}
