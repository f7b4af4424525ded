"""Tools that each item describes for itself, as function-calling benchmarks do. Nothing stands behind them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fleetable.agent.tools.context import ToolContext
from fleetable.agent.tools.source import ToolSource
from fleetable.agent.tools.tool import Tool, Traits, schema_check, wire_name
from fleetable.core.errors import InputError
from fleetable.core.items import Row, cell_value
from fleetable.core.messages import ToolSpec

_TYPES = {"dict": "object", "float": "number", "tuple": "array", "list": "array", "int": "integer", "str": "string"}
"""Servers refuse BFCL's names for types, so these stand in for them."""


class Offered(ToolSource):
    """Each item describes its own functions, as in function-calling benchmarks. Nothing stands behind them."""

    differs_by_item = True

    column: str
    """This column lists the item's functions, each with `name` and `parameters`."""
    result: str | None = None
    """Each call returns this text. Without it, the first turn with a call ends the work."""

    async def open(self, context: ToolContext) -> Sequence[Tool]:
        traits = Traits(read_only=True, repeatable=True, final=self.result is None)
        return [
            Tool(spec, schema_check(spec.parameters), self._answer, traits)
            for spec in self._specs(context.trial.item.row)
        ]

    def check_row(self, row: Row) -> None:
        self._specs(row)

    async def _answer(self, context: ToolContext, arguments: dict[str, Any]) -> str:
        return self.result or "Recorded."

    def _specs(self, row: Row) -> list[ToolSpec]:
        listed = cell_value(row.get(self.column))
        schemas = listed if isinstance(listed, list) else [listed]
        return [spec for _, spec in specs_from_schemas(schemas, f"the column `{self.column}`")]


def specs_from_schemas(schemas: Iterable[Any], source: str) -> list[tuple[str, ToolSpec]]:
    """Read functions in OpenAI's form or bare. Each comes with its own name, which a model may be shown differently."""
    try:
        functions = [schema.get("function", schema) for schema in schemas]
        return [(function["name"], spec_from_schema(function)) for function in functions]
    except (LookupError, TypeError, AttributeError):
        raise InputError(f"{source} should list functions, each with `name` and `parameters`.") from None


def spec_from_schema(function: Mapping[str, Any]) -> ToolSpec:
    parameters = _standard(function.get("parameters") or {"type": "object"})
    return ToolSpec(wire_name(function["name"]), function.get("description", ""), parameters)


def _standard(schema: dict[str, Any]) -> dict[str, Any]:
    fixed = {key: value for key, value in schema.items() if (key, value) != ("type", "any") and key != "optional"}
    if isinstance(fixed.get("type"), str):
        fixed["type"] = _TYPES.get(fixed["type"], fixed["type"])
    if isinstance(fixed.get("items"), dict):
        fixed["items"] = _standard(fixed["items"])
    if "properties" in fixed:
        fixed["properties"] = {name: _standard(part) for name, part in fixed["properties"].items()}
    return fixed
