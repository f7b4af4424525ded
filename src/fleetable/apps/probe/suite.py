"""All checks on each stack, and the settings that follow from them."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, get_args

from fleetable.apps.probe.checks import Checks, Finding, stack_fault
from fleetable.core.errors import Stopped
from fleetable.core.outcomes import Ended
from fleetable.journal.budget import UNLIMITED, Budget
from fleetable.models.settings import ModelSettings
from fleetable.models.tool_modes import ToolMode
from fleetable.runtime.runtime import Runtime, open_temporary_runtime

log = logging.getLogger(__name__)

MODES: tuple[str, ...] = get_args(ToolMode)


async def probe(models: Sequence[ModelSettings], long_prompt: int, budget: Budget = UNLIMITED) -> list[dict[str, Any]]:
    """One stack after another, since local ones share the machine."""
    async with open_temporary_runtime(budget, models) as runtime:
        return [await _probe_one(runtime, model, long_prompt) for model in models]


def _plan(checks: Checks, long_prompt: int) -> dict[str, Callable[[], Awaitable[Finding]]]:
    plan: dict[str, Callable[[], Awaitable[Finding]]] = {
        "answers": checks.answers,
        "usage": checks.usage,
        "streaming": checks.streaming,
    }
    plan |= {"tools in prompt": checks.tools_reach_the_prompt, "JSON schema": checks.schema}
    for mode in MODES:
        plan[f"{mode}: one call"] = partial(checks.calls, mode, ["paris"])
        plan[f"{mode}: parallel calls"] = partial(checks.calls, mode, ["paris", "tokyo"])
        plan[f"{mode}: result round trip"] = partial(checks.round_trip, mode)
    plan["streamed call"] = partial(checks.calls, "native", ["paris"], stream=True)
    return plan | {
        "cut-off reply": checks.cut_off,
        "long prompt": partial(checks.long_prompt, long_prompt),
        "unknown model": checks.unknown_name,
    }


async def _probe_one(runtime: Runtime, model: ModelSettings, long_prompt: int) -> dict[str, Any]:
    log.info("Probing %s%s.", model.name, f" at {model.base_url}" * bool(model.base_url))
    checks, found = Checks(runtime, model), {}
    for name, check in _plan(checks, long_prompt).items():
        try:
            found[name] = await check()
        except Ended as failure:
            found[name] = stack_fault(failure.detail)
        except Stopped as stop:
            found[name] = stack_fault(str(stop).partition("\n")[0])
            break
        if checks.first is None:
            break
    _blame_the_stack_where_due(found)
    stack = checks.first.stack if checks.first else None
    return {
        "model": model.name,
        "base_url": model.base_url,
        "stack": stack and {"protocol": stack.protocol, "server": stack.server, "model": stack.model},
        "checks": {name: finding._asdict() for name, finding in found.items()},
        "recommended": _recommend(found) if "unknown model" in found else None,
    }


def _blame_the_stack_where_due(found: dict[str, Finding]) -> None:
    """A model can't be blamed for a mode that the server doesn't carry out."""
    causes = {"constrained": "JSON schema", "native": "tools in prompt", "hint": "tools in prompt"}
    for name, finding in found.items():
        cause = found.get(causes.get(name.partition(":")[0], ""))
        if finding.fault == "model" and cause and cause.status == "fail":
            found[name] = stack_fault(cause.detail)
    if (
        "streamed call" in found
        and found["streamed call"].fault == "model"
        and found["native: one call"].status == "pass"
    ):
        found["streamed call"] = stack_fault(f"the same call works unstreamed; {found['streamed call'].detail}")


def _recommend(found: dict[str, Finding]) -> dict[str, Any]:
    def merit(mode: str) -> tuple[bool, int]:
        own = [finding for name, finding in found.items() if name.startswith(f"{mode}:")]
        return all(finding.fault != "stack" for finding in own), sum(finding.status == "pass" for finding in own)

    usable = [mode for mode in MODES if found[f"{mode}: one call"].status == "pass"]
    mode = max(usable, key=merit, default=None)
    streams = found["streaming"].status == "pass" and (
        mode not in ("native", "hint") or found["streamed call"].fault != "stack"
    )
    notes = ["No tool mode gave a valid call. Don't score tool use on this model and stack."] * (mode is None)
    if found["long prompt"].status == "fail":
        notes.append(
            "Raise the server's context length (for Ollama, OLLAMA_CONTEXT_LENGTH), or set `context` to stay under it."
        )
    if found["usage"].status == "fail":
        notes.append("With no token counts, each call is charged its worst case.")
    return {"tool_mode": mode, "stream": streams, "notes": notes}
