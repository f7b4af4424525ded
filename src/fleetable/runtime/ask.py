"""The structured ask: the one way to get a typed answer from a model or an agent.

It sends a schema where the server takes one, reads leniently, asks once more, and otherwise says that there is no
answer. A server's failure is part of the `Answer` too, so that no caller can mistake it for a yes.

Under prompt version 1 an ask is a single call, as it is in the journals of that version.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from fleetable.core.errors import shorten
from fleetable.core.images import Image
from fleetable.core.messages import Message, illustrated
from fleetable.core.outcomes import LOST, Ended
from fleetable.core.prompts import prompt, prompt_version
from fleetable.journal.steps import Steps
from fleetable.models.calls import Reply
from fleetable.runtime.client import ModelClient

T = TypeVar("T")
Schema = dict[str, Any]

CUT_OFF = "it was cut off by `max_tokens`"

_MAX_OBJECTS = 1000
_ABOUT_A_SCHEMA = re.compile(r"schema|format|json|grammar|structured|output_config", re.IGNORECASE)
_PROBLEM_OF_OUTCOME = {"truncated": CUT_OFF, "refused": "the model refused"}
"""The endings that still leave a reply, and so a reason to ask once more."""


class Unreadable(ValueError):
    """A reply doesn't hold what was asked for. The message is a clause, such as "it has no verdict"."""


@dataclass(frozen=True)
class Question(Generic[T]):
    text: str
    read: Callable[[str], T]
    """Turns a reply into the answer's value, or raises `Unreadable`."""
    schema: Schema | None = None
    reminder: str = ""
    """What the second ask says. By default it names the problem, and asks for the JSON again."""
    reminder_schema: Schema | None = None
    """The schema of the second ask, if it is not that of the first."""
    needs_whole_reply: bool = False
    """Whether a reply that was cut off counts for nothing, since the rest might have taken it back."""
    max_tokens: int | None = None
    """Replaces a model's own limit. An agent keeps its own."""
    images: tuple[Image, ...] = ()
    """Each is shown where the text has its marker."""


@dataclass(frozen=True)
class Answer(Generic[T]):
    value: T | None
    """None if there is no answer, and then `problem` says why."""
    text: str = ""
    """All that was replied, which holds any reasons."""
    problem: str = ""
    ending: Ended | None = None
    """How the last call ended, unless it gave a whole reply."""
    reply: Reply | None = None
    """The last reply, if a model was asked directly."""

    @property
    def failed(self) -> bool:
        """Whether a server's failure or a limit kept the last call from giving a reply."""
        return self.ending is not None and self.ending.outcome not in _PROBLEM_OF_OUTCOME

    @property
    def lost(self) -> bool:
        """Whether the failure is no fault of the model's."""
        return self.ending is not None and self.ending.outcome in LOST

    @property
    def model(self) -> str:
        """The model's name as the server reported it."""
        return self.reply.stack.model if self.reply else ""


class Respondent(Protocol):
    """What an ask needs of an `Agent`."""

    answer: str

    async def ask(self, *messages: str | Message, schema: Schema | None = None) -> str: ...


async def ask(
    who: ModelClient | Respondent, question: Question[T], *, purpose: str = "", once: bool = False, retry: bool = False
) -> Answer[T]:
    """Get an answer from a model or an agent.

    Args:
        purpose: Names the calls to a model in the journal and the accounts.
        once: Leaves out the second ask, for a caller that has its own way to try again.
        retry: Asks a model anew if the journal holds only unreadable replies.
    """
    if not isinstance(who, ModelClient):
        return await _ask_twice(_AgentConversation(who), question, once=once)
    conversation = _ModelConversation(who, purpose, question.max_tokens)
    while True:
        answer = await _ask_twice(conversation, question, once=once)
        if answer.ending and answer.lost:
            who.steps.log.lose(answer.ending)
        if answer.value is not None or answer.failed:
            return answer
        # A later run follows an earlier retry to its end, whether or not it is a retry itself.
        if not (conversation.next_is_recorded() or (retry and conversation.last_was_recorded)):
            return answer
        conversation.start_over()


async def _ask_twice(conversation: "_Conversation", question: Question[T], *, once: bool) -> Answer[T]:
    opening = illustrated(Message("user", question.text), question.images)
    first = _read(await _say(conversation, opening, question.schema), question)
    if first.value is not None or first.failed or once or prompt_version() == 1:
        return first
    reminder = Message("user", question.reminder or prompt("ask/again", problem=first.problem))
    second = _read(await _say(conversation, reminder, question.reminder_schema or question.schema), question)
    return replace(second, text=f"{first.text}\n\n{second.text}".strip())


