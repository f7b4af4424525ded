"""What a user asks of a fork."""

from typing import Self

from msgspec import Struct
from pydantic import Field, model_validator

from fleetable.core.errors import InputError
from fleetable.core.setting_names import setting_name
from fleetable.core.settings import Settings, at_key

CONTINUATIONS = 12
MAX_CONTINUATIONS = 1000
MAX_TEXT = 100_000


class Refused(InputError):
    """The trial can't be brought back to the state that it had at the fork."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"This fork is refused: {reason}")


class Change(Struct, frozen=True, omit_defaults=True):
    """What differs in the changed continuations."""

    message: str = ""
    result: str | None = None
    call: int = 0
    arm: str = ""


UNCHANGED = Change()


class ForkRequest(Settings):
    arm: str
    item: str
    epoch: int = Field(default=0, ge=0)
    agent: str = ""
    turn: int | None = Field(default=None, ge=1)
    find: bool = False
    message: str = Field(default="", max_length=MAX_TEXT)
    result: str | None = Field(default=None, max_length=MAX_TEXT)
    call: int | None = Field(default=None, ge=1)
    with_arm: str = ""
    n: int = Field(default=CONTINUATIONS, ge=1, le=MAX_CONTINUATIONS)
    scorer: str = ""
    success: float | None = None

    @model_validator(mode="after")
    def _keys_fit_together(self) -> Self:
        find = setting_name("find")
        if self.call and self.result is None:
            raise at_key("call", f"chooses the call for {setting_name('result')}, which is missing.")
        if not self.find:
            if self.turn is None:
                raise at_key("turn", f"is required, unless {find} looks for one.")
            if self.success is not None:
                raise at_key("success", f"goes with {find}.")
            return self
        for key in ("turn", "agent", "message", "result", "with_arm"):
            if getattr(self, key) != type(self).model_fields[key].default:
                raise at_key(key, f"can't go with {find}, which tries all turns, unchanged. Remove one.")
        if self.n < 4:
            raise at_key("n", f"should be at least 4 with {find}, since fewer can confirm nothing.")
        return self

    @property
    def change(self) -> Change:
        return Change(self.message, self.result, self.call or 0, self.with_arm)
