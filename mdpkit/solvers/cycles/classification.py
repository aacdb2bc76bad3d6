"""What staying in an end component for ever does to a total: it pays, it loses, or it balances."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.solvers import tuning
from mdpkit.solvers.bounds.gains import Gains, optimal_gains
from mdpkit.solvers.bounds.search import proven_bounds
from mdpkit.solvers.certificate.residuals import residuals
from mdpkit.solvers.certificate.rounding import errors_of, round_up, shifted
from mdpkit.solvers.graph.attractors import attractor_strategy, reaching, states_reaching
from mdpkit.solvers.graph.components import EndComponents, end_components
from mdpkit.solvers.graph.qualitative import prob1e
from mdpkit.solvers.graph.witnesses import lasso, shortest_path
from mdpkit.solvers.job import Job, Unproven
from mdpkit.solvers.operators.flat import flat
from mdpkit.solvers.problem import Bounds, Problem
from mdpkit.solvers.reductions.quotient import Quotient
from mdpkit.solvers.reductions.step import Reduced

ZERO_GAIN = 64 * EPSILON
"""A gain that is a smaller share than this of the rewards that make it up is zero by definition."""


class NoLimit(Exception):
    """A total is not defined in the state of `pair`. Pairs are numbered as in the user's model."""

    def __init__(self, reason: str, pair: int, cycle: Ints) -> None:
        super().__init__(reason)
        self.pair, self.cycle = pair, cycle[cycle >= 0]


def remove_cycles(problem: Problem, job: Job) -> Iterator[Reduced]:
    """Leave only end components that lose, in a problem that has none without rewards.

    A state is worth -inf if no policy almost surely escapes the losing ones, and inf if one does
    and can also reach one that pays.
    """
    operator = problem.operator
    paying, balanced = _classify(problem, job)
    is_paying = operator.states_of(paying)
    safe = problem.decided | is_paying | balanced.states
    # Where nothing costs, every end component pays, and so no state is caught in another.
    found = np.ones_like(safe) if problem.sign > 0 else states_reaching(problem, safe).found
    safe, usable = prob1e(operator, safe, problem.open_pairs, found)
    if not safe.all() or is_paying.any():
        rich = reaching(operator, is_paying, usable).found
        if (torn := reaching(operator, is_paying, problem.open_pairs).found & ~rich).any():
            raise _between_infinities(problem, int(torn.argmax()), paying)
        policy = np.select(
            [is_paying, rich],
            [
                operator.first(paying),
                attractor_strategy(operator, is_paying, usable & operator.by_pair(rich)),
            ],
            attractor_strategy(operator, safe, problem.open_pairs),
        )
        infinities = np.where(rich, np.inf, -np.inf)
        is_infinite = rich | ~safe
        problem = problem.deciding(is_infinite)
        problem, pairs = problem.keeping(usable | ~problem.open_pairs)

        def lift(bounds: Bounds) -> Bounds:
            taken = np.where(is_infinite, policy, pairs.take(bounds.policy))
            return bounds.map(lambda array: np.where(is_infinite, infinities, array), taken)

        yield Reduced(problem, lift, is_trusted=True)
        balanced = end_components(problem.operator, balanced.pairs[pairs] & problem.open_pairs)
    if balanced:
        yield from _remove_balanced(problem, balanced, job)


def _between_infinities(problem: Problem, state: int, paying: Mask) -> NoLimit:
    rows = problem.rows
    path, entry = shortest_path(rows, problem.open_pairs, state, rows.states_of(paying))
    reason = "chance may lead to a cycle that pays for ever, or to a trap that costs for ever"
    return NoLimit(
        reason, problem.origin_of(path)[0], problem.origin_of(lasso(rows, paying, entry)[1])
    )


def _classify(problem: Problem, job: Job) -> tuple[Mask, EndComponents]:
    """Return a policy for the end components that pay, and those in which rewards cancel."""
    operator, none = problem.operator, problem.operator.mask()
    if problem.reward_range[1] <= 0:
        return none, end_components(operator, none)
    paying = _plainly_paying(problem)
    if problem.sign:
        return paying, end_components(operator, none)
    components = end_components(operator, problem.open_pairs)
    others = components.within(~components.holding(operator.states_of(paying)))
    gaining, conserving = _weigh(problem, others, job)
    return paying | gaining, end_components(operator, conserving)


