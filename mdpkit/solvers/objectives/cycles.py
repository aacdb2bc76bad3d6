"""What staying in a cycle for ever does to a total: it pays, it loses, or it balances out."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.solvers.answer import Answer
from mdpkit.solvers.job import Job, Stopped
from mdpkit.solvers.objectives.gains import Gains, best_gains
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.structure.components import EndComponents, end_components
from mdpkit.solvers.structure.merging import merge
from mdpkit.solvers.structure.reachability import first_choices, search, steer
from mdpkit.solvers.structure.witnesses import shortest_way, way_to_class
from mdpkit.solvers.transient import solve_transient

_ROUNDING = 64 * EPSILON
"""A gain this small beside the rewards that make it up is zero but for rounding."""

_FAINT = 1e-2


class NoLimit(Exception):
    """A total is not defined in the state of `pair`. Pairs are numbered as in the user's model."""

    def __init__(self, reason: str, pair: int, cycle: Ints) -> None:
        super().__init__(reason)
        self.pair, self.cycle = pair, cycle[cycle >= 0]

    @classmethod
    def between_infinities(cls, problem: Problem, states: Mask, paying: Mask) -> NoLimit:
        rows, state = problem.rows, int(states.argmax())
        way, entry = shortest_way(rows, problem.free_pairs, state, rows.states_of(paying))
        _, cycle = way_to_class(rows, paying, entry)
        reason = "chance may lead to a cycle that pays for ever, or to a trap that costs for ever"
        return cls(reason, problem.origin_of(way)[0], problem.origin_of(cycle))


@dataclass(frozen=True, eq=False)
class Cycles:
    """`paying` is a policy that gains for ever; in `balanced`, rewards cancel in the long run."""

    paying: Mask
    balanced: EndComponents


def classify_cycles(problem: Problem, job: Job) -> Cycles:
    """Find the cycles that do not lose, in a problem with no cycle that is free at every step."""
    rows, none = problem.rows, problem.rows.no_pairs()
    paying = _plainly_paying(problem) if problem.payoffs[1] > 0 else none
    if problem.sign:
        return Cycles(paying, end_components(rows, none))
    components = end_components(rows, problem.free_pairs)
    unsettled = components.within(~components.holding(rows.states_of(paying)))
    gaining, conserving = _weigh(problem, unsettled, job)
    return Cycles(paying | gaining, end_components(rows, conserving))


def _weigh(problem: Problem, components: EndComponents, job: Job) -> tuple[Mask, Mask]:
    """A policy for the components that gain, and the lossless pairs of those that balance."""
    rows, rewards = problem.rows, problem.rewards
    mixed = components.within(components.holding(rows.states_of(components.pairs & (rewards > 0))))
    if not mixed:
        return mixed.pairs, mixed.pairs
    gains, signs = _signs_of_gains(problem, mixed, job)
    conserving = _conserving(problem, mixed, gains) & rows.by_pair(signs == 0)
    # A cycle of faint rewards is lost in the rounding of large ones, so it is weighed by itself.
    sizes, _ = problem.arithmetic.best(np.abs(rewards) * conserving, rows.offsets)
    faint = end_components(
        rows, conserving & (np.abs(rewards) < _FAINT * rows.by_pair(mixed.highest(sizes)))
    )
    gaining, even = _weigh(problem, faint, job)
    losing = faint.pairs & ~even & (rewards < 0)
    return (gains.choices & rows.by_pair(signs > 0)) | gaining, conserving & ~losing


def _plainly_paying(problem: Problem) -> Mask:
    """A policy for the end components in which something pays and nothing costs."""
    rows = problem.rows
    components = end_components(rows, problem.free_pairs & (problem.rewards >= 0))
    if not components:
        return components.pairs
    best, pairs = problem.arithmetic.best(
        np.where(components.pairs, problem.rewards, 0.0), rows.offsets
    )
    inside = components.pairs & rows.by_pair(components.holding(best > 0))
    return rows.mask(pairs[best > 0]) | steer(problem, best > 0, inside)


def _signs_of_gains(problem: Problem, components: EndComponents, job: Job) -> tuple[Gains, Floats]:
    """By state, the sign of the best gain, computed just as finely as it takes to tell."""

    def rounding(gains: Gains) -> Floats:
        policy = first_choices(problem.rows, gains.choices)
        classes = end_components(problem.rows, problem.rows.mask(policy) & gains.choices)
        sizes = _ROUNDING * np.abs(problem.rewards[policy]) + 4 * problem.doubts[policy]
        sizes *= _stationary(problem, classes, policy)
        return components.highest(np.bincount(classes.labels, sizes).astype(float)[classes.labels])

    def is_plain(gains: Gains) -> bool:
        noise = gains.errors + _ROUNDING * max(np.abs(problem.payoffs))
        return bool((np.abs(gains.values) > noise)[components.states].all())

    def is_clear(gains: Gains) -> bool:
        return is_plain(gains) or bool(
            (2 * gains.errors <= np.maximum(rounding(gains), np.abs(gains.values))).all()
        )

    gains = best_gains(
        problem, components, replace(job.aside("weighing cycles"), tol=EPSILON), is_clear
    )
    if gains.failure:
        raise Stopped(
            f"cannot tell whether a cycle of rewards and costs gains or loses: {gains.failure}"
        )
    is_zero = np.abs(gains.values) <= (0.0 if is_plain(gains) else rounding(gains))
    return gains, np.where(is_zero, 0.0, np.sign(gains.values))


