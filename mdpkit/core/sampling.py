"""Sampling a factored model stage by stage, with the rewards that really occur."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mdpkit import limits
from mdpkit.core.factored import FactoredTransitions, by_branch
from mdpkit.core.frames import Frame, project, size_of, strides_of
from mdpkit.core.grouping import factorize
from mdpkit.core.outcomes import Outcomes, bisect_rows
from mdpkit.core.rows import members, offsets_of, sizes_of
from mdpkit.core.stages import STOPPED, Distributions, Stage
from mdpkit.core.types import Floats, Ints

_ALL_BITS = 2**64 - 1
_OUTCOMES_AT_ONCE = 2_000_000
_SAMPLE = 9


class ItemizedBranch(NamedTuple):
    """Stages with each reward told apart, and the next state of each element of `exit`."""

    entry: Frame
    stages: Sequence[Stage]
    exit: Frame
    states: Ints


class StagedSampler:
    """Draws the outcomes of pairs that earn `rewards` and then go on from their `afterstates`.

    Those count through the entry frames of all the `branches`. A step that stops leads to `end`.
    The sum of all that is earned is multiplied by `sign`.
    """

    def __init__(
        self,
        afterstates: Ints,
        rewards: Floats,
        branches: Sequence[ItemizedBranch],
        end: int,
        sign: float = 1.0,
    ) -> None:
        self._sign = sign
        self._afterstates = afterstates
        self._rewards = rewards
        self._branches = branches
        self._walks = [_Walk(branch, end) for branch in branches]
        self._starts = np.cumsum([0, *(size_of(branch.entry) for branch in branches)]).tolist()
        self._end = end

    @classmethod
    def of_means(cls, operator: FactoredTransitions, rewards: Floats) -> StagedSampler:
        """Return the sampler of a model in which each pair's reward is certain."""
        branches = [ItemizedBranch(c.entry, c.stages, c.exit, s) for c, s in operator.branches]
        return cls(operator.afterstates, rewards, branches, operator.n_states - 1)

    def negated(self) -> StagedSampler:
        return StagedSampler(
            self._afterstates, self._rewards, self._branches, self._end, -self._sign
        )

    def sample(self, pair: int, uniform: float) -> tuple[int, float]:
        """Return the next state and the reward that a uniform number in [0, 1) selects."""
        afterstate = self._afterstates.item(pair)
        number = bisect_right(self._starts, afterstate) - 1
        afterstate -= self._starts[number]
        state, reward = self._walks[number].one(afterstate, self._rewards.item(pair), uniform)
        return state, self._sign * reward + 0.0

    def sample_many(self, pairs: Ints, uniforms: Floats) -> tuple[Ints, Floats]:
        """Return what `sample` gives for each of `pairs` and `uniforms`, as two arrays."""
        afterstates, rewards = self._afterstates.take(pairs), self._rewards.take(pairs)
        states = np.empty(len(pairs), np.int32)
        for walk, start, stop in zip(self._walks, self._starts, self._starts[1:], strict=False):
            if len(own := np.flatnonzero((afterstates >= start) & (afterstates < stop))):
                elements = afterstates.take(own) - start
                states[own], rewards[own] = walk.many(elements, rewards[own], uniforms[own])
        return states, self._sign * rewards + 0.0

    def outcomes(self) -> Outcomes:
        """Return the table of all outcomes, or raise `LimitError` if it is too large."""
        starts, subject = np.array(self._starts), "with each reward told apart, the model"
        sample = np.sort(np.random.default_rng(0).choice(self._afterstates, _SAMPLE))
        found = [self._outcomes_of(*each)[0] for each in by_branch(self._branches, starts, sample)]
        # A few rows may be far longer than the rest, so the estimate is a low one.
        limits.TRANSITIONS.check(
            np.median(np.concatenate(found)) * len(self._afterstates) / 4, subject
        )
        distinct, numbers = factorize(self._afterstates)
        copies, parts, total = np.bincount(numbers), [], 0
        for branch, own in by_branch(self._branches, starts, distinct):
            count = 4
            while len(own):
                parts.append(self._outcomes_of(branch, own[:count]))
                lengths, own = parts[-1][0], own[count:]
                total += int(lengths @ copies[: len(lengths)])
                limits.TRANSITIONS.check(total, subject)
                copies = copies[len(lengths) :]
                count = max(min(_OUTCOMES_AT_ONCE * count // int(lengths.sum()), 16 * count), 1)
        lengths, states, probabilities, earned = map(np.concatenate, zip(*parts, strict=True))
        offsets = offsets_of(lengths)
        entries, lengths = members(offsets, numbers), sizes_of(offsets, numbers)
        rewards = self._sign * (np.repeat(self._rewards, lengths) + earned.take(entries)) + 0.0
        return Outcomes(
            offsets_of(lengths), states.take(entries), probabilities.take(entries), rewards
        )

    def _outcomes_of(self, branch: ItemizedBranch, afterstates: Ints) -> tuple[Any, ...]:
        """Return the number of outcomes of each afterstate, and their three columns."""
        reached = Distributions.certain(branch.entry, afterstates).after(branch.stages)
        elements = project(np.maximum(reached.elements, 0), reached.frame, branch.exit)
        states = np.where(reached.elements == STOPPED, self._end, branch.states.take(elements))
        earned = np.zeros(len(states)) if reached.earned is None else reached.earned
        order = np.lexsort((earned, states))
        matrix = reached.matrix[:, order]
        matrix.sort_indices()
        columns = order.take(matrix.indices)
        return np.diff(matrix.indptr), states.take(columns), matrix.data, earned.take(columns)


class _Walk:
    """A branch as a list of tables, with the code of each axis in a numbered register."""

    def __init__(self, branch: ItemizedBranch, end: int) -> None:
        axes = [*branch.entry, *(axis for stage in branch.stages for axis in stage.outputs)]
        registers = {axis: number for number, axis in enumerate(axes)}

        def digits(frame: Frame) -> list[tuple[int, int, int]]:
            return [(registers[a], stride, a.size) for a, stride in strides_of(frame).items()]

        self._n_registers = len(axes)
        self._entry, self._exit = digits(branch.entry), digits(branch.exit)
        self._stages = [
            (digits(stage.inputs), _table(stage), size_of(stage.outputs), digits(stage.outputs))
            for stage in branch.stages
        ]
        self._states, self._end = branch.states, end

    def one(self, element: int, reward: float, uniform: float) -> tuple[int, float]:
        codes, written, seed = [0] * self._n_registers, self._entry, None
        for read, table, stop, outputs in self._stages:
            row = _transfer(codes, element, written, read)
            first, last = table.offsets.item(row), table.offsets.item(row + 1) - 1
            if first < last:
                if seed is None:
                    seed = int(uniform * 2.0**53)
                else:
                    seed, uniform = _split_mix(seed)
                first = bisect_right(table.cumulative, uniform, first, last)
            element, written = table.next_states.item(first), outputs
            reward += table.rewards.item(first)
            if element == stop:
                return self._end, reward
        return self._states.item(_transfer(codes, element, written, self._exit)), reward

    def many(self, elements: Ints, rewards: Floats, uniforms: Floats) -> tuple[Ints, Floats]:
        size = len(elements)
        codes, written = [0] * self._n_registers, self._entry
        seeds = (uniforms * 2.0**53).astype(np.uint64)
        goes_on, has_drawn = np.ones(size, bool), np.zeros(size, bool)
        for read, table, stop, outputs in self._stages:
            rows = np.broadcast_to(_transfer(codes, elements, written, read), size)
            is_random = sizes_of(table.offsets, rows) > 1
            if (again := is_random & has_drawn).any():
                later, fresh = _split_mix(seeds)
                seeds, uniforms = np.where(again, later, seeds), np.where(again, fresh, uniforms)
            has_drawn |= is_random
            # What has stopped walks on through arbitrary rows, which may be empty.
            drawn = bisect_rows(table.offsets, table.cumulative, rows, uniforms)
            elements, written = table.next_states.take(drawn, mode="clip"), outputs
            rewards = rewards + goes_on * table.rewards.take(drawn, mode="clip")
            goes_on &= elements != stop
        following = self._states.take(_transfer(codes, elements, written, self._exit))
        return np.where(goes_on, following, self._end), rewards


def _table(stage: Stage) -> Outcomes:
    earned = np.broadcast_to(0.0, stage.matrix.nnz) if stage.earned is None else stage.earned
    return Outcomes.of_matrix(stage.matrix, earned)


def _transfer(codes: list[Any], element: Any, written: Any, read: Any) -> Any:
    """Store the digits of `element` in the registers `written`, and return the number in `read`."""
    for register, stride, size in written:
        codes[register] = element // stride % size
    number = 0
    for register, stride, _ in read:
        number = number + codes[register] * stride
    return number


def _split_mix(seed: Any) -> tuple[Any, Any]:
    """Return the next state of the generator SplitMix64, and its uniform number in [0, 1).

    Rescaling one uniform number would use up its 53 bits within a few stages.
    """
    seed = (seed + 0x9E3779B97F4A7C15) & _ALL_BITS
    bits = ((seed ^ (seed >> 30)) * 0xBF58476D1CE4E5B9) & _ALL_BITS
    bits = ((bits ^ (bits >> 27)) * 0x94D049BB133111EB) & _ALL_BITS
    return seed, (bits >> 11) * 2.0**-53
