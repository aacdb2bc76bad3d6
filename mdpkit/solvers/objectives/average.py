"""`average`: each MEC has one optimal gain, and a state is worth the best mixture of those.

That mixture is a total on the weighted MEC quotient (Ashok and others, 2017). Of the policies that
attain it, the one returned also solves the second optimality equation, for the bias (Puterman,
Markov Decision Processes, section 9.1).
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.solvers.accuracy import SIX_DIGITS, is_acceptable
from mdpkit.solvers.bounds.gains import Gains, optimal_gains
from mdpkit.solvers.bounds.lyapunov import clipped
from mdpkit.solvers.bounds.search import Search, proven_bounds
from mdpkit.solvers.certificate.checks import Rejected, check_bias, check_gains
from mdpkit.solvers.certificate.residuals import pair_ceilings
from mdpkit.solvers.certificate.rounding import errors_of
from mdpkit.solvers.graph.attractors import attractor_strategy, make_proper
from mdpkit.solvers.graph.components import EndComponents, end_components
from mdpkit.solvers.graph.ranking import rank_end_components
from mdpkit.solvers.job import Job, Uncertified, Unproven
from mdpkit.solvers.methods.iterate import SlowMixing
from mdpkit.solvers.objectives.answer import Answer
from mdpkit.solvers.objectives.bias import RelativeValues
from mdpkit.solvers.operators.base import NeedsFlat
from mdpkit.solvers.operators.flat import flat
from mdpkit.solvers.operators.sharded import ShardedChain
from mdpkit.solvers.problem import Bounds, Problem, sign_of
from mdpkit.solvers.reductions.decided import prob0
from mdpkit.solvers.reductions.quotient import Quotient
from mdpkit.solvers.reductions.step import left_by, lift, reduce


def solve_average(problem: Problem, job: Job) -> Answer:
    """Return the optimal gain of each state, a policy that attains it, and that policy's bias."""
    if isinstance(problem.operator, ShardedChain):
        return _with_one_gain(problem, job)
    if not problem.is_flat and job.method == "auto":
        # By products, finding the end components costs about as much as the whole solve.
        with suppress(SlowMixing, NeedsFlat):
            return _with_one_gain(replace(problem, may_be_multichain=True), job)
    # Where nothing pays, nothing beats idling for free, and the gain is exactly 0.
    idling = reduce(problem, [prob0] if problem.sign < 0 else [], job)
    rest = left_by(idling, problem)
    components = end_components(rest.operator, rest.open_pairs)
    is_closed = _is_closed(rest, components)
    with job.tightened(1 if is_closed else 1 / 16):
        gains = _gains(rest, components, job)
    for bounds, bias, usable, slack in _policies(rest, components, gains, job):
        bounds = clipped(problem, lift(idling, bounds))
        errors = errors_of(bounds)
        try:
            check_gains(problem, bounds, gains.bias, rank_end_components)
            check_bias(problem, bounds, bias, usable, slack + 2 * errors)
        except Rejected:
            continue
        if is_acceptable(problem, bounds.values, errors, job.tol):
            found = _relative(components, gains) if is_closed and components else bias
            return Answer(bounds.values, errors, bounds.policy, found)
    flat(problem.operator, "gains that products cannot certify")
    raise Uncertified()


def _is_closed(problem: Problem, components: EndComponents) -> bool:
    """Whether no pair leaves its component, so that the components' gains are the answer."""
    return np.array_equal(components.pairs, problem.open_pairs)


def _with_one_gain(problem: Problem, job: Job) -> Answer:
    """The extreme residuals enclose every gain in any model. They meet if all gains are equal."""
    problem = replace(problem, decided=np.zeros(problem.n_states, bool))
    labels = np.zeros(problem.n_states, np.int32)
    whole = EndComponents(problem.operator, ~problem.decided, problem.open_pairs, labels)
    try:
        gains = _gains(problem, whole, job)
    except NeedsFlat:
        raise NeedsFlat("a model whose states differ in their optimal gain") from None
    check_gains(problem, gains.bounds, gains.bias, rank_end_components)
    # A cluster may be gone by the time that the bias is asked for.
    is_remote = isinstance(problem.operator, ShardedChain)
    bias = _centred(problem, whole, gains, job) if is_remote else _relative(whole, gains)
    return Answer(gains.values, gains.errors, gains.policy, bias)


def _gains(problem: Problem, components: EndComponents, job: Job) -> Gains:
    if not components:
        zeros = np.zeros(problem.n_states)
        return Gains(Bounds(zeros, zeros, zeros, problem.first_policy()), zeros)
    try:
        return optimal_gains(problem, components, job)
    except Unproven as failure:
        # Every state's gain lies between the extremes over all components, and 0 for those decided.
        if bounds := failure.bounds:
            failure.bounds = _constant(bounds.lower.min(), bounds.upper.max(), bounds.policy)
        raise


def _constant(lower: float, upper: float, policy: Ints) -> Bounds:
    values, lowers, uppers = (np.full(len(policy), x) for x in ((lower + upper) / 2, lower, upper))
    return Bounds(values, lowers, uppers, policy)