def _conserving(problem: Problem, components: EndComponents, gains: Gains) -> Mask:
    """The pairs that lose nothing against the bias, where the gain is zero."""
    rows = problem.rows
    gaps, errors = problem.all_gaps(gains.bias)
    blur = 4 * gains.errors + _ROUNDING * components.highest(np.abs(gains.bias))
    lossless: Mask = gaps >= -errors - rows.by_pair(blur)
    return components.pairs & (lossless | gains.choices)


def _stationary(problem: Problem, classes: EndComponents, policy: Ints) -> Floats:
    """By state, the long-run share of the time within its recurrent class; 0 outside them."""
    from scipy.sparse.linalg import spsolve

    states = np.flatnonzero(classes.states)
    leads, labels = classes.leaders[states], classes.labels[states]
    flows = problem.rows.matrix[policy[states]][:, states].T
    flows = flows - sp.diags_array(flows.diagonal())
    balance = sp.diags_array(flows.sum(axis=0)) - flows
    matrix = sp.diags_array(1.0 - leads) @ balance + sp.diags_array(1.0 * leads)
    visits = np.atleast_1d(spsolve(matrix.tocsc(), 1.0 * leads))
    shares = np.zeros(problem.n_states)
    shares[states] = visits / np.bincount(labels, visits)[labels]
    return shares


def solve_balanced(problem: Problem, balanced: EndComponents, job: Job) -> Answer:
    """Solve a problem whose only cycles that do not lose are the `balanced` ones.

    Within one, the rewards so far are the fall of a potential, so shaping makes it a free loop.
    Staying earns the potential at entry less its long-run mean, if that converges.
    """
    if not balanced:
        return solve_transient(problem, job)
    rows, aside = problem.rows, replace(job.aside("weighing cycles"), tol=job.tol * 1e-6)
    to_leaders = first_choices(rows, steer(problem, balanced.leaders, balanced.pairs))
    way = problem.fixing(balanced.leaders | ~balanced.states).following(to_leaders)
    potential = solve_transient(replace(way, prizes=np.zeros(rows.n_states)), aside)
    stay = best_gains(replace(problem, rewards=-rows.by_pair(potential.values)), balanced, aside)
    if failure := potential.failure or stay.failure:
        raise Stopped(failure)
    shaped = problem.shaped(potential.values, potential.errors)
    stay_errors = stay.errors + balanced.highest(potential.errors)
    merger = merge(shaped, balanced, stay.values, stay_errors)

    def lift(answer: Answer) -> Answer:
        answer = merger.lift(answer, stay.choices)
        values = answer.values + potential.values
        return replace(
            answer,
            values=values,
            errors=answer.errors + potential.errors + EPSILON * np.abs(values),
        )

    answer = solve_transient(merger.merged, job).lifted(lift)
    if not answer.failure:
        _refuse_swings(problem, stay.choices, potential.values, answer)
    return answer


def _refuse_swings(problem: Problem, staying: Mask, potential: Floats, answer: Answer) -> None:
    """Refuse a periodic class in which the sum so far keeps swinging above the value found."""
    rows = problem.rows
    policy = first_choices(rows, staying)
    classes = end_components(rows, rows.mask(policy) & staying)
    levels = search(rows, classes.leaders, classes.pairs).levels
    states = np.flatnonzero(classes.states)
    sources, targets = rows.matrix[policy[states]].tocoo().coords
    periods = np.zeros(rows.n_states, np.int64)
    np.gcd.at(
        periods, classes.labels[states[sources]], levels[targets] + 1 - levels[states[sources]]
    )
    period = periods[classes.labels[states]]
    _, phases = np.unique(
        [classes.labels[states], levels[states] % period], axis=1, return_inverse=True
    )
    weighted = (_stationary(problem, classes, policy) * potential)[states]
    peaks = potential[states] - period * np.bincount(phases, weighted)[phases]
    noise = answer.errors[states] + 1e-9 * classes.highest(np.abs(potential))[states]
    if (swinging := states[(period > 1) & (peaks > answer.values[states] + noise)]).size:
        cycle = problem.origin_of(way_to_class(rows, classes.pairs, swinging[0])[1])
        raise NoLimit("its sum swings up and down for ever", cycle[cycle >= 0][0], cycle)
