"""A model's arithmetic expression, worked out without running it."""

import ast
import operator
from typing import Any

MAX_LENGTH = 1000

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Any] = {"min": min, "max": max, "abs": abs}


def evaluate(formula: str, x: int) -> float:
    """Work out a formula, or raise ValueError. Every value is a float, so its length bounds time and memory."""
    if len(formula) > MAX_LENGTH:
        raise ValueError(f"the formula is longer than {MAX_LENGTH} characters")
    try:
        return _value(ast.parse(formula.strip(), mode="eval").body, float(x))
    except (SyntaxError, ArithmeticError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError(f"{type(error).__name__}: {error}") from None


def _value(node: ast.expr, x: float) -> float:
    match node:
        case ast.Constant(int(number) | float(number)):
            return float(number)
        case ast.Name("x"):
            return x
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(left, x), _value(right, x))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return float(_OPERATORS[type(op)](_value(operand, x)))
        case ast.Compare(left, ops, rest) if all(type(op) in _OPERATORS for op in ops):
            values = [_value(part, x) for part in (left, *rest)]
            return float(all(_OPERATORS[type(op)](a, b) for op, a, b in zip(ops, values, values[1:], strict=False)))
        case ast.BoolOp(op, parts):
            values = [_value(part, x) for part in parts]
            return next((value for value in values if bool(value) == isinstance(op, ast.Or)), values[-1])
        case ast.IfExp(test, body, otherwise):
            return _value(body if _value(test, x) else otherwise, x)
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            return _FUNCTIONS[name](*(_value(argument, x) for argument in arguments))
    raise ValueError(
        f"`{ast.unparse(node)[:60]}` is not allowed. Use x, numbers, arithmetic, comparisons, if/else, min and max"
    )
