"""`Names` says what states and actions are called, in columns so that millions cost little."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mdpkit.core.labels import LabelIndex
from mdpkit.core.types import Floats, Ints
from mdpkit.errors import Diagnostic, MdpError, did_you_mean, unknown

NO_ACTION = "-"
"""The label of a terminal state's free self-loop."""

END = "end"
"""The name of the extra terminal state that `stop` leads to."""


class RealGrid:
    """Distinct reals in rising order, and which numbers are one of those but for rounding.

    Rounding is up to 1e-12 of the largest point, but at most a millionth of the way to the next.
    """

    def __init__(self, points: Floats) -> None:
        self.points = points
        self._midpoints = points[:-1] / 2 + points[1:] / 2
        gaps = np.diff(points, prepend=-np.inf, append=np.inf)
        spacing = np.minimum(gaps[:-1], gaps[1:])
        self._tolerances = np.minimum(1e-12 * abs(points).max(), 1e-6 * spacing)

    def nearest(self, values: Any) -> tuple[Any, Any]:
        """Return the position of each value's nearest point, and whether it is that point."""
        codes = self._midpoints.searchsorted(values)
        return codes, abs(self.points.take(codes) - values) <= self._tolerances.take(codes)


@dataclass(frozen=True, eq=False)
class Variable:
    """A state variable. `codes` has a row for each state but `end`: (n,), or (n, k) for an array.

    A code stands for `symbols[code]`: names, `(False, True)`, or reals in rising order. Without
    symbols, it stands for itself.
    """

    name: str
    codes: Ints
    symbols: tuple[Any, ...] | None = None

    @property
    def is_real(self) -> bool:
        """Whether it lives on a grid of reals."""
        return self.symbols is not None and isinstance(self.symbols[0], float)

    def values(self, states: Ints | slice) -> NDArray[Any]:
        """Return the variable in `states`, as numbers, bools or objects."""
        codes = self.codes[states]
        return codes if self.symbols is None else self._symbol_array[codes]

    def columns(self, value: Any) -> Iterator[tuple[Ints, Any]]:
        """Yield each column of `codes`, with the code that it has where the variable is `value`."""
        if self.codes.ndim == 1:
            yield self.codes, self._code(value)
        elif np.shape(value) == self.codes.shape[1:]:
            yield from zip(self.codes.T, map(self._code, value), strict=True)
        else:
            raise MdpError(f"`{self.name}` is a list of {self.codes.shape[1]}, not {value!r}")

    def _code(self, value: Any) -> Any:
        if self.symbols is None and isinstance(value, Real):
            return value
        if self.is_real and isinstance(value, Real):
            code, is_on_grid = RealGrid(self._symbol_array).nearest(np.float64(value))
            if is_on_grid:
                return code
            hint = f"the nearest of its values is {self._symbol_array.item(code)!r}"
            raise MdpError(Diagnostic(f"`{self.name}` is never {value}", help=hint))
        if np.isscalar(value) and value in self._code_of:
            return self._code_of[value]
        guess = did_you_mean(str(value), map(str, self.symbols or ()))
        raise MdpError(Diagnostic(f"`{self.name}` is never {value!r}", help=guess))

    @cached_property
    def _code_of(self) -> dict[Any, int]:
        return {symbol: code for code, symbol in enumerate(self.symbols or ())}

    @cached_property
    def _symbol_array(self) -> NDArray[Any]:
        is_bool = all(isinstance(symbol, bool) for symbol in self.symbols or ())
        return np.array(self.symbols, dtype=bool if is_bool else float if self.is_real else object)


