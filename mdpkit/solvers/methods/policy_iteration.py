"""Howard's policy iteration, with inexact evaluations while the policy is still changing."""

from dataclasses import dataclass, replace

import numpy as np

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats, Ints
from mdpkit.solvers import tuning
from mdpkit.solvers.accuracy import Tolerance
from mdpkit.solvers.graph.attractors import attractor_strategy, make_proper, quickest_greedy
from mdpkit.solvers.job import Job
from mdpkit.solvers.methods.iterate import MethodResult
from mdpkit.solvers.methods.linear import LinearSolver, Singular
from mdpkit.solvers.methods.ordering import better_ends, value_sources
from mdpkit.solvers.operators.flat import flat
from mdpkit.solvers.problem import Problem

_ANY = 1e300
"""A forcing term that any first evaluation meets."""


def policy_iteration(
    problem: Problem, values: Floats | None, tolerance: Tolerance, job: Job
) -> MethodResult:
    """Evaluate a proper policy, and switch it wherever another action is clearly better.

    `forcing` is the residual that an evaluation may leave, in units of the tolerance.
    """
    job.using("policy-iteration")
    if job.iterates is not None:
        flat(problem.operator, "the exact iterates of policy iteration")
    if values is not None and not np.isfinite(values).all():
        values = None
    policy = make_proper(problem, _first_policy(problem, values, tolerance, job))
    solver = LinearSolver(job, problem)
    is_wary = solver.may_iterate and problem.may_be_nearly_improper
    forcing = _first_forcing(problem, values, tolerance) if is_wary else _ANY
    if problem.is_flat and problem.operator.n_pairs >= tuning.COSTLY_ACTIONS * problem.n_states:
        forcing = 0.5
    values = problem.terminal_values.copy() if values is None else values
    best, greedy = np.empty_like(values), policy.copy()
    was_close, improver = False, _Improver(problem, solver, tolerance, job)
    while True:
        job.spend(1, values)
        # Evaluate the policy.
        previous, chain = values, problem.chain(policy)
        if is_regularized := is_wary and forcing >= 1:
            chain = _regularized(chain, values, tolerance, forcing)
        try:
            values = solver.solve(chain, values, tolerance, forcing)
        except Singular:
            return MethodResult(values, converged=False)
        job.keep(values, policy)
        # Improve it.
        problem.backup(values, best, greedy)
        rounding = 8 * EPSILON * (np.abs(values) + np.abs(problem.rewards.take(greedy)))
        residuals = (best - values) / np.maximum(tolerance.at(values), rounding)
        better, residual = (residuals > 1) & (greedy != policy), np.abs(residuals).max()
        is_exact, switched = solver.was_direct and not is_regularized, np.count_nonzero(better)
        is_close = is_exact or forcing < 1
        if (is_close and not switched) or residual <= 1:
            return MethodResult(values, policy=policy, is_exact=is_exact and tolerance.is_exact)
        if was_close and is_close and _is_noise(previous, values, tolerance):
            return MethodResult(values, converged=False, policy=policy)
        forcing = max(min(forcing / 2, tuning.FORCING * residual) * bool(switched), 0.5)
        policy, was_close = np.where(better, greedy, policy), is_close
        if job.iterates is None:
            policy = improver.improve(policy, values, int(switched), residual, forcing)


