"""This module is a worker's share of compiling: states become a `ModelPart`, then a `Shard`."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mdpkit.core.paths import reachable
from mdpkit.core.rows import offsets_of
from mdpkit.core.sharded import Shard
from mdpkit.core.stages import csr
from mdpkit.core.transitions import FlatTransitions
from mdpkit.core.types import Ints, Mask
from mdpkit.core.workers import single_threaded
from mdpkit.language import program as core
from mdpkit.language.evaluation.budget import TooLarge, Wide
from mdpkit.language.evaluation.execute import Ledger
from mdpkit.language.evaluation.space import Keys
from mdpkit.language.evaluation.world import World
from mdpkit.language.exploration.afterstates import AfterstateExpander
from mdpkit.language.exploration.assembly import assemble
from mdpkit.language.exploration.expansion import Faulty
from mdpkit.language.exploration.factoring import Factored
from mdpkit.language.exploration.keysets import positions, union
from mdpkit.language.exploration.labels import Labels
from mdpkit.language.exploration.pieces import PATIENCE, FlatExpander, Piece


class Recipe(NamedTuple):
    """All that a worker needs of a model: its program and parameters, and where play ends."""

    world: World
    terminal: tuple[core.Expression, ...]
    ledger: Ledger


class Summary(NamedTuple):
    """What the client is told of a part. `counts` are those of each state's pairs."""

    terminal: Mask
    counts: Ints
    labels: list[Labels]
    has_errors: bool
    stored_size: int
    flat_size: int
    rounding: float


class SearchResult(NamedTuple):
    """The states that a search in some parts came to: their own, others, and the faulty ones."""

    inside: Keys
    outside: Keys
    faulty: Keys
    size: int
    """The bytes of those parts."""


def joined(*found: SearchResult) -> SearchResult:
    """Return the union of several results."""
    inside, outside, faulty, sizes = zip(*found, strict=True)
    return SearchResult(union(inside), union(outside), union(faulty), sum(sizes))


@dataclass(frozen=True, eq=False)
class ModelPart:
    """The sorted states `keys`, compiled but not yet numbered. Its `shard`'s columns are keys."""

    keys: Keys
    terminal: Mask
    counts: Ints
    labels: list[Labels]
    faulty: Keys
    shard: Shard

    def __sizeof__(self) -> int:
        return self.shard.__sizeof__() + self.keys.nbytes

    def summary(self) -> Summary:
        rows, has_errors = self.shard.transitions, "errors" in self.shard.arrays
        sizes = rows.stored_size, rows.flat_size
        return Summary(self.terminal, self.counts, self.labels, has_errors, *sizes, rows.rounding)

    def search(self, sources: Keys, seen: Keys) -> SearchResult:
        """Follow the steps from `sources`, for as long as they stay here and avoid `seen`."""
        rows, columns = self.shard.transitions, self.shard.columns
        counts = np.zeros(len(columns), np.int32)
        counts[own := positions(columns, self.keys)] = self.counts
        front, reached = np.zeros((2, len(columns)), bool)
        front[positions(columns, sources)] = reached[positions(columns, seen)] = True
        reached |= front
        if rows.is_flat:
            matrix = rows.tocsr()
            edges, starts = matrix.indptr[offsets_of(counts)], np.flatnonzero(front)
            reached |= reachable(edges, matrix.indices, starts, reached & ~front)
        while not rows.is_flat and front[own].any():
            front = rows.successors(front.repeat(counts)) & ~reached
            reached |= front
        inside = self.keys[reached[own]]
        reached[own] = False
        faulty = self.faulty[positions(inside, self.faulty) >= 0]
        return SearchResult(inside, columns[reached], faulty, self.__sizeof__())

    def leading_to(self, key: Keys) -> SearchResult:
        """Find the state that is likeliest to lead to the one in `key`, if any can."""
        rows, is_goal = self.shard.transitions, self.shard.columns == key[0]
        probabilities = rows.expect(is_goal.astype(float)) + rows.entering(is_goal)
        best = self.keys.repeat(self.counts)[
            [probabilities.argmax()] if probabilities.any() else []
        ]
        return SearchResult(best, best[:0], best[:0], 0)

    def numbered(self, keys: Keys, codes: Ints) -> Shard:
        """Return the shard within the model of the states `keys`, with `codes` for its labels."""
        arrays = {**self.shard.arrays, "codes": codes.take(self.shard.arrays["codes"])}
        # The stages may name a state that cannot be reached, whose value then has no weight.
        columns = np.maximum(positions(keys, self.shard.columns), 0)
        return replace(self.shard, columns=columns, arrays=arrays)


def compile_part(recipe: Recipe, keys: Keys, *, is_final: bool = True) -> ModelPart:
    """Compile some states, into stages if their steps are wide.

    If the part `is_final`, the stages are then multiplied out where that is about as quick.
    """
    with single_threaded():
        with suppress(Wide):
            return _flat(recipe, keys, PATIENCE)
        with suppress(TooLarge):
            return _factored(recipe, keys, is_final)
        return _flat(recipe, keys, None)


def _flat(recipe: Recipe, keys: Keys, patience: float | None) -> ModelPart:
    pieces, faulty = [], []
    for piece, found in FlatExpander(*recipe, patience).expand(keys):
        pieces.append(piece)
        faulty += found
    del piece
    columns = union([keys, *(piece.successors for piece in pieces)])
    with recipe.world.running():
        whole = assemble(columns, pieces)
    rows = FlatTransitions(csr(whole.probabilities, whole.targets, whole.indptr, len(columns)))
    return _part(keys, whole, faulty, Shard(rows, columns), whole.errors)


def _factored(recipe: Recipe, keys: Keys, is_final: bool) -> ModelPart:
    model = Factored(AfterstateExpander(*recipe), keys)
    faulty, errors = model.faults_in(keys), model.add_expected_amounts()
    columns = model.successors
    rows = model.operator(columns).flat_if_better() if is_final else model.operator(columns, uses=1)
    shard = Shard(rows, columns)
    return _part(keys, model, faulty, shard, errors)


def _part(
    keys: Keys, model: Piece | Factored, faulty: list[Faulty], shard: Shard, errors: Any
) -> ModelPart:
    own = positions(model.keys, keys)
    arrays: dict[Any, Any] = {"codes": model.codes, "rewards": model.rewards}
    arrays.update(enumerate(model.tallies))
    shard = replace(shard, arrays=arrays if errors is None else arrays | {"errors": errors})
    faults = union([keys[:0], *(each.keys for each in faulty)])
    return ModelPart(
        keys, model.terminal[own], np.diff(model.offsets)[own], model.labels, faults, shard
    )
