"""This module checks the values that a caller gives to parameters, and applies `after` lines."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Iterator, Mapping
from functools import partial
from numbers import Integral, Real
from operator import length_hint
from typing import Any, Literal, NamedTuple

import numpy as np

from mdpkit import limits
from mdpkit.core.names import describe_value
from mdpkit.errors import Diagnostic, MdpError, ModelError, did_you_mean
from mdpkit.language import program as core
from mdpkit.language.evaluation import budget
from mdpkit.language.evaluation.arithmetic import natural, number, truth
from mdpkit.language.evaluation.constructors import list_of, pack
from mdpkit.language.evaluation.values import Lists, Value, name
from mdpkit.language.evaluation.world import World

Kind = Literal["bool", "integer", "real", "list", "name"]


class EvaluatedParameter(NamedTuple):
    """A `param` line, evaluated with all parameters at their defaults.

    Attributes:
        name: The name as declared.
        default: A number, a bool, a name or a list.
        range: The bounds that `verify` explores, if there are any. A list's bound each item.
        kind: What a caller may set it to.
    """

    name: str
    default: Any
    range: tuple[float, float] | None
    kind: Kind


def describe(defaults: World, text: str) -> EvaluatedParameter:
    """Return the parameter named `text`, as it is in the world of the `defaults`."""
    constant, bounds = defaults.program.parameters[text]
    default = _as_lists(defaults.python(defaults.value(constant)))
    ends = None
    if bounds:
        low, high = (defaults.value(end, number).item() for end in bounds)
        if low > high:
            raise bounds[0].at.error(f"the range of `{text}` is empty: {low}..{high}")
        ends = low, high
    kinds: dict[type, Kind] = {bool: "bool", int: "integer", list: "list", str: "name"}
    kind = kinds.get(type(default), "real")
    is_real = kind == "integer" and any(isinstance(end, float) for end in ends or ())
    return EvaluatedParameter(text, default, ends, "real" if is_real else kind)


def _as_lists(value: Any) -> Any:
    return [_as_lists(item) for item in value] if isinstance(value, tuple) else value


def settings(defaults: World, params: Mapping[str, Any] | None) -> dict[str, Value]:
    """Return a caller's values, checked, as the program holds them."""
    if not isinstance(params, Mapping | None):
        raise MdpError(f"params must map names to values, not be {params!r}")
    given = {}
    for key, value in (params or {}).items():
        text = unicodedata.normalize("NFC", str(key))
        check_parameter(defaults.program, text)
        with budget.fresh():
            given[text] = _setting(defaults, text, value)
    return given


def check_parameter(program: core.Program, text: object) -> None:
    """Refuse a name that is no parameter of the program."""
    if text not in (known := program.parameters):
        listing = f"its parameters are {', '.join(known)}" if known else "it has none"
        hint = did_you_mean(str(text), known) or listing
        raise ModelError(Diagnostic(f"the model has no parameter `{text}`", help=hint))


def _setting(defaults: World, text: str, value: Any) -> Value:
    program = defaults.program
    constant, bounds = program.parameters[text]
    default = defaults.value(constant)
    kind: str = "list" if isinstance(default, tuple | Lists) else describe(defaults, text).kind
    if kind == "integer" and not bounds:
        kind = "number"
    try:
        fitting = _as_kind(kind, value.item() if isinstance(value, np.generic) else value)
        if fitting is not None:
            return pack(_value(fitting, program))
    except (ValueError, OverflowError) as error:
        raise constant.at.error(f"`{text}` cannot be set: {error}") from None
    wanted = {"bool": "`true` or `false`", "integer": "an integer", "real": "a number"}
    shown = f"{describe_value(value):.40}"
    shown = f'the text "{value:.40}"' if isinstance(value, str) else shown
    message = f"`{text}` takes {wanted.get(kind, f'a {kind}')}, not {shown}"
    if kind == "integer" and isinstance(value, Real) and not isinstance(value, bool):
        hint = f"to allow any number, write its default as `{default}.0` in the model"
        raise constant.at.error(message, help=hint)
    raise constant.at.error(message)


