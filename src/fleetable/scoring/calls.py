"""The `calls` scorer compares the function calls that an agent made with those expected."""

import re
from typing import Any, ClassVar, NamedTuple

from fleetable.agent.tools.tool import wire_name
from fleetable.core.errors import InputError, shorten
from fleetable.core.items import Item, cell_value
from fleetable.core.messages import ToolCall
from fleetable.models.protocols.encoding import arguments_object
from fleetable.scoring.scorer import Scorer
from fleetable.scoring.trial import Score, Trial


class Expected(NamedTuple):
    name: str
    arguments: dict[str, Any]
    is_bfcl: bool
    """In BFCL's form each argument lists its accepted values, "" lets it be left out, and texts are compared loosely."""

    def is_met_by(self, call: ToolCall) -> bool:
        compare = _fits if self.is_bfcl else _equal
        return call.name == self.name and compare(arguments_object(call), self.arguments)


class Calls(Scorer):
    """The first turn with calls must make exactly the expected ones, in any order."""

    revision: ClassVar = 1

    def check(self, item: Item) -> None:
        _expected(item.target)

    async def score(self, trial: Trial) -> Score:
        replies = (event.result for event in trial.context.events if event.step.kind == "model" and event.result)
        made = next(
            (reply.message.tool_calls for reply in replies if reply.message.tool_calls and reply.stop == "end"), ()
        )
        expected = _expected(trial.target)
        right = len(made) == len(expected) and _pair_up(expected, made)
        return Score(
            right,
            f"made {len(made)} of {len(expected)} calls: "
            + shorten("; ".join(f"{c.name} {c.arguments}" for c in made), 500),
        )


def _expected(target: Any) -> list[Expected]:
    """Either BFCL's `{function: {argument: [accepted values]}}`, or `{name, arguments}` with one value each."""
    listed = cell_value(target)
    try:
        return [_one(entry) for entry in (listed if isinstance(listed, list) else [listed])]
    except (TypeError, AttributeError, ValueError):
        raise InputError('the target should list calls, as in [{"name": "add", "arguments": {"a": 1}}].') from None


def _one(entry: dict[str, Any]) -> Expected:
    if isinstance(entry.get("name"), str):
        return Expected(wire_name(entry["name"]), dict(cell_value(entry.get("arguments") or {})), is_bfcl=False)
    ((name, accepted),) = entry.items()
    if not all(isinstance(values, list) for values in accepted.values()):
        raise ValueError
    return Expected(wire_name(name), accepted, is_bfcl=True)


def _pair_up(expected: list[Expected], made: tuple[ToolCall, ...]) -> bool:
    """A first fit could take the one call that another expectation needs, so this is a matching."""
    from scipy.optimize import linear_sum_assignment

    misses = [[not one.is_met_by(call) for call in made] for one in expected]
    return not misses or not any(
        misses[row][column] for row, column in zip(*linear_sum_assignment(misses), strict=True)
    )


def _equal(value: Any, wanted: Any) -> bool:
    """Compare as JSON does, in which true is not 1."""
    if isinstance(wanted, dict) and isinstance(value, dict):
        return value.keys() == wanted.keys() and all(_equal(value[key], wanted[key]) for key in wanted)
    if isinstance(wanted, list) and isinstance(value, list):
        return len(value) == len(wanted) and all(map(_equal, value, wanted))
    return value == wanted and isinstance(value, bool) == isinstance(wanted, bool)


def _fits(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        options = {key: values if isinstance(values, list) else [values] for key, values in wanted.items()}
        return (
            isinstance(value, dict)
            and value.keys() <= options.keys()
            and all(
                any(_fits(value[key], v) for v in values) if key in value else "" in values
                for key, values in options.items()
            )
        )
    if isinstance(wanted, list):
        return isinstance(value, list) and len(value) == len(wanted) and all(map(_fits, value, wanted))
    if isinstance(wanted, str):
        return isinstance(value, str) and _loose(value) == _loose(wanted)
    return _equal(value, wanted)


def _loose(text: str) -> str:
    """As in BFCL, "New York, NY" is "new york ny"."""
    return re.sub(r"[ ,./\-_*^]", "", text).casefold().replace("'", '"')
