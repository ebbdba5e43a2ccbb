"""A calculator that walks the expression's tree. Every step is bounded, since big numbers hold the GIL."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

from retinue.core.problems import Code, refusal

MAX_DIGITS = 1_000
_TOO_BIG = 10**MAX_DIGITS

Number = int | float


def _power(base: Number, exponent: Number) -> Any:
    if abs(base) > 1 and exponent * math.log10(abs(base)) > MAX_DIGITS:
        raise OverflowError
    return base**exponent


def _factorial(number: int) -> int:
    if number > MAX_DIGITS:
        raise OverflowError
    return math.factorial(number)


def _round(number: Number, digits: int = 0) -> Number:
    if abs(digits) > MAX_DIGITS:
        raise OverflowError
    return round(number, digits)


_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FROM_MATH = "sqrt exp log log2 log10 sin cos tan asin acos atan atan2 degrees radians floor ceil gcd"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in _FROM_MATH.split()},
    **{"abs": abs, "min": min, "max": max, "round": _round, "factorial": _factorial},
}
_CONSTANTS = {"pi": math.pi, "e": math.e, "tau": math.tau}


def calculator(expression: Annotated[str, Field(max_length=1_000)]) -> str:
    """Work out an arithmetic expression.

    Args:
        expression: Such as (2 + 3) * sqrt(16). It may use + - * / // % **, pi, e, and functions such as round, abs,
            min, max, log, sin and factorial.
    """
    try:
        value = _value(ast.parse(expression.strip().replace("^", "**"), mode="eval").body)
    except ZeroDivisionError:
        raise refusal(Code.INVALID, "That divides by zero.") from None
    except OverflowError:
        raise refusal(Code.LIMIT_EXCEEDED, f"A number is too large. The limit is {MAX_DIGITS:,} digits.") from None
    except (SyntaxError, RecursionError, MemoryError):
        raise refusal(Code.INVALID, "This is not an arithmetic expression.") from None
    except (ValueError, TypeError) as error:
        raise refusal(Code.INVALID, f"That can't be worked out: {error}.") from None
    return str(value) if isinstance(value, int) else f"{value:.15g}"


def _value(node: ast.AST) -> Number:
    value: object
    match node:
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            value = number
        case ast.Name(id=name) if name in _CONSTANTS:
            value = _CONSTANTS[name]
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](_value(operand))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            value = _OPERATORS[type(op)](_value(left), _value(right))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in _FUNCTIONS:
            value = _FUNCTIONS[name](*map(_value, arguments))
        case _:
            raise ValueError(f"{ast.unparse(node)} is not arithmetic")
    if not isinstance(value, int | float):
        raise ValueError("the result is not a real number")
    if not abs(value) < _TOO_BIG:
        raise OverflowError
    return value
