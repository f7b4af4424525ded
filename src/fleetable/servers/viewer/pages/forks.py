"""On these pages, a person forks a trial, and reads what came of its forks."""

from contextlib import suppress
from typing import Any, NamedTuple

from fleetable.agent.transcript import fleet_events
from fleetable.apps.forks.continuation import read_continuations
from fleetable.apps.forks.fork import Fork, read_forks
from fleetable.apps.forks.load import load_fork
from fleetable.apps.forks.origin import Origin
from fleetable.apps.forks.request import CONTINUATIONS, MAX_CONTINUATIONS, ForkRequest
from fleetable.core.errors import InputError, describe
from fleetable.core.settings import validated
from fleetable.journal.records import read_trial
from fleetable.servers.viewer.trial_view import TrialView
from fleetable.servers.viewer.visit import NotFound, Page, Redirect, Visit

_FIELDS = ("agent", "turn", "find", "message", "result", "call", "with_arm", "n", "success", "scorer")
MAX_LISTED = 200


class ListedFork(NamedTuple):
    request: dict[str, Any]
    result: dict[str, Any] | None
    is_running: bool = False
    failure: str = ""


def form(visit: Visit) -> Page:
    """A step's page leads here, with the step's number. With no step, the form is that of a search."""
    trial, fields = TrialView(visit, visit.text("trial")), {"find": "yes"}
    if visit.text("step"):
        origin = Origin.load(visit.snapshot.design, trial.arm, trial.item.id, trial.epoch)
        wanted = (visit.text("agent"), visit.text("step"))
        found = [point for point in origin.turns if (point.agent, str(origin.steps[point.position].seq)) == wanted]
        if not found:
            raise NotFound("This step is no turn that a model answered, so no fork can start at it.")
        fields = {"agent": found[0].agent, "turn": str(found[0].turn)}
    return _form_page(visit, trial, fields)


def send(visit: Visit) -> Page | Redirect:
    """A fork runs only once its cost was shown. The same request names the same continuations, so none is paid twice."""
    trial = TrialView(visit, visit.text("trial"))
    fields = {key: text for key in _FIELDS if (text := visit.text(key).replace("\r\n", "\n"))}
    with suppress(InputError):  # The form says what is wrong.
        if visit.text("priced") and (fork := _load(visit, trial, fields)).id == visit.text("priced"):
            visit.viewer.forks.start(fork)
            return Redirect(f"{trial.path}/forks")
    return _form_page(visit, trial, fields)


def listed(visit: Visit) -> Page:
    trial = TrialView(visit, visit.text("trial"))
    begun = visit.viewer.forks.of_trial(trial.id)
    running = {id for id, (_, ending) in begun.items() if not ending.done()}  # first, or an ending could go unseen
    forks = {id: ListedFork(one.request, one.result) for id, one in read_forks(visit.connection, trial.id).items()}
    for id, (fork, ending) in begun.items():
        if id in running:
            forks[id] = ListedFork(fork.request.plain(), None, is_running=True)
        elif (error := ending.exception()) and not (id in forks and forks[id].result):
            forks[id] = ListedFork(fork.request.plain(), None, failure=describe(error))
        elif not error:
            forks[id] = ListedFork(fork.request.plain(), ending.result())
    values = {"trial": trial, "forks": forks, "fields": _FIELDS, "most": MAX_LISTED}
    return Page("forks", values | {"pending": bool(running)})


def continuation(visit: Visit) -> Page:
    """Show what each agent said and heard after the fork."""
    trial = TrialView(visit, visit.text("trial"))
    found = read_continuations(visit.connection).get(visit.text("id"))
    if not (found and found.origin == trial.id and trial.record):
        raise NotFound("This trial has no such continuation.")
    forked_after = trial.record.finished
    agents = {
        agent: [message for event in events if event.step.started > forked_after for message in event.messages()]
        for agent, events in fleet_events(visit.connection, found.id).items()
    }
    values = {"trial": trial, "continuation": found, "record": read_trial(visit.connection, found.id)}
    return Page("continuation", values | {"agents": {agent: said for agent, said in agents.items() if said}})


def _form_page(visit: Visit, trial: TrialView, fields: dict[str, str]) -> Page:
    fields = {"n": str(CONTINUATIONS)} | fields
    arms = [name for name in visit.snapshot.design.arms if name != trial.arm]
    values = {"trial": trial, "fields": fields, "arms": arms, "most": MAX_CONTINUATIONS, "still": True}
    try:
        fork = _load(visit, trial, fields)
        return Page("fork", values | {"id": fork.id, "estimate": fork.estimate()})
    except InputError as error:
        return Page("fork", values | {"problem": str(error)})


def _load(visit: Visit, trial: TrialView, fields: dict[str, str]) -> Fork:
    request = validated(ForkRequest, {"arm": trial.arm, "item": trial.item.id, "epoch": trial.epoch, **fields})
    return load_fork(visit.snapshot.design.file.path, request)
