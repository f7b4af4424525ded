"""These flags cap what a command's own model may spend."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from fleetable.cli.shared.flag_names import CAP_FLAGS, MODEL_FLAGS
from fleetable.cli.shared.options import settings_from_flags
from fleetable.core.setting_names import named_by_flags

if TYPE_CHECKING:
    from fleetable.journal.budget import Budget


def budget_from_flags(usd: float | None, tokens: int | None, default: "Budget | None" = None) -> "Budget":
    """A flag that was given takes the place of that cap in `default`, which is usually a study's budget."""
    from fleetable.agent.settings import Limits
    from fleetable.journal.budget import UNLIMITED, Budget

    given = settings_from_flags(Limits, usd=usd, tokens=tokens)
    default = default or UNLIMITED
    return Budget(
        usd=default.usd if given.usd is None else given.usd,
        tokens=default.tokens if given.tokens is None else given.tokens,
    )


def naming_given_flags(model: object, usd: float | None, tokens: int | None) -> AbstractContextManager[None]:
    """Within this block, messages name the model's settings and the caps by their flags, where flags gave them."""
    flags = dict(MODEL_FLAGS) if model else {}
    if usd is not None:
        flags |= CAP_FLAGS  # The remedy for an unknown price names both caps.
    elif tokens is not None:
        flags["limits.tokens"] = CAP_FLAGS["limits.tokens"]
    return named_by_flags(flags)
