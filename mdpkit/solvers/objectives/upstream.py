"""The states that no cycle leads to. Once the others are solved, one backup each values them.

A backup's error is the mean of its successors' errors and its own rounding, so it needs no proof.
"""

from dataclasses import replace

import numpy as np

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.solvers.accuracy import ROUNDING
from mdpkit.solvers.answer import Answer
from mdpkit.solvers.problem import UNDERFLOW, Problem
from mdpkit.solvers.running import run_over

Model = tuple[Ints, Ints, Ints, Floats, Floats, Floats, float]
"""`offsets`, `indptr`, `indices`, `data`, `rewards`, `doubts` and the discount."""


def upstream_states(problem: Problem) -> tuple[Ints, bool]:
    """The free ones, each before its successors; and whether any other free state can end."""
    rows = problem.rows
    entering, order = np.zeros(rows.n_states, np.int32), np.empty(rows.n_states + 1, np.int32)
    graph = rows.offsets, rows.indptr, rows.indices, problem.fixed
    size = run_over(_kahn, rows, *graph, entering, order)
    return order[:size], bool(((entering > 1) & problem.fixed).any())


def back_up(problem: Problem, order: Ints, answer: Answer) -> Answer:
    """Complete an answer that lacks only the states of `order`, reusing its arrays."""
    rows = problem.rows
    model = *rows.arrays, problem.rewards, problem.doubts, problem.discount
    values, errors, choices = (
        np.require(answer.values, None, "W"),
        answer.errors,
        answer.choices.copy(),
    )
    run_over(_back_up, rows, model, order, values, errors, choices)
    return replace(answer, values=values, errors=errors, choices=choices)


def _kahn(
    offsets: Ints, indptr: Ints, indices: Ints, fixed: Mask, entering: Ints, order: Ints
) -> int:
    """List the states that nothing else is left to enter, and count them.

    `entering` is left with the steps from all others, and one more for a fixed state.
    """
    for state in range(len(fixed)):
        if fixed[state]:
            entering[state] += 1
        else:
            for entry in range(indptr[offsets[state]], indptr[offsets[state + 1]]):
                entering[indices[entry]] += 1
    head = size = 0
    for state in range(len(fixed)):
        order[size] = state
        size += entering[state] == 0
    while head < size:
        member = order[head]
        head += 1
        for entry in range(indptr[offsets[member]], indptr[offsets[member + 1]]):
            order[size] = target = indices[entry]
            entering[target] -= 1
            size += entering[target] == 0
    return size


def _back_up(model: Model, order: Ints, values: Floats, errors: Floats, choices: Mask) -> None:
    offsets = model[0]
    for place in range(len(order) - 1, -1, -1):
        state = order[place]
        choice = offsets[state]
        value, error = _action_value(model, choice, values, errors)
        for pair in range(offsets[state] + 1, offsets[state + 1]):
            q, doubt = _action_value(model, pair, values, errors)
            if q > value + ROUNDING * abs(value):
                choice, value, error, q, doubt = pair, q, doubt, value, error
            # The action not taken may in truth be the better one.
            error = max(error, (q - value + doubt) + 2 * EPSILON * (abs(q - value) + doubt))
        values[state], errors[state], choices[choice] = value, error, True


def _action_value(model: Model, pair: int, values: Floats, errors: Floats) -> tuple[float, float]:
    """The value and its error. A free step among states of one exact value has none."""
    _, indptr, indices, data, rewards, doubts, discount = model
    begin, end = indptr[pair], indptr[pair + 1]
    first = values[indices[begin]]
    mean = size = error = 0.0
    spread = abs(rewards[pair]) + doubts[pair] + (abs(first) if discount < 1 else 0.0)
    for entry in range(begin, end):
        value, doubt = values[indices[entry]], errors[indices[entry]]
        mean += data[entry] * value
        size += data[entry] * abs(value)
        error += data[entry] * doubt
        spread += abs(value - first) + doubt
    if spread == 0:
        return first, 0.0
    q, rounding = rewards[pair] + discount * mean, (3 * (end - begin) + 3) * EPSILON
    error = (discount * error + doubts[pair]) * (1 + rounding) + rounding * size
    return q, error + EPSILON * abs(q) + UNDERFLOW