def _plainly_paying(problem: Problem) -> Mask:
    """Return a policy for the end components in which something pays and nothing costs."""
    operator = problem.operator
    components = end_components(operator, problem.open_pairs & (problem.rewards >= 0))
    if not components:
        return components.pairs
    best, richest = operator.best(np.where(components.pairs, problem.rewards, 0.0))
    states = components.holding(best > 0)
    heading = attractor_strategy(operator, best > 0, components.pairs & operator.by_pair(states))
    return operator.mask(np.where(best > 0, richest, heading)[states])


def _weigh(problem: Problem, components: EndComponents, job: Job) -> tuple[Mask, Mask]:
    """Return a policy for the components that gain, and the lossless pairs of balanced ones."""
    operator, rewards = problem.operator, problem.rewards
    mixed = components.within(
        components.holding(operator.states_of(components.pairs & (rewards > 0)))
    )
    if not mixed:
        return mixed.pairs, mixed.pairs
    flat(operator, "a cycle of rewards and costs")
    gains, signs = _signs_of_gains(problem, mixed, job)
    taken = operator.mask(gains.policy[mixed.states])
    conserving = (_lossless(problem, mixed, gains) | taken) & operator.by_pair(signs == 0)
    # A cycle of faint rewards is lost in the rounding of large ones, so it is weighed by itself.
    sizes = mixed.highest(operator.best(np.abs(rewards) * conserving)[0])
    is_faint = np.abs(rewards) < tuning.FAINT_REWARDS * operator.by_pair(sizes)
    faint = end_components(operator, conserving & is_faint)
    gaining, even = _weigh(problem, faint, job)
    losing = faint.pairs & ~even & (rewards < 0)
    return (taken & operator.by_pair(signs > 0)) | gaining, conserving & ~losing


def _signs_of_gains(problem: Problem, components: EndComponents, job: Job) -> tuple[Gains, Floats]:
    """Return the optimal gains, just as finely as it takes to tell their signs, and those signs."""
    errors = (
        np.zeros(problem.operator.n_pairs)
        if problem.reward_errors is None
        else problem.reward_errors
    )
    noise = (ZERO_GAIN + 16 * problem.probability_error) * np.abs(problem.rewards) + 4 * errors

    def rounding(gains: Gains) -> Floats:
        classes = end_components(problem.rows, problem.rows.mask(gains.policy[components.states]))
        sizes = noise[gains.policy] * _stationary(problem, classes, gains.policy)
        return components.highest(np.bincount(classes.labels, sizes).astype(float)[classes.labels])

    def is_plain(gains: Gains) -> bool:
        return bool((np.abs(gains.values) > gains.errors + noise.max())[components.states].all())

    def is_clear(gains: Gains) -> bool:
        if is_plain(gains) or gains.errors.max() > noise.max() + np.abs(gains.values).max():
            return is_plain(gains)
        return bool((2 * gains.errors <= np.maximum(rounding(gains), np.abs(gains.values))).all())

    try:
        gains = optimal_gains(
            problem, components, job.auxiliary("weighing cycles", EPSILON), is_clear
        )
    except Unproven as failure:
        reason = f"cannot tell whether a cycle of rewards and costs gains or loses: {failure}"
        raise Unproven(reason) from None
    is_zero = np.abs(gains.values) <= (0.0 if is_plain(gains) else rounding(gains))
    return gains, np.where(is_zero, 0.0, np.sign(gains.values))


def _lossless(problem: Problem, components: EndComponents, gains: Gains) -> Mask:
    """Return the pairs that lose nothing against the bias, where the gain is zero."""
    found, errors = (array.astype(float) for array in residuals(problem, gains.bias))
    blur = 4 * gains.errors + ZERO_GAIN * components.highest(np.abs(problem.rewards[gains.policy]))
    is_lossless: Mask = found >= -errors - problem.operator.by_pair(blur)
    return components.pairs & is_lossless


