"""Who an agent is, whom it acts for, and who delegated to it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fleetable.access.policy import Policy


@dataclass(frozen=True, slots=True)
class Identity:
    agent: str
    principal: str
    """The person whom the agent acts for."""
    policy: "Policy | None" = None
    parent: "Identity | None" = None

    def chain(self) -> list["Identity"]:
        """This agent, and each that delegated to it. A call must be allowed for every one of them."""
        return [self, *(self.parent.chain() if self.parent else ())]

    def act(self) -> dict[str, Any]:
        """The chain of delegation as RFC 8693's `act` claim, with the present actor outermost."""
        if self.parent is None:
            return {"sub": self.agent}
        return {"sub": self.agent, "act": self.parent.act()}