def _policies(
    problem: Problem, components: EndComponents, gains: Gains, job: Job
) -> Iterator[tuple[Bounds, Floats, Mask, Floats]]:
    """Yield bounds with a policy and its bias, the pairs that it was chosen from, and by how much
    the bias may miss its equation.

    The first policy is chosen from all pairs that may keep the gain. If a slow leak makes it lose
    some, the second is chosen from those that provably keep the lower bound.
    """
    operator = problem.operator
    if _is_closed(problem, components):
        bias = _relative(components, gains).values
        yield gains.bounds, bias, components.pairs, np.zeros(problem.n_states)
        return
    unpaid = problem.without_rewards()
    best = _best_mixture(unpaid, components, gains, job)
    errors = errors_of(best)
    spread = operator.expect(errors) + operator.by_pair(errors)
    may_keep = pair_ceilings(unpaid, best.values, None, 1) >= -spread
    for usable in may_keep, pair_ceilings(unpaid, best.lower, None, -1) <= 0:
        usable = (usable | operator.mask(best.policy)) & problem.open_pairs
        # Where leaving a component gains as much as staying, the policy leaves.
        staying = components.within(
            ~components.holding(operator.states_of(usable & ~components.pairs))
        )
        transient = problem.deciding(staying.states, _centred(problem, staying, gains, job))
        costs = _cost_of_delay(problem, components, gains, best, job)
        bias, policy = _best_bias(transient, best.values + costs, usable, job)
        policy = np.where(staying.states, gains.policy, policy)
        yield _attained(unpaid, best, staying, gains, policy, job), bias, usable, costs


def _best_mixture(unpaid: Problem, components: EndComponents, gains: Gains, job: Job) -> Bounds:
    """Return bounds on the gains, from the quotient in which each MEC may stop for its own."""
    operator, inside = unpaid.operator, components.states
    if not unpaid.is_absorbing:
        ends = gains.bounds.lower[inside].min(), gains.bounds.upper[inside].max()
        # Where the gains are all alike, it does not matter in which component play ends.
        if ends[1] - ends[0] <= 4 * gains.errors.max():
            heading = attractor_strategy(operator, inside, unpaid.open_pairs)
            return _constant(*ends, np.where(inside, gains.policy, heading))
    sign = unpaid.sign or sign_of(np.append(gains.bounds.lower, gains.bounds.upper))
    quotient = Quotient.of(replace(unpaid, sign=sign), components, gains.values, gains.errors)
    job = job.auxiliary(tol=job.tol / 2)
    steps = reduce(quotient.problem, [prob0], job)
    bounds = proven_bounds(left_by(steps, quotient.problem), job)
    return quotient.lift(clipped(quotient.problem, lift(steps, bounds)), gains.policy)


def _cost_of_delay(
    problem: Problem, components: EndComponents, gains: Gains, best: Bounds, job: Job
) -> Floats:
    """Return a small cost for each step where staying gains as much as leaving."""
    error = 4 * (errors_of(best) + gains.errors) + job.tol * (min(problem.scale, 1.0) or 1.0) / 100
    costs: Floats = error * (components.states & (best.values - gains.values < error))
    return costs


def _best_bias(problem: Problem, gains: Floats, usable: Mask, job: Job) -> tuple[Floats, Ints]:
    """Return the most that usable pairs earn beyond `gains` before absorption, and the policy."""
    if not problem.n_undecided:
        return problem.terminal_values, problem.first_policy()
    beyond = problem.with_rewards(problem.rewards - problem.operator.by_pair(gains))
    beyond, pairs = replace(beyond, sign=0).keeping(usable)
    job = job.auxiliary("finding the bias", min(job.tol, SIX_DIGITS))
    # Sweeps would count down the tiny costs of delay one at a time, and no LU could take over.
    job.method = "auto" if problem.is_flat else "policy-iteration"
    estimate = Search(beyond, job).first_estimate()
    return estimate.values, pairs.take(make_proper(beyond, estimate.policy))


def _attained(
    unpaid: Problem, best: Bounds, staying: EndComponents, gains: Gains, policy: Ints, job: Job
) -> Bounds:
    """Return the bounds with the lower one that `policy` attains."""
    if best.lower.min() == best.lower.max() or np.array_equal(policy, best.policy):
        return replace(best, policy=policy)
    chain = unpaid.deciding(staying.states, gains.bounds.lower).following(policy)
    job = job.auxiliary(tol=job.tol / 4)
    steps = reduce(chain, [prob0], job)
    found = proven_bounds(left_by(steps, chain), job)
    return replace(best, lower=found.lower, policy=policy)


def _relative(components: EndComponents, gains: Gains) -> RelativeValues:
    bias = np.where(components.states, gains.bias, 0).astype(float, copy=False)
    return RelativeValues(bias, components.states, components.labels)


def _centred(problem: Problem, components: EndComponents, gains: Gains, job: Job) -> Floats:
    relative = _relative(components, gains)
    # Only the user's own result shows its bias, and any shift of it solves the equations.
    if job.is_auxiliary or not components:
        return relative.values
    return relative.centred(problem.following(gains.policy), job)
