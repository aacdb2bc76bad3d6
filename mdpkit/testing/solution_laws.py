"""These laws hold of an optimum. Each comparison allows the errors that its two sides state."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.random import Generator

from mdpkit.core.mdp import MDP
from mdpkit.core.objectives import Average, Discounted, Horizon, Objective, Reach, Total
from mdpkit.core.results import Evaluation, Solution
from mdpkit.core.rows import EPSILON, owners
from mdpkit.core.types import Floats, Ints
from mdpkit.errors import SolveError
from mdpkit.solvers import evaluate, solve
from mdpkit.solvers.api import methods_for
from mdpkit.testing.bellman import Bellman
from mdpkit.testing.invariants import (
    assert_close,
    assert_no_better,
    has_no_limit,
    invariant,
    rounding,
)
from mdpkit.testing.model_laws import random_values

_TOL = 1e-6
"""What `solve` asks of a method by default, and so all that its unproven steps are good to."""


@invariant("the optimum is a fixed point", cheap=True)
def optimum_is_a_fixed_point(solution: Solution, rng: Generator) -> None:
    """Under `Horizon`, a stage is the backup of the next, and the last holds the final values."""
    mdp, objective, following = solution.mdp, solution.mdp.objective, solution
    bellman = Bellman(mdp)
    if objective.steps is not None:
        final = 0.0 if objective.final is None else objective.final
        final = np.where(bellman.ends, bellman.terminal_values, final)
        last = solution.stage(objective.steps).values
        assert_close(mdp, last, final, 0.0, "the last stage has the value {}, not {}")
        if not objective.steps:
            return
        following = solution.stage(1)
    allowed = solution.errors + bellman.propagated(following.errors)
    allowed += rounding(solution.values, following.values)
    message = "the value is {}, but a backup gives {}"
    assert_close(mdp, solution.values, bellman.backup(following.values), allowed, message)


@invariant("the policy attains the optimum", needs_plain=False)
def policy_attains_the_optimum(solution: Solution, rng: Generator) -> None:
    found = excusing_unattained(evaluate(solution.mdp, solution), solution)
    _assert_same(found, solution, "the policy earns {}, not {}")


def excusing_unattained(found: Evaluation, optimum: Solution) -> Evaluation:
    """Under `Arrival`, no policy attains the infinity of a cycle that pays before one arrives."""
    if (never := optimum.mdp.objective.never) is None:
        return found
    return replace(found, values=np.where(optimum.values == -never, -never, found.values))


@invariant("the optimum dominates every policy")
def optimum_dominates_every_policy(solution: Solution, rng: Generator) -> None:
    """Try the optimal policy with a few actions changed, and one that mixes all actions."""
    mdp = solution.mdp
    nearby = np.where(rng.random(mdp.n_states) < 0.3, _random_policy(mdp, rng), solution.policy)
    for policy in nearby, "uniform":
        try:
            other = evaluate(mdp, policy)
        except SolveError as error:
            if has_no_limit(error):
                continue
            raise
        message = "another policy earns {}, which beats the optimum {}"
        assert_no_better(mdp, other.values, solution.values, _errors(other, solution), message)


@invariant("policy iteration never gets worse", Discounted, Total, Reach, needs_stationary=True)
def policy_iteration_never_gets_worse(solution: Solution, rng: Generator) -> None:
    mdp = solution.mdp
    first = _random_policy(mdp, rng)
    run = solve(mdp, method="policy-iteration", keep_iterates=True, initial_policy=first)
    for earlier, later in pairwise([*(iterate.values for iterate in run.iterates), run.values]):
        allowed = _TOL * (1 + np.abs(np.where(np.isfinite(earlier), earlier, 0.0)).max())
        assert_no_better(mdp, earlier, later, allowed, "a round takes the value from {} to {}")


@invariant("the residual bounds a greedy policy's loss", Discounted)
def greedy_loss_is_bounded_by_the_residual(solution: Solution, rng: Generator) -> None:
    mdp, bellman = solution.mdp, Bellman(solution.mdp)
    values = solution.values + random_values(mdp, rng) * 10.0 ** -rng.integers(5)
    residual = np.abs(bellman.backup(values) - values).max()
    bound = 2 * bellman.discount * residual / (1 - bellman.discount)
    greedy = evaluate(mdp, bellman.greedy(values))
    message = f"a greedy policy earns {{}}, not within {bound:.12g} of the optimum {{}}"
    assert_close(mdp, greedy.values, solution.values, bound + _errors(greedy, solution), message)


@invariant("scaling rewards scales values", Discounted, Total, Horizon, Average)
def scaling_rewards_scales_values(solution: Solution, rng: Generator) -> None:
    """A negative factor also swaps the sense. Powers of two leave no rounding in the model."""
    mdp, factor = solution.mdp, float(rng.choice([4, 0.25, -2]))
    objective = replace(mdp.objective, minimize=mdp.objective.minimize != (factor < 0))
    objective = objective.map_arrays(lambda final: factor * final)
    scaled = solve(_variant(mdp, factor * mdp.rewards, objective))
    scaled = replace(scaled, values=scaled.values / factor, errors=scaled.errors / abs(factor))
    _assert_same(scaled, solution, f"rewards times {factor:g} give {factor:g} times {{}}, not {{}}")


@invariant("shaping shifts values by the potential", Discounted, Horizon, Average)
def shaping_shifts_values_by_the_potential(solution: Solution, rng: Generator) -> None:
    """Potential-based shaping subtracts the potential from a value, and leaves a gain as it is."""
    mdp, objective, discount = solution.mdp, solution.mdp.objective, solution.mdp.objective.discount
    potential = np.where(mdp.terminal, 0.0, random_values(mdp, rng))
    shaping = discount * mdp.operator.expect(potential) - potential[owners(mdp.offsets)]
    steps = 1 / (1 - discount) if discount < 1 else 1
    if objective.steps is not None:
        final, steps = 0.0 if objective.final is None else objective.final, objective.steps
        objective = Horizon(steps, discount, final - potential, minimize=objective.minimize)
    shaped = solve(_variant(mdp, mdp.rewards + shaping, objective))
    expected = solution.values - (0.0 if objective.is_average else potential)
    # The shaped rewards are rounded, and each step can add that up.
    allowed = _errors(shaped, solution) + rounding(potential, mdp.rewards)
    allowed += 8 * EPSILON * steps * (np.abs(potential).max() + np.abs(mdp.rewards).max())
    assert_close(mdp, shaped.values, expected, allowed, "shaped rewards give {}, not {}")


@invariant("renumbering states changes no value", needs_matrix=True)
def renumbering_states_changes_no_value(solution: Solution, rng: Generator) -> None:
    """Shuffle the states, and each state's actions too."""
    mdp, objective = solution.mdp, solution.mdp.objective
    old, pairs = rng.permutation(mdp.n_states), rng.permutation(mdp.n_pairs)
    new = np.argsort(old)
    shuffled = MDP.from_pairs(
        mdp.transitions[pairs][:, old],
        mdp.rewards[pairs],
        new[owners(mdp.offsets)][pairs],
        objective=objective.map_arrays(lambda by_state: by_state[old]),
        terminal=mdp.terminal[old],
    )
    other = solve(shuffled)
    other = replace(other, values=other.values[new], errors=other.errors[new])
    _assert_same(other, solution, "the renumbered model gives {}, not {}")


@invariant("the methods agree")
def methods_agree(solution: Solution, rng: Generator) -> None:
    for method in methods_for(solution.mdp)[1:]:
        _assert_same(solve(solution.mdp, method=method), solution, f"{method} gives {{}}, not {{}}")


def _random_policy(mdp: MDP, rng: Generator) -> Ints:
    return rng.integers(np.diff(mdp.offsets))


def _variant(mdp: MDP, rewards: Floats, objective: Objective) -> MDP:
    plain = replace(mdp, changes=(), reward_errors=None, build_outcomes=None)
    return replace(plain, rewards=rewards, objective=objective)


def _errors(ours: Evaluation, theirs: Evaluation) -> Any:
    return ours.errors + theirs.errors + rounding(ours.values, theirs.values)


def _assert_same(other: Evaluation, solution: Solution, message: str) -> None:
    assert_close(solution.mdp, other.values, solution.values, _errors(other, solution), message)
