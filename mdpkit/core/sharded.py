"""This module keeps transitions and arrays by pair on a cluster's workers, sharded by state.

The client holds an array by pair as a `Term`, which says how each worker computes its part. Nothing
runs until something by state is asked for, and then the whole term is one call on each shard. All
that a worker keeps is the result of a Dask task, so Dask can recompute whatever a lost one held.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray

from mdpkit.core.rows import offsets_of
from mdpkit.core.transitions import Transitions
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.core.workers import single_threaded
from mdpkit.errors import Diagnostic, LimitError

if TYPE_CHECKING:
    from mdpkit.core.cluster import Cluster

_LONGEST_TERM = 48
"""The steps from which a term is computed and kept, so that a loop cannot make it grow for ever."""


def refuse(*_: Any, **__: Any) -> NoReturn:
    """Raise the error of a job that would have to gather what is by pair."""
    message = "this needs all pairs or transitions in one process, but they are on a cluster"
    raise LimitError(Diagnostic(message, help="load the model without `client` or --scheduler"))


@dataclass(frozen=True, eq=False)
class Shard:
    """What a worker holds of some states: their rows, and named arrays by pair.

    Column j of `transitions` is the state `columns[j]`. Its own states are among the columns.
    """

    transitions: Transitions
    columns: Ints
    arrays: Mapping[Any, NDArray[Any]] = field(default_factory=dict)

    def __sizeof__(self) -> int:
        """Dask goes by this when it decides what to move or to spill."""
        arrays = self.columns, *self.arrays.values()
        return 12 * self.transitions.stored_size + sum(array.nbytes for array in arrays)

    def array(self, name: Any) -> NDArray[Any]:
        """Return an array by pair. One that this shard lacks is all zeros."""
        return self.arrays[name] if name in self.arrays else np.zeros(len(self.arrays["codes"]))

    def expect(self, values: Floats) -> Floats:
        return self.transitions.expect(values.take(self.columns))

    def highest(self, values: Floats) -> Floats:
        return self.transitions.highest(values.take(self.columns))

    def entering(self, states: Mask) -> Mask:
        return self.transitions.entering(states.take(self.columns))

    def restrict(self, pairs: Ints) -> Shard:
        return Shard(self.transitions.restrict(pairs), self.columns)


class Each(list[Any]):
    """An operand of a term that differs by shard: for each, a value or a Dask future."""


class Term:
    """The call `function(*operands)` on each shard. An operand is a term, `Each` or a constant."""

    def __init__(self, function: Callable[..., Any], *operands: Any) -> None:
        self.function, self.operands = function, operands
        self.length: int = 1 + sum(each.length for each in operands if isinstance(each, Term))


Step = tuple[Callable[..., Any], list[int]]
"""A function and where its arguments are: k is the result of step k, and ~k is input k."""


def _steps(operand: Any, steps: list[Step], inputs: list[Any], places: dict[int, int]) -> int:
    """List a term's calls in order, each shared one once, and return the place of its result."""
    if id(operand) not in places:
        if isinstance(operand, Term):
            arguments = [_steps(each, steps, inputs, places) for each in operand.operands]
            places[id(operand)] = len(steps)
            steps.append((operand.function, arguments))
        else:
            places[id(operand)] = ~len(inputs)
            inputs.append(operand)
    return places[id(operand)]


def on_shard(steps: list[Step], *inputs: Any) -> Any:
    """Run the steps of a term, and free each result after its last use."""
    known = {~number: value for number, value in enumerate(inputs)}
    last_use = {place: number for number, (_, places) in enumerate(steps) for place in places}
    with np.errstate(all="ignore"), single_threaded():
        for number, (function, places) in enumerate(steps):
            known[number] = function(*(known[place] for place in places))
            known = {k: value for k, value in known.items() if last_use.get(k) != number}
    return known[len(steps) - 1]


