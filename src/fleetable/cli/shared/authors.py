"""`grow` and `skills make` choose the model that writes in the same way."""

from typing import TYPE_CHECKING, Annotated

import typer

from fleetable.cli.shared.options import model_from_flags
from fleetable.core.errors import InputError

if TYPE_CHECKING:
    from fleetable.models.settings import ModelSettings
    from fleetable.study.spec.design import Design

AuthorMaxTokens = Annotated[
    int, typer.Option(metavar="N", min=1, help="Limit each reply of the model that writes to this many tokens.")
]


def author_from_flags(
    design: "Design", name: str | None, base_url: str | None, key: str | None, price: str | None, max_tokens: int
) -> "ModelSettings":
    """Return the named model, or else the control's with room to write."""
    from fleetable.study.spec.arms import CONTROL

    own = design.arms[CONTROL].settings.model
    if not name:
        if base_url or key or price or not own:
            raise InputError("Name the model that writes, as in --model anthropic/claude-sonnet-5-5.")
        return own.changed(max_tokens=max_tokens)
    model = model_from_flags(name, base_url, price=price, api_key_env=key, max_tokens=max_tokens)
    if base_url or not own or own.vendor != model.vendor:
        return model
    # As in an arm that changes `model.name`: the study's items must not go to a server that nobody named.
    return model.changed(base_url=own.base_url, api_key_env=key or own.api_key_env, headers=own.headers)
