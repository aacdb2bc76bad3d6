"""These laws tie amounts, distributions and the further objectives to a plain optimum."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from mdpkit.core.objectives import Arrival, Average, Constraint, Discounted, Horizon, Reach, Total
from mdpkit.core.results import Solution
from mdpkit.core.rows import owners
from mdpkit.solvers import evaluate, solve
from mdpkit.testing.invariants import (
    Violation,
    assert_at_most,
    assert_close,
    assert_no_better,
    invariant,
    rounding,
)

_TOL = 1e-6
"""The accuracy of a total, and of a distribution."""


@invariant("amounts add up to the value", Discounted, Total, Horizon, Average, Arrival)
def amounts_add_up_to_the_value(solution: Solution, rng: Generator) -> None:
    """Split each reward into two amounts. A horizon's final values are no amount, so drop them."""
    mdp = solution.mdp
    if not np.isfinite(solution.values).all():
        return
    part = mdp.rewards * rng.choice([0.25, 0.5])
    split = replace(mdp, amounts={"part": part, "rest": mdp.rewards - part})
    if mdp.objective.final is not None:
        split = split.with_objective(mdp.objective.map_arrays(np.zeros_like))
    result = evaluate(split, solution)
    expected = solution if mdp.objective.final is None else result
    found, allowed = sum(result.totals().values()), expected.error_bound + 2 * _TOL
    _assert_near(found, expected.start_value, allowed, "the amounts add up to {}, not {}")


@invariant("occupancy times reward is the start value", Discounted)
def occupancy_times_reward_is_the_start_value(solution: Solution, rng: Generator) -> None:
    mdp, occupancy = solution.mdp, solution.occupancy()
    terms = occupancy[owners(mdp.offsets)] * solution.probabilities * mdp.rewards
    allowed = solution.error_bound + _TOL * max(np.abs(terms).sum(), 1.0)
    _assert_near(terms.sum(), solution.start_value, allowed, "the occupancy earns {}, not {}")


@invariant("a step keeps the stationary distribution", Discounted, Total, Average)
def step_keeps_the_stationary_distribution(solution: Solution, rng: Generator) -> None:
    """Under `Average`, that distribution earns the gain."""
    mdp, shares = solution.mdp, solution.stationary()
    by_pair = shares[owners(mdp.offsets)] * solution.probabilities
    _assert_near(shares.sum(), 1.0, _TOL, "the shares of time add up to {}, not {}")
    assert_close(mdp, mdp.operator.push(by_pair), shares, _TOL, "a step leaves {} of the share {}")
    if mdp.objective.is_average:
        allowed = solution.error_bound + _TOL * np.abs(mdp.rewards).max()
        earned = np.sum(by_pair * mdp.rewards)
        _assert_near(earned, solution.start_value, allowed, "the shares of time earn {}, not {}")


@invariant("logit choice is near the optimum", Discounted, Horizon)
def logit_choice_is_near_the_optimum(solution: Solution, rng: Generator) -> None:
    """Logit choice adds between 0 and `t * log(actions)` to the value in each step."""
    mdp, objective, scale = solution.mdp, solution.mdp.objective, float(rng.choice([0.01, 1]))
    soft = solve(mdp.with_objective(replace(objective, logit=scale)))  # type: ignore[call-arg]
    steps = 1 / (1 - objective.discount) if objective.steps is None else objective.steps
    most = solution.values + objective.sign * steps * scale * np.log(np.diff(mdp.offsets).max())
    allowed = soft.errors + solution.errors + rounding(most)
    assert_no_better(mdp, solution.values, soft.values, allowed, "the optimum {} beats logit's {}")
    assert_no_better(mdp, soft.values, most, allowed, "logit choice earns {}, more than {}")


@invariant("a slack constraint has price 0", Discounted, Average)
def slack_constraint_has_price_zero(solution: Solution, rng: Generator) -> None:
    """Limit a random amount to more than any policy can use."""
    mdp, discount = solution.mdp, solution.mdp.objective.discount
    used = rng.random(mdp.n_pairs) * ~mdp.terminal[owners(mdp.offsets)]
    limit = Constraint("used", 2 / (1 - discount) if discount < 1 else 2.0)
    limited = solve(replace(mdp, amounts={"used": used}, constraints=(limit,)))
    _assert_near(limited.prices["used"], 0.0, 0.0, "the price is {}, not {}")
    allowed = limited.error_bound + solution.error_bound
    _assert_near(limited.start_value, solution.start_value, allowed, "it leaves {} of the value {}")


@invariant("equal durations rescale time", Discounted, Average)
def equal_durations_rescale_time(solution: Solution, rng: Generator) -> None:
    """Steps that last 2 halve a gain, and discount as its square root does twice."""
    mdp, objective = solution.mdp, solution.mdp.objective
    slow, factor, steps = replace(mdp, durations=np.full(mdp.n_pairs, 2.0)), 2.0, 1.0
    if not objective.is_average:
        root = replace(objective, discount=objective.discount**0.5)  # type: ignore[call-arg]
        slow, factor, steps = slow.with_objective(root), 1.0, 1 / (1 - objective.discount)
    found = solve(slow)
    # The square root is rounded, and each step can add that up.
    allowed = factor * found.errors + solution.errors
    allowed += rounding(solution.values) * (1 + steps / 1e5)
    assert_close(mdp, factor * found.values, solution.values, allowed, "it gives {}, not {}")


@invariant("a finite value arrives", Arrival)
def finite_value_arrives(solution: Solution, rng: Generator) -> None:
    """The policy surely arrives where its value is finite, and may not where that is `never`."""
    mdp, objective = solution.mdp, solution.mdp.objective
    arriving = evaluate(mdp.with_objective(Reach(objective.target)), solution.policy)
    is_finite, message = np.isfinite(solution.values), "it arrives with probability {}, not {}"
    assert_close(mdp, np.where(is_finite, arriving.values, 1.0), 1.0, arriving.errors, message)
    is_sure = (arriving.values == 1) & (arriving.errors == 0)
    if (is_sure & (solution.values == objective.never)).any():
        raise Violation(f"a state from which the policy surely arrives is worth {objective.never}")


@invariant("more steps reach no less", Reach)
def more_steps_reach_no_less(solution: Solution, rng: Generator) -> None:
    mdp, steps = solution.mdp, solution.mdp.objective.steps
    fewer = int(rng.integers(20 if steps is None else steps + 1))
    sooner = solve(mdp.with_objective(mdp.objective.with_steps(fewer)))
    message = f"within {fewer} steps the probability is {{}}, more than {{}}"
    assert_at_most(mdp, sooner.values, solution.values, sooner.errors + solution.errors, message)


def _assert_near(found: Any, expected: float, allowed: Any, message: str) -> None:
    if not abs(found - expected) <= allowed + rounding(expected):
        raise Violation(message.format(f"{found:.12g}", f"{expected:.12g}"))