async def _say(conversation: "_Conversation", message: Message, schema: Schema | None) -> Answer[Any]:
    answer = await conversation.go_on([message], schema)
    if schema and _refuses_a_schema(answer.ending) and prompt_version() >= 2:
        return await conversation.go_on([], None)
    return answer


def _refuses_a_schema(ending: Ended | None) -> bool:
    return ending is not None and ending.outcome == "rejected" and bool(_ABOUT_A_SCHEMA.search(ending.detail))


def _read(answer: Answer[Any], question: Question[T]) -> Answer[T]:
    if answer.failed:
        return replace(answer, problem=str(answer.ending))
    problem = _PROBLEM_OF_OUTCOME[answer.ending.outcome] if answer.ending else ""
    if problem and question.needs_whole_reply:
        return replace(answer, problem=problem)
    try:
        return replace(answer, value=question.read(answer.text))
    except Unreadable as unreadable:
        return replace(answer, problem=str(unreadable))


class _AgentConversation:
    def __init__(self, agent: Respondent) -> None:
        self._agent = agent

    async def go_on(self, messages: list[Message], schema: Schema | None) -> Answer[Any]:
        try:
            return Answer(None, await self._agent.ask(*messages, schema=schema))
        except Ended as end:
            has_reply = end.outcome in _PROBLEM_OF_OUTCOME
            return Answer(None, self._agent.answer if has_reply else "", ending=end)


class _ModelConversation:
    """The first call is the client's next step. Each further one is aside, so that no later step's key moves."""

    def __init__(self, client: ModelClient, purpose: str, max_tokens: int | None) -> None:
        self._client, self._purpose, self._max_tokens = client, purpose, max_tokens
        self._first_step = client.steps.last + 1
        self._calls = 0
        self._history: list[Message] = []
        self.last_was_recorded = False

    def start_over(self) -> None:
        self._history = []

    def next_is_recorded(self) -> bool:
        steps = self._next_steps()
        return (steps.agent, steps.last + 1) in steps.log.recorded

    async def go_on(self, messages: list[Message], schema: Schema | None) -> Answer[Any]:
        client = replace(self._client, steps=self._next_steps()) if self._calls else self._client
        self.last_was_recorded = self.next_is_recorded()
        self._calls += 1
        self._history += messages
        try:
            reply = await client.call(
                list(self._history), purpose=self._purpose, schema=schema, max_tokens=self._max_tokens
            )
        except Ended as end:
            return Answer(None, ending=end)
        text = reply.message.content
        self._history.append(Message("assistant", text.strip() or "…"))  # Servers refuse an empty turn.
        return Answer(None, text, ending=reply.ending, reply=reply)

    def _next_steps(self) -> Steps:
        steps = self._client.steps
        return Steps(steps.log, f"{steps.agent}#{self._first_step}-{self._calls + 1}") if self._calls else steps


_Conversation = _AgentConversation | _ModelConversation


def object_schema(properties: dict[str, Any]) -> Schema:
    """Describe an object that has these properties and no others, which is the form that all vendors take."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def read_json(reply: str, shape: type[T]) -> T:
    """Convert a reply's last JSON object, whatever words or fences stand around it, or raise `Unreadable`."""
    decoder = json.JSONDecoder(parse_constant=lambda _: None)
    last, end = None, 0
    for start in islice(re.finditer(r'\{\s*"', reply), _MAX_OBJECTS):
        if start.start() < end:
            continue
        try:
            value, end = decoder.raw_decode(reply, start.start())
            last = json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))  # Mends lone surrogates.
        except (ValueError, RecursionError):
            continue
    if last is None:
        raise Unreadable(f"the reply holds no JSON object: {shorten(reply.strip(), 200)!r}")
    try:
        return msgspec.convert(last, shape, strict=False)
    except msgspec.ValidationError as error:
        raise Unreadable(f"its JSON has the wrong form: {error}") from None


def read_proposal(reply: str, shape: type[T]) -> T:
    """Like `read_json`, for a caller that tells the model the problem. Version 1 fixes the words of that problem."""
    if prompt_version() >= 2:
        return read_json(reply, shape)
    try:
        return msgspec.json.decode(reply[reply.find("{") : reply.rfind("}") + 1].encode(errors="replace"), type=shape)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Unreadable(str(error)) from None
