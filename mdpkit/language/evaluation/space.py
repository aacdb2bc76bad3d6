"""A `Space` is the product of the variables' domains. It numbers each state with a *key*.

Keys sort as states do. They are int64, or Python's integers in a box too large for that.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mdpkit.core import names
from mdpkit.core.types import freeze
from mdpkit.core.workers import in_chunks
from mdpkit.language.evaluation.constructors import fixed
from mdpkit.language.evaluation.domains import Domain, IntegerRange, Reals
from mdpkit.language.evaluation.faults import Fault
from mdpkit.language.evaluation.values import Value, is_list, length, require, to_python

Keys: TypeAlias = NDArray[Any]


class EncodedVariable:
    """A state variable. Its code counts `stride` times in a key; an array's first code, most."""

    def __init__(self, name: str, domain: Domain, count: int | None, stride: int) -> None:
        self.name = name
        self.domain = domain
        self.count = count
        self.stride = stride
        self.size: int = domain.size ** (1 if count is None else count)

    def items(self, value: Value) -> tuple[Value, ...]:
        """Return the items of an array, or the one value of any other variable."""
        return (value,) if self.count is None else value

    def stride_of(self, position: int) -> int:
        """Return what the code of an item counts in a key."""
        return self.stride * int(self.domain.size ** ((self.count or 1) - 1 - position))

    def codes_in(self, keys: Keys) -> Keys:
        """Return this variable's code in each key. An array's codes count as one number."""
        return np.asarray(keys // self.stride % self.size, np.int64)

    def accept(self, value: Value) -> Value:
        """Return what is stored if `value` is assigned; one value fills a whole array."""
        if self.count is None:
            return self.domain.accept(value, self.name)
        if not is_list(value):
            return (self.domain.accept(value, self.name),) * self.count
        message = f"`{self.name}` holds {self.count} values, but this list has {{}}"
        require(length(value) == self.count, message, length(value))
        return tuple(self.domain.accept(item, self.name) for item in fixed(value))


class Space:
    """The product of the domains. `size` counts its states, and is the key of the state `end`."""

    def __init__(
        self, declared: Sequence[tuple[str, Domain, int | None]], symbols: Sequence[str]
    ) -> None:
        self.size = 1
        backwards = []
        for name, domain, count in reversed(declared):
            backwards.append(EncodedVariable(name, domain, count, self.size))
            self.size *= backwards[-1].size
        self.variables = {variable.name: variable for variable in reversed(backwards)}
        self.dtype = np.dtype(np.int64 if self.size < 2**62 else object)
        self._symbols = symbols

    def keys(self, numbers: Any) -> Keys:
        """Return numbers as an array of the keys' type."""
        return np.asarray(numbers).astype(self.dtype, copy=False)

    def decode(self, keys: Keys) -> dict[str, Value]:
        """Return the value of each variable in these states."""
        values = {}
        for variable, codes in self._codes(keys):
            items = tuple(map(variable.domain.values, codes))
            values[variable.name] = items[0] if variable.count is None else items
        return values

    def encode(self, values: Any, chosen: Collection[str]) -> Value:
        """Return what the `chosen` variables add to a key. `values` gives each of them by name."""
        total = self.keys(0)[()]
        for variable in self.variables.values():
            if variable.name not in chosen:
                continue
            stride = variable.stride
            items = variable.items(values[variable.name])
            for position in reversed(range(len(items))):
                codes = self.code(variable, position, items[position])
                codes = self.keys(codes)[()] if self.dtype == object else codes
                total = total + (codes * stride if stride > 1 else codes)
                stride *= variable.domain.size
        return total

    def code(self, variable: EncodedVariable, position: int, item: Value) -> Value:
        """Return the code of an accepted item. One outside the domain is a fault."""
        codes, inside = variable.domain.codes(item)
        try:
            require(inside, "`{}` would become {}, outside {}", item)
        except Fault as fault:
            shown = variable.name if variable.count is None else f"{variable.name}[{position}]"
            fault.values = shown, *fault.values, variable.domain.describe(self._symbols)
            fault.variable = variable.name
            raise
        return codes

    def columns(self, keys: Keys) -> tuple[names.Variable, ...]:
        """Return the variables of these states, as an `MDP` stores them."""
        columns = tuple(self._empty_column(v, len(keys)) for v in self.variables.values())

        def fill(states: slice) -> None:
            for stored, (variable, codes) in zip(
                columns[::-1], self._codes(keys[states]), strict=True
            ):
                items = stored.codes[:, None] if variable.count is None else stored.codes
                for position, each in enumerate(codes):
                    items[states, position] = (
                        each if stored.symbols else variable.domain.values(each)
                    )

        in_chunks(fill, len(keys))
        freeze(*(stored.codes for stored in columns))
        return columns

    def _empty_column(self, variable: EncodedVariable, size: int) -> names.Variable:
        domain, symbols = variable.domain, None
        if isinstance(domain, IntegerRange):
            symbols = (False, True) if domain.is_bool else None
            ends = domain.low, domain.low + domain.size - 1
        else:
            if isinstance(domain, Reals) or domain.is_named:
                symbols = tuple(to_python(domain.members, domain.size, self._symbols))
            ends = (0, domain.size) if symbols else (domain.members[0], domain.members[-1])
        dtype = np.int8 if symbols and domain.size < 128 else np.int32
        shape = (size,) if variable.count is None else (size, variable.count)
        stored = np.empty(shape, dtype if max(map(abs, ends)) < 2**31 else np.int64)
        return names.Variable(variable.name, stored, symbols)

    def state(self, key: int) -> dict[str, Any]:
        """Return the variables of a state as Python's values. The state `end` has none."""
        values = {} if key == self.size else self.decode(self.keys([key]))
        return {name: to_python(values[name], 1, self._symbols)[0] for name in reversed(values)}

    def describe(self, key: int) -> str:
        """Return a state as messages write it."""
        return names.END if key == self.size else names.describe_state(self.state(key))

    def whereabouts(self, key: int, action: str | None = None) -> list[str]:
        """Return the note, if there is anything to say, on where something went wrong."""
        parts = [f"state {self.describe(key)}"] * bool(self.variables)
        parts += [f"action {action}"] * bool(action)
        return [f"in {', '.join(parts)}"] if parts else []

    def _codes(self, keys: Keys) -> Iterator[tuple[EncodedVariable, list[Any]]]:
        """From the last variable to the first: the column of codes of each of its items."""
        for variable in reversed(self.variables.values()):
            codes, size = [], variable.domain.size
            for _ in range(1 if variable.count is None else variable.count):
                rest = keys // size
                codes.append((keys - rest * size).astype(np.int64, copy=False))
                keys = rest
            yield variable, codes[::-1]

    def slots_of(self, columns: Mapping[str, names.Variable]) -> dict[str, Value]:
        """Return the slots of the variables that `columns` has stored."""
        slots = {}
        for name, variable in self.variables.items():
            codes = columns[name].codes.astype(np.int64)
            values = variable.domain.values(codes) if columns[name].symbols else codes
            slots[name] = values if variable.count is None else tuple(values.T)
        return slots
