"""Bellman residuals `r + discount * E[v(next)] - v(state)`, each with a bound on its error.

A flat operator sums the differences `v(next) - v(state)`, so that the error is as small as they
are, however large the values, and is zero where they are. The bound covers the rounding, each row's
deviation from sum 1, and the errors of the problem's own rewards and probabilities.

With `sign=-1` the residuals are negated, which turns a lower bound into an upper one. A residual
with no positive term cannot be positive, so it is spared the allowance for underflow.
"""

from functools import partial
from typing import Any

import numpy as np

from mdpkit.core.loops import run_loop
from mdpkit.core.rows import members, offsets_of, sizes_of
from mdpkit.core.types import Floats, Ints, Mask, read_only
from mdpkit.solvers.certificate.rounding import (
    UNDERFLOW,
    ResidualRounding,
    backup_rounding,
    convert,
    precision_of,
)
from mdpkit.solvers.problem import Problem, Reals

_NO_ERRORS = np.zeros(0)

_SHORT_PRODUCT = 200_000
"""A product of up to this many terms takes less time than picking out a policy's rows."""


def residuals(
    problem: Problem, values: Reals, pairs: Ints | None = None, sign: int = 1
) -> tuple[Reals, Reals]:
    """Return the residuals of `pairs`, by default of all, and bounds on their errors.

    They are computed in the precision of `values`, which must be doubles unless P is flat.
    """
    if not problem.is_flat:
        return _by_products(problem, values, pairs, sign)
    if not _has_kernel(problem, values):
        with precision_of(values) as unit:
            return _by_differences(problem, convert(values, values), pairs, sign, unit)
    rows = problem.rows
    if pairs is None:
        pairs, states = np.arange(rows.n_pairs, dtype=np.int32), rows.owners
    elif is_policy(rows.offsets, pairs):
        states = np.arange(rows.n_states, dtype=np.int32)
    else:
        states = rows.owners.take(pairs)
    found, errors = np.empty(len(pairs)), np.empty(len(pairs))
    chosen = read_only(pairs.astype(np.int32, copy=False)), read_only(states)
    arguments = *_kernel_arguments(problem, values, sign), *chosen, found, errors
    rows.over_pairs(partial(run_loop, _of_pairs, True, *arguments), len(pairs))
    return found, errors


def ceilings(problem: Problem, values: Reals, policy: Ints | None = None, sign: int = 1) -> Reals:
    """Return, by state, an upper bound on the residuals of all its pairs, or of the policy's."""
    offsets = problem.operator.offsets
    if problem.is_flat and _has_kernel(problem, values):
        firsts, stops = (offsets[:-1], offsets[1:]) if policy is None else (policy, policy + 1)
        out = np.empty(problem.n_states)
        arguments = *_kernel_arguments(problem, values, sign), *map(read_only, (firsts, stops)), out
        problem.rows.over_states(partial(run_loop, _of_states, True, *arguments))
        return out
    if not problem.is_flat and policy is None and sign > 0:
        highest, errors = _ceilings_by_backup(problem, values)
        if problem.discount < 1 or not _is_near_zero(highest, errors).any():
            return highest
    by_pair = pair_ceilings(problem, values, policy, sign)
    return np.maximum.reduceat(by_pair, offsets[:-1]) if policy is None else by_pair


def pair_ceilings(problem: Problem, values: Reals, pairs: Ints | None, sign: int) -> Reals:
    """Return an upper bound on the residual of each of `pairs`."""
    found, errors = residuals(problem, values, pairs, sign)
    with precision_of(values):
        found += errors
    if problem.is_flat or problem.discount < 1:
        return found
    is_open = problem.open_pairs if pairs is None else problem.open_pairs[pairs]
    if (is_open & _is_near_zero(found, errors)).any():
        found[(found > 0) & _has_no_positive_term(problem, values, pairs, sign)] = 0.0
    return found


def _is_near_zero(ceilings: Floats, errors: Floats) -> Mask:
    return (ceilings > 0) & (ceilings <= 2 * errors)


def _has_no_positive_term(problem: Problem, values: Floats, pairs: Ints | None, sign: int) -> Mask:
    """Products round, so only the graph can show that an undiscounted residual is at most 0."""
    operator, errors = problem.operator, problem.reward_errors
    is_unpaid = sign * problem.rewards <= (0.0 if errors is None else -errors)
    holds: Mask = is_unpaid & (operator.highest(sign * values) <= operator.by_pair(sign * values))
    return holds if pairs is None else holds[pairs]


def _by_differences(
    problem: Problem, values: Reals, pairs: Ints | None, sign: int, unit: Any
) -> tuple[Reals, Reals]:
    rows, chosen = problem.rows, slice(None) if pairs is None else pairs
    if pairs is None:
        entries: Ints | slice = slice(None)
        indptr = rows.indptr
    else:
        entries, indptr = members(rows.indptr, pairs), offsets_of(sizes_of(rows.indptr, pairs))
    lengths, starts = indptr[1:] - indptr[:-1], indptr[:-1]
    probabilities = convert(rows.data[entries], values)
    if values.dtype != np.float64:
        probabilities /= np.add.reduceat(probabilities, starts).repeat(lengths)
    values, discount = sign * values, convert(problem.discount, values)
    own = values.take(rows.owners[chosen])
    differences = values.take(rows.indices[entries]) - own.repeat(lengths)
    terms = probabilities * differences
    rewards, decay = convert(sign * problem.rewards[chosen], values), (1 - discount) * own

    rounding = ResidualRounding.of(problem, unit)
    errors = discount * np.add.reduceat(np.abs(terms), starts)
    errors *= rounding.per_entry * lengths.astype(values.dtype) + rounding.per_row
    errors += rounding.per_term * (np.abs(rewards) + np.abs(decay))
    if problem.reward_errors is not None:
        errors += convert(problem.reward_errors[chosen], values)
    highest = np.maximum((discount > 0) * np.maximum.reduceat(differences, starts), rewards)
    errors[(highest > 0) | ((own < 0) & (discount < 1))] += convert(UNDERFLOW, values)
    return rewards + discount * np.add.reduceat(terms, starts) - decay, errors


