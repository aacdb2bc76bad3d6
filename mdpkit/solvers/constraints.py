"""Constrained optima, by column generation on the Lagrangian (Dantzig and Wolfe, 1960).

Totals are linear in a policy's steps by pair, and the best steps are a mixture of those of a few
deterministic policies (Altman, Constrained Markov Decision Processes, chapter 3). A small linear
program mixes the policies found so far. Its multipliers give the rewards of a plain problem, whose
optimum is the next policy.

Only two things are relied on. Evaluating the final policy shows that it meets the constraints, and
what it earns. By weak duality, no policy that meets them earns more than a Lagrangian's optimum.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mdpkit.core.mdp import MDP
from mdpkit.core.objectives import Constraint
from mdpkit.core.policy import Policy, read_policy
from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Floats
from mdpkit.errors import Diagnostic, SolveError, listed
from mdpkit.solvers.accuracy import SIX_DIGITS
from mdpkit.solvers.amounts import Occupation, amounts_of, start_value, summing
from mdpkit.solvers.durations import uniformization
from mdpkit.solvers.job import Job, Uncertified, Unproven
from mdpkit.solvers.objectives import solve_stationary
from mdpkit.solvers.objectives.answer import Answer
from mdpkit.solvers.posing import pose_chain, pose_sum
from mdpkit.solvers.problem import TINY, Problem

_FEASIBLE = 1e-10
"""The finest tolerance that HiGHS takes."""

_HIGHS = {
    "presolve": False,
    "primal_feasibility_tolerance": _FEASIBLE,
    "dual_feasibility_tolerance": _FEASIBLE,
}


class Constrained(NamedTuple):
    """The values of a policy, its probability by pair, and the multipliers by amount."""

    answer: Answer
    probabilities: Floats
    prices: dict[str, float]


class _Column(NamedTuple):
    """A policy, and its total of the reward and of each constrained amount.

    Where one of those is infinite, the column is a ray, and has their long-run rates.
    """

    policy: Policy
    totals: Floats
    is_ray: bool


class _Infeasible(Exception):
    """No mixture of policies with finite totals meets the constraints."""


class _Unbounded(Exception):
    """Mixtures that meet the constraints earn without limit."""


def solve_constrained(mdp: MDP, problem: Problem, job: Job) -> Constrained:
    """Return the best policy that meets the model's constraints. Its errors cover the optimum.

    Raises:
        SolveError: The constraints cannot be met, or the optimum is infinite or needs memory.
    """
    job.using("column generation")
    search = _Search(mdp, problem, mdp.constraints, *_rewards(mdp, problem), job)
    try:
        search.run()
    except _Infeasible:
        raise SolveError(_explain_infeasible(mdp, problem, job)) from None
    except _Unbounded:
        raise SolveError(
            "the value is infinite: a cycle pays, and no constraint limits it"
        ) from None
    offset = start_value(mdp, problem.terminal_values, np.zeros(mdp.n_states))
    for is_connected in (False, True):
        if found := _certified(search, is_connected, offset[0] + offset[1] + search.upper):
            return found
    if mdp.objective.discount < 1:
        raise Uncertified()
    best = mdp.objective.sign * (offset[0] + search.upper) + 0.0
    message = "no stationary policy was found that attains the constrained optimum"
    note = f"tossing a coin once, at the start, between plain policies is worth {best:.7g}"
    hint = "use a discount, or make waiting for ever cost something"
    raise SolveError(Diagnostic(message, notes=(note,), help=hint))


def _rewards(mdp: MDP, problem: Problem) -> tuple[Floats, Floats | float]:
    """Return the rewards to maximize, with their errors. Under `reach`, arriving pays."""
    if mdp.objective.is_probability:
        rewards = problem.operator.expect(problem.terminal_values)
        return rewards, problem.operator.rounding * np.abs(rewards)
    errors = 0.0 if mdp.reward_errors is None else mdp.reward_errors * (mdp.rewards != 0)
    return mdp.objective.sign * mdp.rewards, errors


class _Search:
    """Column generation. Each constraint is turned into an upper limit, `rows[k + 1] <= limits[k]`.

    After `run`, `upper` is a proven bound on the optimum, and `prices` are the multipliers.
    """

    def __init__(
        self,
        mdp: MDP,
        problem: Problem,
        constraints: Sequence[Constraint],
        rewards: Floats,
        errors: Floats | float,
        job: Job,
    ) -> None:
        self.mdp, self.problem, self.job, self._errors = mdp, problem, job, errors
        amounts = (each.sign * amounts_of(mdp, [each.name])[each.name] for each in constraints)
        self.rows = np.array([rewards, *amounts]) * problem.open_pairs
        self.limits = np.array([each.sign * each.bound for each in constraints])
        self.units = np.where(self.limits == 0, 1.0, np.abs(self.limits))
        self.columns: list[_Column] = []
        self.prices, self.value, self.upper = np.zeros(len(constraints)), -np.inf, np.inf
        self._timing = uniformization(mdp)

    @property
    def aim(self) -> float:
        """The share of the tolerance that each source of error may take."""
        return self.job.tol / 8 * min(max(abs(self.value), TINY), 1.0)

    def run(self) -> None:
        """Find policies that meet the constraints, and then add better ones until none is left."""
        self._generate(1.0, self.prices, self.job.tol)
        if all(column.is_ray for column in self.columns):
            self._add(self._best(-np.abs(self.rows).sum(axis=0), None, self.job.tol)[0])
        while (violation := self._least_violation())[0] > _FEASIBLE:
            if not self._generate(0.0, violation[1], min(self.job.tol, violation[0])):
                raise _Infeasible
        is_open = True
        while is_open:
            _, self.value, self.prices = self.mixture(self.limits)
            is_open = self.upper - self.value > 3 * self.aim
            is_open = is_open and self._generate(1.0, self.prices, self.job.tol)
        _, self.value, self.prices = self.mixture(self.limits)

    def mixture(self, limits: Floats, last: float = 0.0) -> tuple[Floats, float, Floats]:
        """Return the best weights of the columns, what they earn, and the multipliers.

        The last column gets at least the weight `last`.
        """
        rewards, is_point = np.array([c.totals[0] for c in self.columns]), self._is_point
        excesses, sizes = self._excesses(limits)
        # HiGHS's tolerances are absolute, so it sees only how the rewards differ from the value.
        costs = ((self.value if self.value > -np.inf else 0.0) * is_point - rewards) / sizes
        unit = min(np.abs(costs).max(), 1.0) or 1.0
        bounds = [(0.0, None)] * (len(rewards) - 1) + [(last * sizes[-1], None)]
        found = _linear_program(costs / unit, excesses, is_point / sizes, bounds)
        weights, prices = np.maximum(found.x, 0.0) / sizes, np.maximum(-found.ineqlin.marginals, 0)
        weights /= weights[is_point].sum()
        return weights, float(weights @ rewards), prices * unit / self.units + 0.0

    def column(self, policy: Policy) -> _Column:
        steps = Occupation(self.mdp, policy, self.job.tol, check=False)
        taken = self.rows[:, policy.pairs]
        is_ray = not self.mdp.objective.is_average and bool(taken[:, steps.recurrent].any())
        weights = steps.frequencies if is_ray or self.mdp.objective.is_average else steps.visits
        return _Column(policy, (taken * weights.values).sum(axis=1), is_ray)

    @property
    def _is_point(self) -> Any:
        return np.array([not column.is_ray for column in self.columns])

    def _excesses(self, limits: Floats) -> tuple[Floats, Floats]:
        """Return by what share each column exceeds each limit, in units of its size; and the sizes.

        A policy that exceeds a tiny limit many times over can have only a tiny weight.
        """
        totals = np.array([column.totals[1:] for column in self.columns]).T
        excesses = (totals - np.outer(limits, self._is_point)) / self.units[:, None]
        sizes = excesses.max(axis=0, initial=1.0)
        return excesses / sizes, sizes

    def _least_violation(self) -> tuple[float, Floats]:
        """Return the least of the largest excess over all mixtures, and the multipliers."""
        excesses, sizes = self._excesses(self.limits)
        costs = np.append(np.zeros(len(sizes)), 1.0)
        matrix = np.column_stack([excesses, -np.ones(len(excesses))])
        points = np.append(self._is_point * sizes[self._is_point].min(initial=np.inf) / sizes, 0.0)
        found = _linear_program(costs, matrix, np.nan_to_num(points), (0, None))
        return found.fun, np.maximum(-found.ineqlin.marginals, 0.0) / self.units

    def _generate(self, weight: float, prices: Floats, tol: float) -> bool:
        """Add the best policy for `weight * reward - prices @ amounts`, if that is a new one."""
        column = self._price(weight, prices, tol)
        if self._add(column) or not column.is_ray:
            return self.columns[-1] is column
        # At these prices a cycle is free, or pays only by rounding. A little more makes it lose.
        nudge = tol / 16 / len(self.rows) * min(max(abs(self.value), TINY), 1.0)
        weight = weight or -nudge * np.sign(column.totals[0])
        prices = np.maximum(prices + nudge * np.sign(column.totals[1:]) / self.units, 0.0)
        return self._add(self._price(weight, prices, tol))

    def _price(self, weight: float, prices: Floats, tol: float) -> _Column:
        """Return the best policy for `weight * reward - prices @ amounts`: the pricing problem.

        With the weight 1, its optimum also lowers `self.upper`, by weak duality.
        """
        factors = np.append(weight, -prices)
        rewards = np.einsum("k,kp->p", factors, self.rows)
        noise = len(factors) * EPSILON * np.einsum("k,kp->p", np.abs(factors), np.abs(self.rows))
        # As in a model, a reward that is zero but for rounding is zero.
        rewards[np.abs(rewards) <= noise] = 0.0
        errors = np.minimum(noise + abs(weight) * self._errors, np.abs(rewards))
        column, upper = self._best(rewards, errors, tol)
        if weight == 1:
            terms = np.append(prices * self.limits, upper)
            upper = terms.sum() + len(terms) * EPSILON * np.abs(terms[np.isfinite(terms)]).sum()
            self.upper = float(np.fmin(self.upper, upper))
        return column

    def _best(self, rewards: Floats, errors: Floats | None, tol: float) -> tuple[_Column, float]:
        """Return an optimal policy for `rewards`, and an upper bound on its start value."""
        self.job.spend(1, None)
        mdp, job = self.mdp, self.job.auxiliary(tol=tol / 8)
        job.method = self.job.method
        problem = pose_sum(self.problem, self._timing, rewards, errors)
        try:
            found = solve_stationary(summing(mdp.objective), problem, job)
        except Unproven as failure:
            raise Unproven(str(failure)) from None
        offsets = np.arange(mdp.n_states + 1, dtype=np.int32)
        self.latest = Policy(offsets, found.policy, np.ones(mdp.n_states))
        return self.column(self.latest), sum(start_value(mdp, found.values, found.errors))

    def _add(self, column: _Column) -> bool:
        if not np.isfinite(column.totals).all():
            raise Uncertified()
        is_new = not any(
            each.is_ray == column.is_ray and np.allclose(each.totals, column.totals, 1e-13, 0)
            for each in self.columns
        )
        self.columns += [column] * is_new
        return is_new


def _linear_program(costs: Floats, excesses: Floats, points: Floats, bounds: Any) -> Any:
    """Minimize `costs @ x`, subject to `excesses @ x <= 0` and `points @ x == 1`."""
    from scipy.optimize import linprog

    zeros = np.zeros(len(excesses))
    found = linprog(costs, excesses, zeros, [points], [1.0], bounds, "highs-ds", options=_HIGHS)
    if not found.success:
        raise {2: _Infeasible(), 3: _Unbounded()}.get(found.status, Uncertified())
    return found


def _certified(search: _Search, is_connected: bool, upper: float) -> Constrained | None:
    """Turn the best mixture into one policy, and return that if it is feasible and near `upper`.

    The limits are tightened by a margin, so that evaluation can prove them to be met. If they
    leave no room for one, the policy may miss them by the tolerance.
    """
    mdp, job, limits, prices = search.mdp, search.job, search.limits, search.prices
    allowed = job.tol * np.minimum(search.units, 1.0)
    margins = np.minimum(search.aim / len(limits) / prices, allowed / 100) * (prices > 0)
    probabilities = _probabilities(search, _weights(search, margins, is_connected))
    policy = read_policy(mdp, probabilities)
    steps, tolerances = Occupation(mdp, policy, job.tol), margins / np.minimum(search.units, 1.0)
    each = zip(search.rows[1:], limits, tolerances / 2, strict=True)
    excesses = np.array([_excess(steps, row, limit, tol) for row, limit, tol in each])
    if not (excesses <= np.maximum(allowed, _FEASIBLE * search.units)).all():
        return None
    chain = pose_chain(mdp, search.problem, policy)
    found = solve_stationary(mdp.objective, chain, Job(mdp.n_states, tol=job.tol / 8))
    value, error = start_value(mdp, found.values, found.errors)
    gap = max(upper + prices @ excesses - value, error)
    if not gap <= (job.tol if error <= job.tol / 8 else max(job.tol, SIX_DIGITS * abs(value))):
        return None
    errors = np.where(found.errors > 0, np.maximum(found.errors, gap), gap * (mdp.start > 0))
    likeliest = search.problem.operator.best(probabilities)[1]
    by_name = dict.fromkeys((each.name for each in mdp.constraints), 0.0)
    for constraint, price in zip(mdp.constraints, prices.tolist(), strict=True):
        by_name[constraint.name] += price
    return Constrained(found._replace(errors=errors, policy=likeliest), probabilities, by_name)


def _excess(steps: Occupation, amount: Floats, limit: float, finer: float) -> float:
    """Return how far a total may exceed its limit. The tolerance `finer` is tried if need be."""
    objective = summing(steps.mdp.objective)
    total, error = steps.evaluate(amount, objective, steps.tol / 8)
    if finer and abs(total - limit) < error:
        total, error = steps.evaluate(amount, objective, finer)
    return max(total + error - limit, 0.0)


def _weights(search: _Search, margins: Floats, is_connected: bool) -> Floats:
    """If `is_connected`, a trace of the uniform policy joins classes that would lie apart."""
    trace = 0.0
    if is_connected:
        search.columns.append(uniform := search.column(read_policy(search.mdp, "uniform")))
        loss = abs(search.value) + np.abs(uniform.totals) @ np.append(1.0, search.prices)
        trace = min(search.aim / (loss + search.prices @ search.units + TINY), search.job.tol)
    for limits, last in (search.limits - margins, trace), (search.limits, trace):
        try:
            return search.mixture(limits, last)[0]
        except _Infeasible:
            continue
    return search.mixture(search.limits)[0]


def _probabilities(search: _Search, weights: Floats) -> Floats:
    """Return the policy that takes each pair in proportion to the mixture's steps.

    Where a state recurs, only the steps of the long run count (Hordijk and Kallenberg, 1984).
    Where no step is taken, the policy is optimal for the Lagrangian.
    """
    mdp, operator = search.mdp, search.problem.operator
    passing, lasting = np.zeros((2, mdp.n_pairs))
    for weight, (policy, _, is_ray) in zip(weights, search.columns, strict=True):
        if weight > 0:
            steps = Occupation(mdp, policy, search.job.tol, check=False)
            passing[policy.pairs] += weight * (steps.frequencies if is_ray else steps.visits).values
            if steps.recurrent.any() and not is_ray:
                lasting[policy.pairs] += weight * steps.frequencies.values
    probabilities = search.latest.by_pair(mdp.n_pairs)
    for steps_by_pair in passing, lasting:
        sums = operator.by_pair(np.add.reduceat(steps_by_pair, mdp.offsets[:-1]))
        probabilities = np.where(sums > 0, steps_by_pair / sums, probabilities)
    return probabilities


def _explain_infeasible(mdp: MDP, problem: Problem, job: Job) -> Diagnostic:
    """Name a constraint that cannot be met, alone or else with those before it."""
    constraints = mdp.constraints
    alone = [(each, constraints[:0]) for each in constraints]
    for constraint, others in alone + [
        (c, constraints[:k]) for k, c in enumerate(constraints) if k
    ]:
        rewards = -constraint.sign * amounts_of(mdp, [constraint.name])[constraint.name]
        search = _Search(mdp, problem, others, rewards, 0.0, job.auxiliary())
        try:
            search.run()
        except _Unbounded:
            continue
        except _Infeasible:
            if search.upper > -np.inf and not others:
                continue
        if search.value < -constraint.sign * constraint.bound:
            company = f" together with {listed(list(map(str, others)))}" if others else ""
            extreme, best = (
                "least" if constraint.at_most else "most",
                -constraint.sign * search.value,
            )
            digits = next(
                (n for n in (7, 12) if f"{best:.{n}g}" != f"{constraint.bound:.{n}g}"), 17
            )
            return Diagnostic(
                f"no policy meets `{constraint}`{company}: "
                f"the {extreme} attainable is {best + 0.0:.{digits}g}"
            )
    hint = "if the process never ends, use `average` or `discounted(g)`"
    return Diagnostic("no policy meets the constraints and keeps all its totals finite", help=hint)
