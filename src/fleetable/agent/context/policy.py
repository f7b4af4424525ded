"""The `context` section of an arm, and the policies that need no state."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any, ClassVar

from msgspec import Struct

from fleetable.agent.conversation import Conversation
from fleetable.core.folder import Folder
from fleetable.core.messages import Message
from fleetable.core.plugin import FunctionPlugin, Plugin
from fleetable.core.registry import Registry
from fleetable.core.threads import call
from fleetable.runtime.client import ModelClient
from fleetable.runtime.tally import Tally


class Compaction(Struct, frozen=True, omit_defaults=True):
    """From here on the model saw the first `head` messages, then `bridge`, then the history from `resume` on."""

    head: int
    bridge: list[Message]
    resume: int
    images_from: int = 0
    """After the head, messages before this index of the history were sent without their images."""

    def tail(self, history: Sequence[Message]) -> list[Message]:
        """The history from `resume` on, as the model saw it."""
        kept = max(self.resume, self.images_from)
        return [*map(without_images, history[self.resume : kept]), *history[kept:]]


DROPPED_IMAGE = "[an earlier image, dropped to save space]"


def without_images(message: Message) -> Message:
    if not message.images:
        return message
    return message.with_parts(part if isinstance(part, str) else DROPPED_IMAGE for part in message.parts())


class View:
    """One agent's use of a policy. The history only ever grows."""

    async def prompt(self, history: Sequence[Message]) -> Sequence[Message]:
        return history

    async def tighten(self, history: Sequence[Message]) -> bool:
        """The server found the last prompt too long. Say whether the next will be shorter."""
        return False


CONTEXT_POLICIES = Registry(
    "context policy",
    "fleetable.contexts",
    {
        "full": "fleetable.agent.context.policy:Full",
        "cliff": "fleetable.agent.context.cliff:Cliff",
        "window": "fleetable.agent.context.window:Window",
        "summary": "fleetable.agent.context.summary:Summary",
    },
)


class ContextPolicy(Plugin):
    """What an agent's model sees of its history. A subclass's fields are the keys beside `kind`."""

    registry: ClassVar = CONTEXT_POLICIES
    function_adapter: ClassVar = "fleetable.agent.context.policy:FunctionPolicy"

    compacts: ClassVar[bool] = True
    """Whether a prompt can ever differ from the whole history."""
    records_prompts: ClassVar[bool] = False
    """Whether each prompt can be rebuilt from the journal."""
    works_in_gateway: ClassVar[bool] = False
    """Whether the gateway can apply it to an outside agent's requests."""

    def prompt(self, history: list[Message]) -> Iterable[Message] | Awaitable[Iterable[Message]]:
        """The messages to send, given all so far. It may be plain or async, and must give the same on every run."""
        raise NotImplementedError(f"the context policy {self.kind} has no method `prompt`")

    def start(self, conversation: Conversation, client: ModelClient) -> View:
        """Begin one agent's use of the policy. A policy that keeps state overrides this in place of `prompt`.

        Model calls through `client` count as that agent's.
        """
        return _StatelessView(client.tally, self.prompt)

    def check(self, folder: Folder) -> None:
        """Find faults in the settings before a run starts."""


class Full(ContextPolicy):
    """The model gets the whole history at every turn."""

    is_self_contained: ClassVar = True
    compacts: ClassVar = False
    records_prompts: ClassVar = True
    works_in_gateway: ClassVar = True

    def start(self, conversation: Conversation, client: ModelClient) -> View:
        return View()


class FunctionPolicy(ContextPolicy, FunctionPlugin):
    """A user's function from the history to the prompt."""

    def check(self, folder: Folder) -> None:
        self.check_call(folder, "history")

    def start(self, conversation: Conversation, client: ModelClient) -> View:
        return _StatelessView(client.tally, partial(self.function(client.runtime.folder), **self.arguments))


class _StatelessView(View):
    def __init__(self, tally: Tally, prompt: Callable[..., Any]) -> None:
        self._tally = tally
        self._prompt = prompt

    async def prompt(self, history: Sequence[Message]) -> Sequence[Message]:
        messages = list(await call(self._prompt, list(history)))
        if messages != history:
            self._tally.counts["compactions"] += 1
        return messages
