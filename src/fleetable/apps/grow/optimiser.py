"""What the optimiser is shown, and the reading of its reply. It is never shown a gate or test item."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec

from fleetable.apps.grow.cheats import targets
from fleetable.apps.grow.edit import MAX_CHANGED, Rejected, editable
from fleetable.apps.grow.trials import Result
from fleetable.apps.grow.versions import Version
from fleetable.core.errors import Stopped, shorten
from fleetable.core.items import Item
from fleetable.core.messages import Message, as_task
from fleetable.core.prompts import clip, prompt
from fleetable.models.settings import ModelSettings
from fleetable.runtime.ask import Answer, Question, Unreadable, ask
from fleetable.runtime.jobs import job_id, open_client
from fleetable.runtime.runtime import Runtime
from fleetable.study.spec.arms import CONTROL
from fleetable.study.spec.design import Design

TRACE_CHARS = 8000
MESSAGE_CHARS = 3000
"""This much of each message inside `env.agent` is shown, which is enough for a whole search result."""
ATTEMPTS_SHOWN = 5

_BLOCK = re.compile(r"^(`{3,})[ \t]*(\w*)[ \t]*\n(.*?)^\1[ \t]*$", re.MULTILINE | re.DOTALL)
T = TypeVar("T")


class Case(NamedTuple):
    item: Item
    result: Result
    solved: bool
    agents: str
    """What the model did inside `env.agent`: the decisions that could move into code."""
    opening: Sequence[Message] = ()
    """The messages that opened the trial, which an environment may have written."""


def brief(design: Design, source: str, window: Sequence[Case], rejected: Sequence[Version]) -> str:
    settings = design.arms[CONTROL].settings
    specs = [tool.spec for entry in settings.tool_sources for tool in entry.check(design.folder, settings)]
    tools = "\n".join(map(_json, specs)) or "None are known, but those in the traces."
    if settings.environment:
        tools += f"\n\n{prompt('grow/environment')}"
    attempts = "".join(f"- {shorten(v.reason, 300)} ({v.verdict})\n" for v in rejected[-ATTEMPTS_SHOWN:])
    return prompt(
        "grow/optimiser",
        model=settings.model.name if settings.model else "none",
        metric=f"`{design.metric.label}`, and {design.metric.better} is better",
        system=_json(settings.system_text(design.folder)),
        tools=tools,
        source=source.strip(),
        window="\n\n".join(_show(case) for case in window),
        attempts=attempts and f"\nEdits of this version that were rejected:\n{attempts}",
        editable=", ".join(f"`{name}`" for name in editable(source, entered(window))),
        limit=MAX_CHANGED,
    )


def entered(window: Sequence[Case]) -> set[str]:
    return {name for case in window for name in case.result.trace.functions}


async def ask_once(
    runtime: Runtime,
    model: ModelSettings,
    question: Question[T],
    number: int,
    if_long: str = "Choose a --model with a longer context",
) -> Answer[T]:
    """Ask for the `number`th attempt. An unreadable reply is a failed attempt, which the next one is told of."""
    client = open_client(runtime, job_id(runtime, "optimiser", model, (question.text, number)), model, "optimiser")
    client.steps.say(Message("user", question.text))
    answer = await ask(client, question, once=True)
    if answer.ending and answer.failed:
        remedy = if_long if answer.ending.outcome == "context_overflow" else "Fix that"
        raise Stopped(f"{model.name} gave no reply: {answer.problem}\n{remedy}, and the same command goes on.")
    return answer


def edit_question(text: str) -> Question[str]:
    return Question(text, _read_code)


def reason_in(answer: Answer[str]) -> str:
    prose = _BLOCK.sub("", _with_plain_newlines(answer.text)).partition("```")[0]
    return shorten(" ".join(prose.split()), 1000) or "No reason was given."


def edit_in(answer: Answer[str]) -> str:
    if answer.ending and answer.ending.outcome == "truncated":
        raise Rejected("the optimiser's reply was cut off by `max_tokens`.")
    if answer.value is None:
        raise Rejected("the optimiser's reply has no ```python block.")
    return answer.value


def _read_code(reply: str) -> str:
    found = _BLOCK.findall(_with_plain_newlines(reply))
    python = [code for _, language, code in found if language.lower().startswith("py")]
    blocks = python or [code for _, language, code in found if not language]
    if not blocks:
        raise Unreadable("it has no block of code")
    return "\n\n".join(blocks)


def _with_plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _show(case: Case) -> str:
    record, result = case.result.record, case.result
    lines = [
        f"<trial {'solved, but costly' if case.solved else 'failed'}>",
        f"task: {clip(as_task(case.opening), 2000)}",
        f"expected: {clip(' or '.join(targets(case.item)), 500) or '(no target)'}",
        f"answered: {clip(record.output, 1000)}",
        f"score: {result.score}; {record.outcome}. {clip(record.error or result.reason, 1000)}".rstrip(),
        f"cost: {record.calls} model calls" + (f", {record.usage.total:,} tokens" if record.usage else ""),
        clip("\n".join(result.trace.lines), TRACE_CHARS),
        *(["inside env.agent:", clip(case.agents, TRACE_CHARS)] if case.agents else []),
        "</trial>",
    ]
    return "\n".join(lines)


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
