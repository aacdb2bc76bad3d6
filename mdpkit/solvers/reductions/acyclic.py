"""The acyclic prefix: the states to which no cycle leads. One backup each values them."""

from collections.abc import Iterator

import numpy as np

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.solvers import tuning
from mdpkit.solvers.certificate.rounding import UNDERFLOW, round_down, round_up
from mdpkit.solvers.job import Job
from mdpkit.solvers.problem import Bounds, Problem
from mdpkit.solvers.reductions.decided import compact
from mdpkit.solvers.reductions.step import Reduced

Model = tuple[Ints, Ints, Ints, Floats, Floats, Floats, float]
"""`offsets`, `indptr`, `indices`, `data`, `rewards`, the rewards' errors, and the discount."""

Margins = tuple[float, float, float, float]
"""The relative error of one operation, the allowance for underflow, and the range of values."""

Triple = tuple[Floats, Floats, Floats]
"""By state, the values and their lower and upper bounds."""


def acyclic_prefix(problem: Problem, job: Job) -> Iterator[Reduced]:
    """Set a large acyclic prefix aside, to be valued by backward induction once the rest is."""
    may_end = problem.is_absorbing or problem.discount == 1
    is_large = problem.n_states > tuning.TIE_STATES or problem.operator.is_large
    if not (job.method == "auto" and may_end and problem.is_flat and is_large):
        return
    rows, n = problem.rows, problem.n_states
    entering, order = np.zeros(n, np.int32), np.empty(n + 1, np.int32)
    order = order[: rows.run(_kahn, *rows.arrays[:3], problem.decided, entering, order)]
    if len(order) <= tuning.ACYCLIC_SHARE * problem.n_undecided:
        return
    in_prefix = entering == 0

    def lift(bounds: Bounds) -> Bounds:
        job.using("backward induction")
        arrays = (
            bounds.values.copy(),
            round_down(bounds.lower).copy(),
            round_up(bounds.upper).copy(),
        )
        errors = np.zeros(0) if problem.reward_errors is None else problem.reward_errors
        model, policy = (
            (*rows.arrays, problem.rewards, errors, problem.discount),
            bounds.policy.copy(),
        )
        margins = (
            EPSILON + problem.probability_error,
            4 * UNDERFLOW,
            *map(float, problem.value_range),
        )
        rows.run(_induct, model, margins, order, arrays, policy)
        values, lower, upper = arrays
        if bounds.lower.dtype != float:
            lower, upper = np.where(in_prefix, [lower, upper], [bounds.lower, bounds.upper])
        return Bounds(values, lower, upper, policy)

    # Without rewards, a rest that never comes to a decided state is worth 0, whatever it does.
    has_value = any(problem.reward_range) or ((entering > 1) & problem.decided).any()
    rest = problem.deciding(in_prefix if has_value else ~problem.decided)
    yield Reduced(rest, lift, needs_checking=True)
    if rest.n_undecided:
        yield from compact(rest, job)


def _kahn(
    offsets: Ints, indptr: Ints, indices: Ints, decided: Mask, entering: Ints, order: Ints
) -> int:
    """List the acyclic prefix in topological order by Kahn's algorithm, and return its size.

    `entering` is left with the number of steps from all other states, plus 1 for a decided one.
    """
    for state in range(len(decided)):
        if decided[state]:
            entering[state] += 1
        else:
            for entry in range(indptr[offsets[state]], indptr[offsets[state + 1]]):
                entering[indices[entry]] += 1
    head = size = 0
    # A state waits until its turn comes by number, so that memory is read almost in sequence.
    for state in range(len(decided)):
        order[size] = state
        size += entering[state] == 0
        while head < size:
            member = order[head]
            head += 1
            for entry in range(indptr[offsets[member]], indptr[offsets[member + 1]]):
                order[size] = target = indices[entry]
                entering[target] -= 1
                size += (entering[target] == 0) & (target < state)
    return size


def _induct(model: Model, margins: Margins, order: Ints, bounds: Triple, policy: Ints) -> None:
    offsets, (values, lower, upper) = model[0], bounds
    for place in range(len(order) - 1, -1, -1):
        state = order[place]
        choice = offsets[state]
        value, low, high = _action_value(model, margins, choice, bounds)
        for pair in range(offsets[state] + 1, offsets[state + 1]):
            q, q_low, q_high = _action_value(model, margins, pair, bounds)
            if q > value + 4 * margins[0] * abs(value):
                choice, value, low = pair, q, q_low
            high = max(high, q_high + 16 * margins[0] * abs(q - value))
        values[state], policy[state] = min(max(value, margins[2]), margins[3]), choice
        lower[state], upper[state] = max(low, margins[2]), min(high, margins[3])


def _action_value(
    model: Model, margins: Margins, pair: int, bounds: Triple
) -> tuple[float, float, float]:
    """Return a pair's value, and bounds with room for the rounding of the certificate's check."""
    _, indptr, indices, data, rewards, reward_errors, discount = model
    (values, lower, upper), begin, end = bounds, indptr[pair], indptr[pair + 1]
    # Where all successors have one value, that is the mean, exactly; else `first` becomes NaN.
    first, reward = values[indices[begin]], rewards[pair]
    mean = low = high = size = 0.0
    anything = abs(reward)
    for entry in range(begin, end):
        target, probability = indices[entry], data[entry]
        mean += probability * values[target]
        low += probability * lower[target]
        high += probability * upper[target]
        largest = max(upper[target], -lower[target])
        size, anything = size + probability * largest, anything + largest
        first = first if values[target] == first else np.nan
    error = (12 * (end - begin) + 24) * margins[0] * (discount * size + abs(reward))
    error += (2 * reward_errors[pair] if len(reward_errors) else 0.0) + margins[1] * (anything > 0)
    q = reward + discount * (first if first == first else mean)
    return q, reward + discount * low - error, reward + discount * high + error