def _stationary(problem: Problem, classes: EndComponents, policy: Ints) -> Floats:
    """Return each state's stationary probability within its recurrent class; 0 outside them."""
    from scipy.sparse.linalg import spsolve

    states = np.flatnonzero(classes.states)
    is_first, labels = classes.representatives[states], classes.labels[states]
    flows = problem.rows.matrix[policy[states]][:, states].T
    flows = flows - sp.diags_array(flows.diagonal())
    balance = sp.diags_array(flows.sum(axis=0)) - flows
    matrix = sp.diags_array(1.0 - is_first) @ balance + sp.diags_array(1.0 * is_first)
    visits = np.atleast_1d(spsolve(matrix.tocsc(), 1.0 * is_first))
    shares = np.zeros(problem.n_states)
    shares[states] = visits / np.bincount(labels, visits)[labels]
    return shares


def _remove_balanced(problem: Problem, balanced: EndComponents, job: Job) -> Iterator[Reduced]:
    """Within a balanced component the rewards are the fall of a potential. Shape it away."""
    homes = balanced.representatives
    homeward = attractor_strategy(problem.operator, homes, balanced.pairs)
    chain = problem.deciding(homes | ~balanced.states).following(homeward)
    chain = replace(chain, terminal_values=np.zeros(problem.n_states))
    bounds = proven_bounds(chain, job.auxiliary("weighing cycles", job.tol * 1e-6))
    potential, error = bounds.values, errors_of(bounds)
    found, errors = residuals(problem, potential.astype(np.longdouble))
    errors += (
        EPSILON * np.abs(found)
        + problem.operator.by_pair(error)
        + 2 * problem.operator.expect(error)
    )
    shaped = problem.with_rewards(found.astype(float), round_up(errors))
    yield Reduced(shaped, lambda bounds: shifted(bounds, potential, error), is_trusted=True)
    yield from collapse_shaped(shaped, balanced, potential, error, job)


def collapse_shaped(
    problem: Problem, components: EndComponents, potential: Floats, error: Floats, job: Job
) -> Iterator[Reduced]:
    """Collapse the end components whose rewards a `potential`, known to `error`, has made zero.

    Staying in one for ever earns the potential at entry, less its long-run mean, if that converges.
    """
    if not components:
        return
    heights = problem.with_rewards(-problem.operator.by_pair(potential))
    stay = optimal_gains(
        replace(heights, sign=0), components, job.auxiliary("weighing cycles", job.tol / 16)
    )
    quotient = Quotient.of(
        problem, components, stay.values, stay.errors + components.highest(error)
    )

    def lift(bounds: Bounds) -> Bounds:
        bounds = quotient.lift(bounds, stay.policy)
        _refuse_oscillation(problem, components, stay.policy, potential, round_up(bounds.upper))
        return bounds

    yield Reduced(quotient.problem, lift, is_trusted=True)


def _refuse_oscillation(
    problem: Problem, components: EndComponents, policy: Ints, potential: Floats, upper: Floats
) -> None:
    """Refuse a periodic class in which the shaped sum keeps swinging above the `upper` bound."""
    rows = problem.rows
    classes = end_components(rows, rows.mask(policy[components.states]))
    levels = reaching(rows, classes.representatives, classes.pairs).levels
    states = np.flatnonzero(classes.states)
    sources, targets = rows.matrix[policy[states]].tocoo().coords
    periods = np.zeros(rows.n_states, np.int64)
    np.gcd.at(
        periods, classes.labels[states[sources]], levels[targets] + 1 - levels[states[sources]]
    )
    period = periods[classes.labels[states]]
    if period.max() == 1:
        return
    _, phases = np.unique(
        [classes.labels[states], levels[states] % period], axis=1, return_inverse=True
    )
    weighted = (_stationary(problem, classes, policy) * potential)[states]
    peaks = -period * np.bincount(phases, weighted)[phases]
    noise = 1e-9 * classes.highest(np.abs(potential))[states]
    if (swinging := states[(period > 1) & (peaks > upper[states] + noise)]).size:
        cycle = problem.origin_of(lasso(rows, classes.pairs, swinging[0])[1])
        raise NoLimit("its sum swings up and down for ever", cycle[cycle >= 0][0], cycle)