@dataclass(frozen=True, eq=False)
class Layout:
    """Shard k has the states `cuts[k]:cuts[k + 1]`, whose pairs `offsets` delimit.

    Its tasks run on the worker that holds the future `homes[k]`.
    """

    cluster: Cluster
    homes: Each
    cuts: Ints
    offsets: Ints

    @property
    def n_states(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def firsts(self) -> Each:
        """The number of each shard's first pair."""
        return Each(self.offsets[self.cuts[:-1]].tolist())

    @cached_property
    def own_offsets(self) -> Each:
        """Each shard's offsets, counted from its first pair."""
        return self.keep(Term(offsets_of, self.own(np.diff(self.offsets))))

    def own(self, by_state: NDArray[Any]) -> Each:
        """Give each shard the entries of its own states."""
        return Each(np.split(by_state.copy(), self.cuts[1:-1]))

    def split(self, pairs: Ints) -> tuple[Each, list[Ints]]:
        """Return each shard's own numbers for those of `pairs` that it has, and their places."""
        order = np.argsort(pairs, kind="stable")
        places: list[Any] = np.split(order, pairs[order].searchsorted(self.firsts[1:]))
        return Each(
            pairs[at] - first for at, first in zip(places, self.firsts, strict=True)
        ), places

    def keep(self, term: Term, workers: Sequence[str] = ()) -> Each:
        """Start to compute a term beside the shards, or on `workers`, and return its futures."""
        return Each(self.cluster.submit_each(*self._calls(term), homes=self.homes, workers=workers))

    def gather(self, term: Term) -> list[Any]:
        """Compute a term, and return its parts."""
        return self.cluster.run_each(*self._calls(term), homes=self.homes)

    def _calls(self, term: Term) -> tuple[Callable[..., Any], list[tuple[Any, ...]]]:
        steps, inputs = list[Step](), list[Any]()
        _steps(term, steps, inputs, {})
        columns = (each if isinstance(each, Each) else [each] * len(self.homes) for each in inputs)
        return partial(on_shard, steps), list(zip(*columns, strict=True))

    def array(self, term: Term, dtype: DTypeLike) -> Any:
        """Return a term as an array by pair, which is NumPy's if there is just one pair a state."""
        if self.offsets[-1] <= self.n_states:
            return np.concatenate(self.gather(term))
        return PairArray(self, term, dtype)

    def by_pair(self, by_state: NDArray[Any]) -> Any:
        """Return each state's entry, for each of its pairs."""
        term = Term(np.repeat, self.own(by_state), Term(np.diff, self.own_offsets))
        return self.array(term, by_state.dtype)

    def full(self, value: Any) -> Any:
        """Return the array in which every pair has this value."""
        sizes = Each(np.diff(self.offsets[self.cuts]).tolist())
        return self.array(Term(np.full, sizes, value), np.asarray(value).dtype)


class PairArray(NDArrayOperatorsMixin):
    """An array with an entry for each pair of a `layout`, which never leaves the workers.

    It has NumPy's elementwise operations, reductions over all pairs or over those of each state,
    and indexing by up to as many pairs as there are states. All else raises `LimitError`.
    """

    def __init__(self, layout: Layout, term: Term | Each, dtype: DTypeLike) -> None:
        self.layout, self.term, self.dtype = layout, term, np.dtype(dtype)
        self.shape, self.flags = (len(self),), SimpleNamespace(writeable=True)
        if isinstance(term, Term) and term.length > _LONGEST_TERM:
            self.keep()

    def keep(self) -> Each:
        """Store the entries on the workers, for repeated use, and return their futures."""
        if isinstance(self.term, Term):
            self.term = self.layout.keep(self.term)
        return self.term

    def __len__(self) -> int:
        return int(self.layout.offsets[-1])

    def __repr__(self) -> str:
        return f"<{len(self):,} entries of {self.dtype} on a cluster>"

    __array__ = __iter__ = __bool__ = __reduce__ = refuse

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            refuse()
        raise AttributeError(name)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "reduceat" and np.array_equal(inputs[1], self.layout.offsets[:-1]):
            starts = Term(operator.getitem, self.layout.own_offsets, slice(-1))
            term = Term(partial(ufunc.reduceat, **options), self.term, starts)
            return np.concatenate(self.layout.gather(term))
        (out,) = options.pop("out", [None])
        if method != "__call__" or options or isinstance(out, np.ndarray):
            refuse()
        result = self._map(ufunc, *inputs)
        return result if out is None else out._assign(result.term)

    def __array_function__(self, function: Any, _: Any, inputs: Any, options: Any) -> Any:
        if function is np.count_nonzero:
            return sum(self.layout.gather(Term(function, self.term)))
        if function in (np.zeros_like, np.copy) or (function is np.where and len(inputs) == 3):
            return self._map(partial(function, **options), *inputs)
        refuse()

    def _map(self, function: Callable[..., Any], *inputs: Any) -> PairArray:
        if not all(
            len(x) == len(self) if isinstance(x, PairArray) else not np.ndim(x) for x in inputs
        ):
            refuse()
        empty = function(*(np.empty(0, x.dtype) if isinstance(x, PairArray) else x for x in inputs))
        return PairArray(self.layout, Term(function, *map(term_of, inputs)), empty.dtype)

    def _assign(self, term: Term | Each) -> PairArray:
        if not self.flags.writeable:
            raise ValueError("assignment destination is read-only")
        self.term = term
        return self

    def __getitem__(self, pairs: Any) -> Any:
        if isinstance(pairs, PairArray) and pairs.dtype != bool:
            taken = Term(np.take, self.term, Term(np.subtract, pairs.term, self.layout.firsts))
            return PairArray(pairs.layout, taken, self.dtype)
        if isinstance(pairs, slice) and (pairs := range(len(self))[pairs]) == range(len(self)):
            return self.copy()
        if isinstance(pairs, int | np.integer):
            return self[[range(len(self))[pairs]]][0]
        if len(pairs) > self.layout.n_states:
            refuse()
        own, places = self.layout.split(np.asarray(pairs, np.int32))
        result = np.empty(len(pairs), self.dtype)
        for at, part in zip(places, self.layout.gather(Term(np.take, self.term, own)), strict=True):
            result[at] = part
        return result

    take = __getitem__

    def __setitem__(self, pairs: Any, values: Any) -> None:
        if isinstance(pairs, PairArray):
            self._assign(self._map(_assigned, self, pairs, values).term)
        else:
            own, places = self.layout.split(pairs)
            parts = Each(values[at] for at in places) if np.ndim(values) else values
            self._assign(Term(_assigned, self.term, own, parts))

    def nonzero(self) -> tuple[Any]:
        """Return the numbers of the true pairs, as an array in the layout of just those."""
        counts = np.add.reduceat(self != 0, self.layout.offsets[:-1], dtype=np.int32)
        numbers = Term(np.add, Term(np.flatnonzero, self.term), self.layout.firsts)
        return (replace(self.layout, offsets=offsets_of(counts)).array(numbers, np.intp),)

    def item(self, pair: int) -> Any:
        return self[pair].item()

    def copy(self) -> PairArray:
        return PairArray(self.layout, self.term, self.dtype)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> PairArray:
        return self._map(partial(np.asarray, dtype=dtype), self)

    def round(self, decimals: int) -> PairArray:
        return self._map(np.round, self, decimals)

    def _reduce(self, function: Callable[..., Any]) -> Any:
        return function(self.layout.gather(Term(function, self.term)))

    def min(self) -> Any:
        return self._reduce(np.min)

    def max(self) -> Any:
        return self._reduce(np.max)

    def any(self) -> Any:
        return self._reduce(np.any)

    def all(self) -> Any:
        return self._reduce(np.all)


def term_of(operand: Any) -> Any:
    """Return a `PairArray` or a scalar as the operand of a term."""
    if isinstance(operand, PairArray):
        return operand.term
    return refuse() if np.ndim(operand) else operand


def _assigned(array: NDArray[Any], places: Any, values: Any) -> NDArray[Any]:
    array = array.copy()
    array[places] = values
    return array


@dataclass(frozen=True, eq=False)
class ShardedTransitions(Transitions):
    """P as the futures of its `shards`. A product gives what `Layout.array` does."""

    layout: Layout
    shards: Each
    sizes: tuple[int, int]
    """The stored size and the flat size."""
    worst_rounding: float

    push = rows = tocsr = __reduce__ = refuse

    @property
    def is_flat(self) -> bool:
        return False

    @property
    def stored_size(self) -> int:
        return self.sizes[0]

    @property
    def flat_size(self) -> int:
        return self.sizes[1]

    @property
    def rounding(self) -> float:
        return self.worst_rounding

    def expect(self, values: Floats) -> Any:
        return self.layout.array(Term(Shard.expect, self.shards, values.copy()), float)

    def highest(self, values: Floats) -> Any:
        return self.layout.array(Term(Shard.highest, self.shards, values.copy()), float)

    def entering(self, states: Mask) -> Any:
        return self.layout.array(Term(Shard.entering, self.shards, states.copy()), bool)

    def restrict(self, pairs: Any) -> ShardedTransitions:
        """Return the rows of some sorted pairs, which stay with the shards that they came from."""
        own: Term | Each
        if isinstance(pairs, PairArray):
            layout, own = pairs.layout, Term(np.subtract, pairs.term, self.layout.firsts)
        elif len(pairs) <= self.layout.n_states:
            layout = replace(self.layout, offsets=pairs.searchsorted(self.layout.offsets))
            own = self.layout.split(pairs)[0]
        else:
            refuse()
        share = len(pairs) / int(self.layout.offsets[-1])
        sizes = round(share * self.stored_size), round(share * self.flat_size)
        shards = layout.keep(Term(Shard.restrict, self.shards, own))
        return ShardedTransitions(layout, shards, sizes, self.rounding)
