"""One caller's client for a model. Each call is a step, within the caller's allowance."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fleetable.core.errors import Stopped
from fleetable.core.hashing import Digested, GrowingDigest, digest
from fleetable.core.messages import BYTES_PER_TOKEN, Message, ToolSpec, images_in
from fleetable.core.outcomes import Ended, Unavailable
from fleetable.journal.allowance import Allowance
from fleetable.journal.offered_tools import put_tools
from fleetable.journal.sharing import Sharing
from fleetable.journal.steps import Steps
from fleetable.models.calls import Reply, Request
from fleetable.models.failures import Failure
from fleetable.models.model import ASSUMED_OUTPUT, SHORTEST_CONTEXT
from fleetable.models.prompt_memo import PromptMemo, is_worth_a_memo
from fleetable.models.relay import Relay
from fleetable.models.settings import ModelSettings
from fleetable.runtime.epochs import EPOCH
from fleetable.runtime.model_keys import recorded_keys, request_key
from fleetable.runtime.runtime import Runtime
from fleetable.runtime.shared_call import SharedCall
from fleetable.runtime.tally import Tally


class _Prompt(Struct, frozen=True):
    """What a client remembers of its last prompt."""

    length: int = 0
    last_message: Message | None = None
    counted_tokens: int = 0
    messages: Sequence[Message] = ()


@dataclass(slots=True)
class ModelClient:
    """A recorded call is answered from the journal. Any other is sent, charged and recorded."""

    runtime: Runtime
    steps: Steps
    model: ModelSettings
    tally: Tally
    retries: int
    allowance: Allowance = field(default_factory=Allowance)
    seconds: float | None = None
    """The caller's own time limit on one call."""
    outage_stops: bool = True
    """Whether a server that is down stops the run. For a guard in real work it loses one call, since no verdict is a denial."""
    own_tools: bool = True
    """Whether the tools are the study's, and not one item's. If so, a server that refuses one stops the run."""
    _asked: defaultdict[str, GrowingDigest] = field(default_factory=lambda: defaultdict(GrowingDigest), init=False)
    _density: float = 1.0
    """The ratio of real tokens to guessed ones in this caller's last prompt."""
    _previous: _Prompt = field(default=_Prompt(), init=False)
    _offered: tuple[Sequence[ToolSpec], str] = field(default=((), ""), init=False)
    """The tools of the last call, with their digest."""
    _memo: PromptMemo | None = field(default=None, init=False)

    async def call(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolSpec] = (),
        *,
        purpose: str = "",
        continues: bool = False,
        schema: dict[str, Any] | None = None,
        max_tokens: int | None = None,
        wait_for_commit: bool = True,
    ) -> Reply:
        """A call with a `purpose`, such as a summary, is no turn of the conversation."""
        request = Request(messages, tools, max_tokens or self.model.output_limit, schema, continues)
        return await self.send(request, f"model:{purpose}" if purpose else "model", wait_for_commit=wait_for_commit)

    def can_go_on_with(self, request: Request) -> bool:
        """Say whether the journal's next step here, if it has one, is this very call."""
        return self.steps.next_request is None or self.steps.next_request == self._digest(request)

    def _digest(self, request: Request) -> Digested:
        """The digest of a request, under the key of the model that the recorded step has, if there is one."""
        recorded, rest = self.steps.next_request, replace(request, messages=GrowingDigest.HOLE)
        for key in recorded_keys(self.runtime, self.model) if recorded else ():
            if (asked := self._asked[key].digest((key, rest), request.messages)) == recorded:
                return asked
        key = request_key(self.runtime, self.model)
        return self._asked[key].digest((key, rest), request.messages)

    async def send(
        self, request: Request, kind: str = "model", relay: Relay | None = None, *, wait_for_commit: bool = True
    ) -> Reply:
        has_schema = request.schema is not None and relay is None
        steps, asked = self.steps, self._digest(request)
        name = digest(steps.log.trial, steps.agent, steps.last + 1, str(asked)) if self.model.batch else ""
        shared = steps.log.sharing and self._share(steps.log.sharing, request, kind, relay, asked)
        effect = partial(self._call, kind, request, relay, name, shared)
        reply = await steps.run(kind, asked, effect, Reply, may_be_rejected=has_schema, wait_for_commit=wait_for_commit)
        # Other servers may only count oddly, so theirs is a warning. Ollama is known to drop text.
        if reply.prompt_cut and not relay and (self.model.vendor == "ollama" or "ollama" in reply.stack.server):
            detail = "Ollama dropped part of the prompt. Start it with a larger OLLAMA_CONTEXT_LENGTH."
            loss = Unavailable(detail, outcome="bad_reply")
            self.steps.log.lose(loss)
            raise loss
        return reply

    def _share(self, sharing: Sharing, request: Request, kind: str, relay: Relay | None, asked: str) -> SharedCall:
        """Set the next call beside the baseline's. A recorded call comes here too, so that the two keep in step."""
        agent = self.steps.agent
        offered = sharing.next_call(agent, kind)
        if not offered or (offered.request != asked and not self._asks_the_same(request, offered.request)):
            offered = None
            sharing.part(agent, kind)
        return SharedCall(sharing, (agent, self.steps.last + 1), kind, offered, request, relay, self.seconds)

    def _asks_the_same(self, request: Request, theirs: str) -> bool:
        """Whether another arm's digest is of this request. The model doesn't see whether it is to be cached."""
        for key in recorded_keys(self.runtime, self.model):
            for continues in (True, False):
                rest = replace(request, messages=GrowingDigest.HOLE, continues=continues)
                if self._asked[key].digest((key, rest), request.messages) == theirs:
                    return True
        return False

    async def _call(
        self, kind: str, request: Request, relay: Relay | None, step: str, shared: SharedCall | None
    ) -> Reply:
        model = await self.runtime.model(self.model.for_epoch(EPOCH.get()))
        tools_key = await self._stored(request.tools) if request.tools else ""
        if not self.runtime.ledger.is_capped:  # Under a cap, the call waits for the commit of its reservation.
            await self.steps.log.committed()
        self._memo = (self._memo or PromptMemo()) if is_worth_a_memo(request.messages) else None
        if self._memo:
            request = replace(request, memo=self._memo)

        def complete(request: Request) -> Awaitable[Reply]:
            return model.complete(request, self.retries, self.seconds, relay, own_tools=self.own_tools, step=step)

        answer = partial(shared.complete, model, pay=complete) if shared else complete
        try:
            reply = await (self._within_allowance(request, answer) if self.allowance.capped else answer(request))
        except Stopped as stop:
            if self.outage_stops or not isinstance(stop.__cause__, Failure):
                raise
            raise Ended("retries_exhausted", stop.__cause__.detail) from None
        reply.stack.sampling = self.model.sampling  # All epochs have one stack, whatever their seeds.
        if kind == "model" and reply.usage:
            self._notice_shrinking(request, reply, reply.usage.prompt)
        reply.tools = tools_key
        self.tally.charge(self.steps.agent, kind, reply)
        return reply

    async def _stored(self, tools: Sequence[ToolSpec]) -> str:
        """Give the digest of a list of tools, which is written once in a run. Training data needs their schemas."""
        if tools is self._offered[0]:
            return self._offered[1]
        key = digest(tools)

        async def put() -> None:
            put_tools(self.runtime.writer, key, tools)

        await self.runtime.shared(("offered tools", key), put)
        self._offered = (tools, key)
        return key

    async def _within_allowance(self, request: Request, complete: Callable[[Request], Awaitable[Reply]]) -> Reply:
        guess = _guess_tokens(request)
        prompt = round(guess * self._density)
        wanted = request.max_tokens or ASSUMED_OUTPUT
        granted = await self.allowance.hold(prompt, wanted)
        if not granted:
            raise Ended("token_limit", "the next prompt would pass the limit on tokens")
        used = 0
        try:
            reply = await complete(replace(request, max_tokens=granted) if granted < wanted else request)
            reply.guessed_tokens = 0 if reply.usage else prompt + reply.message.tokens()
            used = reply.tokens
        finally:
            self.allowance.settle(prompt + granted, used)
        self._density = reply.usage.prompt / guess if reply.usage else 1.0
        reply.tokens_left = self.allowance.left
        if granted < wanted:
            reply.limited_to = granted
            if reply.stop == "length":
                reply.stop = "allowance"
        return reply

    def _notice_shrinking(self, request: Request, reply: Reply, counted: int) -> None:
        """A prompt that extends the last one can't count fewer tokens, unless the server dropped old turns."""
        previous, messages = self._previous, request.messages
        self._previous = _Prompt(len(messages), messages[-1], counted, messages)
        if counted >= previous.counted_tokens or previous.counted_tokens <= SHORTEST_CONTEXT:
            return
        extends = previous.length < len(messages) and messages[previous.length - 1] is previous.last_message
        if extends and images_in(messages[: previous.length]) != images_in(previous.messages[: previous.length]):
            return  # A context policy dropped images.
        # Servers rightly leave out the reasoning of earlier turns.
        if extends and not any(message.reasoning or message.native for message in messages):
            reply.prompt_cut = True


def _guess_tokens(request: Request) -> int:
    tools = sum(len(tool.description) + len(str(tool.parameters)) for tool in request.tools) // BYTES_PER_TOKEN
    return max(1, tools + sum(message.tokens() for message in request.messages))