@dataclass(frozen=True, eq=False)
class Names:
    """The variables of each state and the label of each pair.

    States are sorted by the codes of `variables`, in order. State number `end`, if there is one,
    is last and has no variables. Pair `i` is labelled `action_labels[action_codes[i]]`.
    """

    variables: tuple[Variable, ...]
    action_codes: Ints
    action_labels: tuple[str, ...]
    end: int | None = None
    action_arguments: Mapping[str, np.ma.MaskedArray[Any, Any]] = field(default_factory=dict)
    """By name, an action's numeric argument in each label, masked in the labels that lack it."""
    exact_labels: Mapping[str, str] = field(default_factory=dict)
    """For each label that rounds a real, its text with every digit, which is what a file gets."""

    def state(self, index: int) -> dict[str, Any]:
        """Return the variables of a state as Python values. The state `end` has none.

        Args:
            index: The state's number.
        """
        if index == self.end:
            return {}
        return {v.name: v.values(slice(index, index + 1)).tolist()[0] for v in self.variables}

    def states(self) -> Iterator[dict[str, Any]]:
        """Yield the variables of each state in turn."""
        columns = [variable.values(slice(None)).tolist() for variable in self.variables]
        for values in zip(*columns, strict=True) if columns else [()]:
            yield dict(zip(self._by_name, values))  # noqa: B905 (The keyword would double the time.)
        if self.end is not None:
            yield {}

    def describe(self, index: int) -> str:
        """Return a state as messages write it: `(stock=3)`."""
        return END if index == self.end else describe_state(self.state(index))

    def index(self, state: Mapping[str, Any]) -> int:
        """Return the number of a state, by bisection.

        Args:
            state: The value of each variable, by name. `{}` is the state `end`.

        Raises:
            MdpError: A variable is unknown or missing, or the model has no such state.
        """
        if not state and self.variables and self.end is not None:
            return self.end
        self._check_variables(state)
        low, high = 0, len(self.variables[0].codes) if self.variables else 1
        for variable in self.variables:
            for column, code in variable.columns(state[variable.name]):
                low = bisect_left(column, code, low, high)
                high = bisect_right(column, code, low, high)
        if low == high:
            raise MdpError(self._absent(state))
        return low

    def _absent(self, state: Mapping[str, Any]) -> Diagnostic:
        message = f"there is no state {describe_state(state)}"
        if list(self._by_name) == ["state"]:
            return Diagnostic(message)
        hint = "a model holds only what can be reached, so let play start there to learn its value"
        return Diagnostic(f"{message}: it cannot be reached from the start", help=hint)

    def variable(self, name: str) -> Variable:
        """Return the variable of this name.

        Raises:
            MdpError: There is none.
        """
        if name not in self._by_name:
            raise MdpError(unknown("variable", name, self._by_name))
        return self._by_name[name]

    def label(self, pair: int | np.integer[Any]) -> str:
        """Return the action label of one pair."""
        return self.action_labels[self.action_codes.item(int(pair))]

    def labels(self, pairs: Ints | slice) -> NDArray[np.object_]:
        """Return the action label of each of `pairs`."""
        return self._label_array[self.action_codes[pairs]]

    @cached_property
    def label_index(self) -> LabelIndex:
        """The index that finds the code of a label."""
        return LabelIndex(self.action_labels)

    def _check_variables(self, state: Mapping[str, Any]) -> None:
        for name in state:
            self.variable(name)
        for name in self._by_name:
            if name not in state:
                listing = f"a state is given by {', '.join(self._by_name)}"
                raise MdpError(Diagnostic(f"`{name}` is missing", help=listing))

    @cached_property
    def _by_name(self) -> dict[str, Variable]:
        return {variable.name: variable for variable in self.variables}

    @cached_property
    def _label_array(self) -> NDArray[np.object_]:
        return np.array(self.action_labels, dtype=object)


def describe_value(value: Any, *, quote: bool = False) -> str:
    """Return a value as a `.mdp` file writes it.

    For a message, `quote` names that are no identifiers.
    """
    if isinstance(value, list | tuple):
        return f"[{', '.join(describe_value(item, quote=quote) for item in value)}]"
    if quote and isinstance(value, str) and not value.isidentifier():
        return f"'{value}'" if '"' in value else f'"{value}"'
    return str(value).lower() if isinstance(value, bool | np.bool_) else str(value)


def describe_state(state: Mapping[str, Any]) -> str:
    """Return variables as messages write them: `(stock=3, open=true)`."""
    terms = (f"{name}={describe_value(value, quote=True)}" for name, value in state.items())
    return f"({', '.join(terms)})"