def _as_kind(kind: str, value: Any) -> Any:
    """Return the value as a parameter of this kind holds it, or None if it does not fit."""
    if kind == "bool":
        return bool(value) if isinstance(value, int) and value in (0, 1) else None
    if kind in ("name", "list"):
        return value if np.iterable(value) and isinstance(value, str) == (kind == "name") else None
    if not isinstance(value, Real) or isinstance(value, bool):
        return None
    if kind == "real":
        return float(value)
    if isinstance(value, Integral) or (float(value).is_integer() and abs(float(value)) < 2**63):
        return math.trunc(value)
    return value if kind == "number" else None


def _value(value: Any, program: core.Program) -> Value:
    if isinstance(value, str):
        if value not in program.symbols:
            raise ValueError(f"the model has no name `{value}`")
        return name(program.symbols.index(value))
    if isinstance(value, bool | np.bool_):
        return np.bool_(value)
    if isinstance(value, Integral):
        if abs(int(value)) >= 2**63:
            raise ValueError("integers have 64 bits")
        return np.int64(int(value))
    if isinstance(value, Real):
        if not math.isfinite(value):
            raise ValueError(f"{value} is not a finite number")
        return np.float64(float(value))
    if not np.iterable(value) or isinstance(value, Mapping | set | bytes):
        raise ValueError(f"{value!r:.40} is not a number or a list")
    if hasattr(value, "__array__"):
        return _array(np.asarray(value), program)
    limits.ITEMS.check(length_hint(value), "this list")
    items = list(value)
    if all(type(item) in (int, float) and abs(item) < 2**63 for item in items):
        return list_of(items)
    return tuple(_value(item, program) for item in items)


def _array(array: Any, program: core.Program) -> Value:
    limits.ITEMS.check(array.size, "this list")
    wide = {"b": bool, "i": np.int64, "f": np.float64}.get(array.dtype.kind)
    if wide is None or not np.isfinite(array).all():
        return _value(array.tolist(), program)
    value = array.astype(wide).ravel()
    for axis in reversed(range(array.ndim)):
        count, length = math.prod(array.shape[:axis]), array.shape[axis]
        value = Lists(value, np.arange(count) * length if axis else np.int64(0), np.int64(length))
    return value


def worlds(world: World) -> Iterator[tuple[int, World]]:
    """Yield the first world and each that `after` makes, with the step at which it begins."""
    program = world.program
    yield 0, world
    count = partial(natural, what="the number of steps")
    changes = [(int(world.value(change.steps, count)), change) for change in program.changes]
    for steps in sorted({steps for steps, _ in changes}):
        for change in (change for when, change in changes if when == steps):
            values = {text: world.value(value) for text, value in change.settings}
            world = World(program, {**world.given, **values})
        yield steps, world


def broken_assumption(world: World) -> ModelError | None:
    """Return an error about the first `assume` that does not hold, if there is one."""
    for test in world.program.assumptions:
        if not world.value(test, truth):
            shown = (
                f"{text} = {describe_value(world.python(world.value(each.constant))):.40}"
                for text, each in world.program.parameters.items()
                if each.constant in core.constants_in([test])
            )
            notes = [f"with {listing}"] if (listing := ", ".join(shown)) else []
            return test.at.error("the parameters break this assumption", *notes)
    return None


def check_same_states(first: World, later: World) -> None:
    """Refuse an `after` line that changes a variable's domain or an array's length."""
    program = first.program
    shapes = [part for v in program.variables for part in (v.domain, v.length) if part]
    for shape in shapes:
        if _shape(first, shape) != _shape(later, shape):
            used = core.constants_in([shape])
            text, value = next(
                (text, value)
                for change in program.changes
                for text, value in change.settings
                if program.parameters[text].constant in used
            )
            raise value.at.error(f"`after` cannot change `{text}`, which shapes a domain")


def _shape(world: World, node: core.Expression) -> Any:
    value = world.value(node)
    is_range = isinstance(value, Lists) and value.pool is None
    return (int(value.starts), int(value.lengths), None) if is_range else world.python(value)