def _by_products(
    problem: Problem, values: Floats, pairs: Ints | None, sign: int
) -> tuple[Floats, Floats]:
    chosen, operator = slice(None) if pairs is None else pairs, problem.operator
    is_long = operator.size > _SHORT_PRODUCT and not operator.is_chain
    if is_long and pairs is not None and is_policy(operator.offsets, pairs):
        return _by_products(problem.following(pairs), values, None, sign)
    centred, own, size = _centred(problem, values)
    found = operator.expect(problem.discount * centred)[chosen]
    found += problem.rewards[chosen]
    errors = _backup_errors(problem, found, size)
    if problem.reward_errors is not None:
        errors += problem.reward_errors[chosen]
    found -= operator.by_pair(own) if pairs is None else own.take(operator.owners[pairs])
    found *= sign
    return found, errors


def _ceilings_by_backup(problem: Problem, values: Floats) -> tuple[Floats, Floats]:
    """A backup plus its error grows with the backup, so a state's best pair bounds all others.

    Returns the ceilings, and their errors in the undecided states.
    """
    centred, own, size = _centred(problem, values)
    rewards, best = problem.rewards, np.empty(problem.n_states)
    errors, error = problem.reward_errors, 0.0
    if errors is not None and (error := errors.max()) > backup_rounding(problem) * size:
        rewards, error = rewards + errors, 0.0
    model = rewards, problem.discount, np.zeros(problem.n_states, bool)
    problem.operator.backup(*model, centred, best, problem.first_policy())
    rounding = _backup_errors(problem, best, size) + error
    return best - own + rounding, rounding * ~problem.decided


def _centred(problem: Problem, values: Floats) -> tuple[Floats, Floats, float]:
    """A factored operator has no differences to sum, so the values are centred on one constant.

    Returns the values to back up, those to subtract from the result, and a bound on both.
    """
    least, most = values.min(), values.max()
    centre = np.clip(0.0, least, most)
    centred, decay = values - centre, (1 - problem.discount) * centre
    return centred, centred + decay, max(most - centre, centre - least) + abs(decay)


def _backup_errors(problem: Problem, backups: Floats, size: float) -> Floats:
    errors = np.abs(backups)
    errors += 2 * size
    errors *= backup_rounding(problem)
    errors += UNDERFLOW
    return errors


def is_policy(offsets: Ints, pairs: Ints) -> bool:
    """Return whether `pairs` has one pair of each state, in their order."""
    return len(pairs) == len(offsets) - 1 and bool(
        ((offsets[:-1] <= pairs) & (pairs < offsets[1:])).all()
    )


def _has_kernel(problem: Problem, values: Reals) -> bool:
    return problem.operator.is_large and values.dtype == np.float64


def _kernel_arguments(problem: Problem, values: Floats, sign: int) -> tuple[Any, ...]:
    errors = _NO_ERRORS if problem.reward_errors is None else problem.reward_errors
    model = *problem.rows.arrays[1:], problem.rewards, read_only(errors), problem.discount
    return model, read_only(values), float(sign), (*ResidualRounding.of(problem), UNDERFLOW)


def _residual(
    model: Any, values: Floats, sign: float, rounding: Any, pair: int, state: int
) -> tuple[float, float]:
    """This is `_by_differences` for one pair, as numba compiles it."""
    indptr, indices, data, rewards, reward_errors, discount = model
    per_entry, per_row, per_term, underflow = rounding
    begin, end = indptr[pair], indptr[np.uint32(pair + 1)]
    own, reward = sign * values[state], sign * rewards[pair]
    total, size, highest, decay = 0.0, 0.0, 0.0, (1 - discount) * own
    for entry in range(begin, end):
        difference = sign * values[indices[entry]] - own
        term = data[entry] * difference
        total, size, highest = total + term, size + abs(term), max(highest, difference)
    error = discount * size * (per_entry * (end - begin) + per_row)
    error += per_term * (abs(reward) + abs(decay))
    error += reward_errors[pair] if len(reward_errors) else 0.0
    has_positive_term = (
        (reward > 0) | ((highest > 0) & (discount > 0)) | ((own < 0) & (discount < 1))
    )
    error += underflow if has_positive_term else 0.0
    return reward + discount * total - decay, error


def _of_pairs(
    model: Any,
    values: Floats,
    sign: float,
    rounding: Any,
    pairs: Ints,
    states: Ints,
    found: Floats,
    errors: Floats,
    first: int,
    stop: int,
) -> None:
    for i in range(np.uint32(first), np.uint32(stop)):
        found[i], errors[i] = _residual(model, values, sign, rounding, pairs[i], states[i])


def _of_states(
    model: Any,
    values: Floats,
    sign: float,
    rounding: Any,
    firsts: Ints,
    stops: Ints,
    out: Floats,
    first: int,
    stop: int,
) -> None:
    for state in range(np.uint32(first), np.uint32(stop)):
        highest, nans = -np.inf, 0.0
        for pair in range(firsts[state], stops[state]):
            found, error = _residual(model, values, sign, rounding, pair, state)
            # `max` would drop a NaN.
            highest, nans = max(highest, found + error), nans + 0 * (found + error)
        out[state] = highest + nans
