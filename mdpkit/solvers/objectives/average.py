"""`average`: each end component has one gain, and a state is worth the best lottery over them."""

from dataclasses import replace

import numpy as np

from mdpkit.core.types import Floats, Mask
from mdpkit.solvers.accuracy import EXACT, Tolerance
from mdpkit.solvers.answer import Answer
from mdpkit.solvers.job import Job
from mdpkit.solvers.methods import improve
from mdpkit.solvers.objectives.gains import Gains, best_gains
from mdpkit.solvers.problem import Problem, sign_of
from mdpkit.solvers.structure.components import EndComponents, end_components
from mdpkit.solvers.structure.merging import merge
from mdpkit.solvers.structure.reachability import ending, first_choices, steer
from mdpkit.solvers.structure.zeros import worthless_pairs
from mdpkit.solvers.transient import solve_transient


def solve_average(problem: Problem, job: Job) -> Answer:
    """The gain of each state, a policy that attains it, and that policy's bias."""
    rows = problem.rows
    # Where nothing pays, nothing beats idling for free; the gain there is exactly 0.
    idle = steer(problem, problem.fixed, worthless_pairs(problem) & (problem.sign < 0))
    problem = problem.fixing(rows.states_of(idle))
    components = end_components(rows, problem.free_pairs)
    zeros = np.zeros(problem.n_states)
    gains = best_gains(problem, components, job) if components else Gains(zeros, zeros, zeros, idle)
    if gains.failure:
        return _so_far(problem, gains)
    if np.array_equal(components.pairs, problem.free_pairs):
        bias = _centred(problem, components, gains, job)
        return Answer(gains.values, gains.errors, gains.choices | idle, bias=bias)
    answer = _best_lottery(problem, components, gains, job)
    if answer.failure:
        return answer
    moving = rows.states_of(answer.choices)
    staying = components.within(~moving)
    stay = replace(gains, choices=gains.choices & staying.pairs)
    rest = problem.fixing(staying.states, _centred(problem, staying, stay, job))
    bias, way = _best_way(rest, answer, components, gains, job)
    return replace(answer, choices=way | stay.choices | idle, bias=bias)


def _so_far(problem: Problem, gains: Gains) -> Answer:
    lower, upper = (gains.values - gains.errors).min(), (gains.values + gains.errors).max()
    values = np.full(problem.n_states, (lower + upper) / 2)
    errors = np.full(problem.n_states, (upper - lower) / 2 + EXACT * max(upper, -lower))
    return Answer(values, errors, gains.choices, gains.failure)


def _best_lottery(problem: Problem, components: EndComponents, gains: Gains, job: Job) -> Answer:
    """The gains. The choices are all pairs that keep them, outside components best stayed in."""
    rows = problem.rows
    unpaid = replace(problem, rewards=np.zeros(rows.n_pairs), reward_errors=None)
    leaders = np.flatnonzero(components.leaders)
    if problem.is_endless and len(leaders) == 1:
        only = np.repeat(leaders, problem.n_states)
        return Answer(gains.values[only], gains.errors[only], ~rows.by_pair(components.states))
    if not gains.errors.any():
        unpaid = replace(unpaid, sign=sign_of(gains.values))
    merger = merge(unpaid, components, gains.values, gains.errors)
    merged, worthless = merger.merged, worthless_pairs(merger.merged)
    lottery = merged.fixing(merged.rows.states_of(worthless))
    answer = solve_transient(lottery, replace(job.aside(job.activity), tol=job.tol * 2))
    exits = merger.exits(answer.choices | worthless)
    left = components.holding(rows.states_of(exits))
    choices = exits | (components.pairs & rows.by_pair(left))
    return Answer(
        answer.values[merger.groups], answer.errors[merger.groups], choices, answer.failure
    )


def _centred(problem: Problem, components: EndComponents, gains: Gains, job: Job) -> Floats:
    """The bias, shifted in each component to a long-run mean of 0 under the policy."""
    if not components:
        return np.zeros(problem.n_states)
    chain = problem.following(first_choices(problem.rows, gains.choices))
    classes = end_components(chain.rows, components.states)
    chain = replace(chain, rewards=gains.bias.copy(), reward_errors=None)
    enough = job.tol * max(1, np.abs(gains.bias).max()) / 8
    means = best_gains(
        chain, classes, job.aside("finding the bias"), lambda found: found.errors.max() <= enough
    )
    shifts = components.highest(np.where(classes.states, means.values, -np.inf))
    return np.where(components.states, gains.bias - shifts, 0.0)


def _best_way(
    problem: Problem, answer: Answer, components: EndComponents, gains: Gains, job: Job
) -> tuple[Floats, Mask]:
    """Of the policies that keep the gains, the one that earns most beyond them on the way.

    Any that ends would attain the gains, so this choice needs no proof.
    """
    if problem.n_free == 0:
        return problem.prizes, problem.free_pairs
    rows, scale = problem.rows, min(max(np.abs(problem.payoffs)), 1.0) or 1.0
    # Where staying gains as much as leaving, a small toll keeps it from looking better.
    doubt = 4 * (answer.errors + gains.errors) + job.tol * scale / 100
    tolls = rows.by_pair(doubt * (answer.values - gains.values < doubt)) * components.pairs
    beyond = replace(problem, rewards=problem.rewards - rows.by_pair(answer.values) - tolls)
    beyond, pairs = beyond.keeping(np.flatnonzero(answer.choices))
    slack = Tolerance(job.tol * scale * 1e-5)
    bias = improve(beyond, None, slack, job.aside("finding the bias")).values
    best, _ = beyond.greedy(bias)
    q = beyond.rewards + beyond.rows.matrix @ bias
    ties = q >= beyond.rows.by_pair(best - slack.at(best))
    policy = ending(beyond, first_choices(beyond.rows, ties))
    return bias, rows.mask(pairs[policy]) & problem.free_pairs