@dataclass
class _Improver:
    """Improves a policy beyond the greedy step, which moves values on by only one state a round."""

    problem: Problem
    solver: LinearSolver
    tolerance: Tolerance
    job: Job
    _residual: float = np.inf
    _rounds: int = 0
    _slow_rounds: int = 0

    def improve(
        self, policy: Ints, values: Floats, switched: int, residual: float, forcing: float
    ) -> Ints:
        """Return a proper policy. The backups cost about as much as the last evaluation has."""
        problem, operator = self.problem, self.problem.operator
        self._rounds += 1
        is_slow = switched < problem.n_states / 100 and residual > self._residual / 2
        self._residual, self._slow_rounds = residual, (self._slow_rounds + 1) * is_slow
        steps = self.solver.products * operator.n_states // operator.n_pairs * problem.is_flat
        steps = min(steps, tuning.LOOKAHEAD // 4)
        if self._slow_rounds == tuning.SLOW_IMPROVEMENTS:
            policy = self._switch(policy, values, forcing)
        elif self._slow_rounds > tuning.SLOW_IMPROVEMENTS:
            steps = max(steps, min(2**self._slow_rounds, tuning.LOOKAHEAD))
            policy = self._look_ahead(policy, values, steps)
        elif (
            steps > 2
            and switched
            and (self.solver.was_direct or self._rounds > tuning.QUICK_ROUNDS)
        ):
            policy = self._look_ahead(policy, values, steps)
        elif self.solver.was_direct:
            return policy
        return make_proper(problem, policy)

    def _look_ahead(self, policy: Ints, values: Floats, steps: int) -> Ints:
        """Return the greedy policy after `steps` backups, wherever they have raised the value."""
        ahead, spare, greedy = values.copy(), np.empty_like(values), policy.copy()
        for _ in range(steps):
            self.job.spend(0, values)
            self.problem.backup(ahead, spare, greedy)
            ahead, spare = spare, ahead
        return np.where(ahead - values > self.tolerance.at(values), greedy, policy)

    def _switch(self, policy: Ints, values: Floats, forcing: float) -> Ints:
        """Head for the best state wherever that is worth more than `values`.

        This is policy switching (Chang, Givan and Chong, 2004), which is no worse than either.
        """
        problem, is_best = self.problem, values == values.max()
        heading = attractor_strategy(problem.operator, is_best, problem.open_pairs)
        heading = make_proper(problem, np.where(is_best, policy, heading))
        try:
            rival = self.solver.solve(problem.chain(heading), values, self.tolerance, forcing)
        except Singular:
            return policy
        return np.where(rival > values + forcing * self.tolerance.at(values), heading, policy)


def _regularized(chain: Problem, values: Floats, tolerance: Tolerance, forcing: float) -> Problem:
    """Return the chain in which each step loses as much as the noise in rough values.

    That noise can pick a policy that takes 1e50 steps to end, whose own equations are singular.
    """
    decay = min(forcing * np.min(tolerance.at(values) / np.abs(values)), 1 - tuning.LEAST_DISCOUNT)
    # A discount alone would reward putting off a loss. That takes level values, and a cost on other
    # states would only keep them from falling by many orders of magnitude in one round.
    is_level = np.abs(chain.operator.expect(np.sqrt(np.abs(values))) ** 2 / values + 1) < 1e-3
    costs = 2 * decay * np.minimum(values, 0) * is_level
    return replace(chain, discount=1 - decay, rewards=chain.rewards + costs)


def _first_forcing(problem: Problem, values: Floats | None, tolerance: Tolerance) -> float:
    if values is None:
        return _ANY
    return max(
        float(np.max(np.abs(problem.greedy(values)[0] - values) / tolerance.at(values))), 0.5
    )


def _first_policy(problem: Problem, values: Floats | None, tolerance: Tolerance, job: Job) -> Ints:
    operator = problem.operator
    if operator.is_chain:
        return problem.first_policy()
    if values is not None:
        if problem.discount < 1 or tolerance.is_exact:
            return problem.greedy(values)[1]
        return quickest_greedy(problem, values, tolerance.at(values))
    if job.preferred is not None:
        origins = problem.origin_of(np.arange(operator.n_pairs))
        return operator.first(job.preferred[origins] & (origins >= 0))
    myopic = problem.greedy(problem.terminal_values)[1]
    if not problem.is_absorbing or (problem.discount < 1 and operator.size <= tuning.TINY_SIZE):
        return myopic
    # Heading for the goal spares the rounds in which its value would propagate a step at a time.
    sources = ends if (ends := better_ends(problem)).any() else value_sources(problem)
    return np.where(sources, myopic, attractor_strategy(operator, sources, problem.open_pairs))


def _is_noise(previous: Floats, values: Floats, tolerance: Tolerance) -> bool:
    """Whether a round gained no more than it lost. A true improvement lowers no value."""
    changes = (values - previous) / tolerance.at(values)
    return not changes.max() > max(-2 * changes.min(), 0.5)
