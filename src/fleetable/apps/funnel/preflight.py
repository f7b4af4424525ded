"""These checks find a funnel's faults before anything is spent."""

import inspect
import logging
import os

from fleetable.agent.settings import AgentSettings
from fleetable.agent.tools.tool import by_name
from fleetable.apps.funnel.settings import STAGE_FUNCTIONS, CandidateSource, Code, FunnelPlan, FunnelStage, Script
from fleetable.apps.funnel.stages.agent_caller import model_of
from fleetable.core.errors import InputError
from fleetable.core.folder import Folder
from fleetable.core.templates import columns, is_template
from fleetable.journal.budget import UNLIMITED
from fleetable.runtime.prices import UnknownPrice, check_prices

log = logging.getLogger(__name__)


def check_plan(plan: FunnelPlan, folder: Folder, settings: AgentSettings) -> None:
    for name in plan.files():
        if not is_template(name) and not name.startswith("?"):
            folder.path(name)
    for part in plan.parts():
        if isinstance(part, Code) and part.code:
            _check_function(part, folder)
        elif isinstance(part, Script) and not settings.workspace:
            _check_command(part, folder)
    hidden: set[str] = set()
    for stage in plan.stages:
        if stage.prompt:
            _check_agents(stage, folder, settings, hidden - set(plan.verify.show))
        hidden.update(stage.fields)
        if stage.kind == "rank":
            hidden.add("rank")
    _check_budgets([stage for stage in plan.stages if stage.prompt], settings)


def _check_function(part: Code, folder: Folder) -> None:
    signature = inspect.signature(STAGE_FUNCTIONS.load(part.code, folder))
    first = [] if isinstance(part, CandidateSource) else ["candidate"]
    try:
        signature.bind(*first, **part.options | (part.inputs if isinstance(part.inputs, dict) else {}))
    except TypeError as error:
        given = "the keys of `with` and `files`"
        if first:
            given = f"a candidate, and {given}"
        raise InputError(f"{part.code}{signature} is called with {given}: {error}.") from None


def _check_command(part: Script, folder: Folder) -> None:
    given = {os.path.normpath(name).partition("/")[0] for name in part.paths}
    for word in map(os.path.normpath, part.command.split()):
        if word.partition("/")[0] not in ("", *given) and os.path.isfile(folder.root / word):
            log.warning("`%s` runs in a sandbox, which has no %s. Add it to `files`.", part.command, word)


def _check_agents(stage: FunnelStage, folder: Folder, settings: AgentSettings, hidden: set[str]) -> None:
    def refuse(problem: str) -> InputError:
        return InputError(f"The stage `{stage.name}`: {problem}")

    task = stage.prompt if isinstance(stage.prompt, str) else folder.text(stage.prompt.file)
    try:
        named = columns(task) | columns(stage.show)
    except ValueError as error:
        raise refuse(f"`prompt`: {error}.") from None
    if is_template(task) and (stage.batch not in (None, 1) or stage.is_pairwise or stage.show):
        raise refuse("its `prompt` is a template, which fits one candidate. Move that part of it to `show`.")
    if stage.kind == "report" and (leaked := named & hidden):
        raise refuse(
            f"a dossier goes to the verifier, who doesn't see `{min(leaked)}`. If that is no score, add it to `verify.show`."
        )
    tools = settings.tools if stage.tools is None else stage.tools
    by_name([tool for source in tools for tool in source.check(folder, settings)])
    if tools and stage.budget and not stage.run_tokens:
        raise refuse("agents with tools can take many turns, so its `budget` needs `run_tokens`, a cap on one run.")
    models = [model_of(stage, settings)]
    if stage.supervisor and stage.supervisor.model:
        models.append(stage.supervisor.model)
    try:
        check_prices(settings.limits, models)
        check_prices(stage.budget or UNLIMITED, models, section="budget")
    except UnknownPrice as error:
        raise refuse(error.problem) from None


def _check_budgets(stages: list[FunnelStage], settings: AgentSettings) -> None:
    for unit in ("usd", "tokens"):
        cap = getattr(settings.limits, unit)
        shares = [stage.budget and getattr(stage.budget, unit) for stage in stages[:-1]]
        if cap is not None and shares and (None in shares or sum(share or 0 for share in shares) >= cap):
            log.warning("Early stages could spend all of `limits.%s`. Give each a smaller `budget.%s`.", unit, unit)
