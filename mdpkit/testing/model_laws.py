"""These laws hold of any model: of its matrices, its Bellman operator, its steps and its graph."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.random import Generator

from mdpkit.core.mdp import MDP
from mdpkit.core.objectives import Discounted, Total
from mdpkit.core.outcomes import Outcomes
from mdpkit.core.rows import SUM_TOLERANCE, owners
from mdpkit.core.types import Csr, Floats, Ints
from mdpkit.learning import DynaQ, learn
from mdpkit.testing.bellman import Bellman
from mdpkit.testing.invariants import (
    Violation,
    assert_at_most,
    assert_close,
    has_matrix,
    invariant,
    rounding,
)

_DRAWS = 1000
_SAMPLING_ERROR = math.sqrt(math.log(2 / 1e-15) / (2 * _DRAWS))
"""By Hoeffding's inequality, a frequency is this far from its probability once in 1e15 times."""

_SAMPLED_ROWS = 4

_of_models = partial(invariant, of_solution=False, needs_plain=False)


def random_values(mdp: MDP, rng: Generator) -> Floats:
    """Return values about as large as the rewards, so that neither hides the other."""
    return rng.normal(size=mdp.n_states) * (1 + float(np.abs(mdp.rewards).mean()))


@_of_models("rows are distributions", cheap=True)
def rows_are_distributions(mdp: MDP, rng: Generator) -> None:
    """Every row sums to 1. A sample of a factored model's rows must agree with its products."""
    operator, states, pairs = mdp.operator, owners(mdp.offsets), np.arange(mdp.n_pairs)
    is_wrong = ~(np.abs(operator.expect(np.ones(mdp.n_states)) - 1) <= SUM_TOLERANCE)
    if operator.is_flat:
        rows = mdp.transitions
    else:
        rows = operator.rows(pairs := np.unique(rng.choice(pairs, _SAMPLED_ROWS)))
        _check_products(mdp, pairs, rows, rng)
    is_wrong[pairs[owners(rows.indptr)[~(rows.data > 0)]]] = True
    _refuse(mdp, np.flatnonzero(is_wrong), "has probabilities that are no distribution")
    if len(last := np.flatnonzero(mdp.terminal[states])):
        loops = operator.rows(last)
        is_free_loop = (loops.indices[loops.indptr[:-1]] == states[last]) & (mdp.rewards[last] == 0)
        _refuse(mdp, last[~is_free_loop | (np.diff(loops.indptr) > 1)], "goes on after the end")
    if not (abs(mdp.start.sum() - 1) <= SUM_TOLERANCE and mdp.start.min() >= 0):
        raise Violation("the start is no distribution")


def _check_products(mdp: MDP, pairs: Ints, rows: Csr, rng: Generator) -> None:
    values, weights = rng.random(mdp.n_states), np.zeros(mdp.n_pairs)
    differs = ~(np.abs(mdp.operator.expect(values)[pairs] - rows @ values) <= SUM_TOLERANCE)
    _refuse(mdp, pairs[differs], "has an expectation that its row does not give")
    weights[pairs] = rng.random(len(pairs))
    message = "a mass of {} arrives from some pairs, but their rows give {}"
    assert_close(mdp, mdp.operator.push(weights), weights[pairs] @ rows, SUM_TOLERANCE, message)


@_of_models("the operator is monotone", cheap=True)
def operator_is_monotone(mdp: MDP, rng: Generator) -> None:
    bellman, values = Bellman(mdp), random_values(mdp, rng)
    low, high = bellman.backup(values), bellman.backup(values + np.abs(random_values(mdp, rng)))
    message = "a backup gives {}, but from higher values only {}"
    assert_at_most(mdp, low, high, rounding(values, low, high), message)


@_of_models("the operator is a contraction", Discounted, cheap=True)
def operator_is_a_contraction(mdp: MDP, rng: Generator) -> None:
    bellman, ours, theirs = Bellman(mdp), random_values(mdp, rng), random_values(mdp, rng)
    backups = bellman.backup(ours), bellman.backup(theirs)
    distance = bellman.discount * np.abs(ours - theirs).max()
    message = f"two backups give {{}} and {{}}, which should be within {distance:.12g}"
    assert_close(mdp, *backups, distance + rounding(ours, *backups), message)


@_of_models("the operator shifts with constants", cheap=True)
def operator_shifts_with_constants(mdp: MDP, rng: Generator) -> None:
    bellman, values = Bellman(mdp), random_values(mdp, rng)
    expected = bellman.backup(values) + bellman.discount * ~bellman.ends
    message = "a backup of values that are higher by 1 gives {}, not {}"
    assert_close(mdp, bellman.backup(values + 1), expected, rounding(values, expected, 1), message)


@_of_models("step samples the matrices")
def step_samples_the_matrices(mdp: MDP, rng: Generator) -> None:
    """The table that `step` reads adds up to the matrices, and a pair's draws follow its row."""
    if has_matrix(mdp):
        _check_outcomes(mdp)
    _check_draws(mdp, int(rng.integers(mdp.n_pairs)), rng)


def _check_outcomes(mdp: MDP) -> None:
    outcomes = mdp.outcomes
    pairs, earned = owners(outcomes.offsets), outcomes.probabilities * outcomes.rewards
    entries = outcomes.probabilities, (pairs, outcomes.next_states)
    summed = sp.coo_array(entries, mdp.transitions.shape)
    differs = abs(summed - mdp.transitions).sum(axis=1) > 2 * SUM_TOLERANCE
    _refuse(mdp, np.flatnonzero(differs), "has outcomes that do not add up to its row")
    allowed = SUM_TOLERANCE * (np.bincount(pairs, np.abs(earned)) + np.abs(mdp.rewards).max())
    differs = np.abs(np.bincount(pairs, earned) - mdp.rewards) > allowed
    _refuse(mdp, np.flatnonzero(differs), "has outcomes whose mean is not its reward")


def _check_draws(mdp: MDP, pair: int, rng: Generator) -> None:
    state = int(owners(mdp.offsets)[pair])
    steps = [mdp.step(state, pair - mdp.pairs(state).start, rng) for _ in range(_DRAWS)]
    for next_state, reward, done in sorted(set(steps)):
        if done != mdp.terminal[next_state]:
            _refuse(mdp, [pair], f"gave the step {next_state, reward, done}, which ends wrongly")
    _check_real(mdp, {(pair, s, mdp.objective.sign * reward) for s, reward, _ in steps}, "`step`")
    frequencies = np.bincount([step[0] for step in steps], minlength=mdp.n_states) / _DRAWS
    row = mdp.operator.rows(np.array([pair])).toarray()
    if np.abs(frequencies - row).max() > _SAMPLING_ERROR:
        _refuse(mdp, [pair], f"does not follow its row in {_DRAWS} steps")


@_of_models("the predecessor graph is the transpose", needs_matrix=True)
def predecessor_graph_is_the_transpose(mdp: MDP, rng: Generator) -> None:
    edges: Any = mdp.predecessor_graph().edges(keys=True, data="probability")
    offsets, entries = mdp.offsets.tolist(), mdp.transitions.tocoo()
    drawn = {(offsets[state] + action, origin, p) for origin, state, action, p in edges}
    stored = zip(entries.row.tolist(), entries.col.tolist(), entries.data.tolist(), strict=True)
    wrong = sorted(pair for pair, _, _ in drawn.symmetric_difference(stored))
    _refuse(mdp, wrong, "has other edges in the graph than in its row")


@_of_models("Dyna learns only real outcomes", Discounted, Total)
def learned_model_holds_real_outcomes(mdp: MDP, rng: Generator) -> None:
    if mdp.terminal[mdp.start > 0].all():
        return
    # Outcomes do not depend on what is optimized, and a learner takes only a plain objective.
    objective = Discounted(0.9, minimize=mdp.objective.minimize)
    plain = replace(mdp, objective=objective, changes=(), constraints=(), durations=None)
    run = learn(plain, DynaQ(), steps=500, seed=int(rng.integers(2**32)))
    learned = run.learned_model()
    tried = np.flatnonzero(np.diff(learned.offsets)).tolist()
    _check_real(mdp, _listed(learned, tried), "Dyna")


def _check_real(mdp: MDP, claimed: set[tuple[int, int, float]], source: str) -> None:
    """Refuse a (pair, next state, reward) that cannot happen.

    Without the table of outcomes, it checks only the next states, and only those of a few pairs.
    """
    pairs = sorted({pair for pair, _, _ in claimed})
    if has_matrix(mdp):
        unreal = claimed - _listed(mdp.outcomes, pairs)
    else:
        pairs = pairs[:: len(pairs) // _SAMPLED_ROWS + 1]
        real = {pair: set(mdp.operator.rows(np.array([pair])).indices.tolist()) for pair in pairs}
        unreal = {each for each in claimed if each[0] in real and each[1] not in real[each[0]]}
    for pair, next_state, reward in sorted(unreal):
        outcome = f"{mdp.names.describe(next_state)} with {reward:.12g}"
        _refuse(mdp, [pair], f"never leads to {outcome}, but {source} says so")


def _listed(outcomes: Outcomes, pairs: list[int]) -> set[tuple[int, int, float]]:
    """Return each (pair, next state, reward) of these pairs."""
    return {
        (pair, outcomes.next_states.item(entry), outcomes.rewards.item(entry))
        for pair in pairs
        for entry in range(*outcomes.offsets[pair : pair + 2])
    }


def _refuse(mdp: MDP, pairs: Ints | list[int], fault: str) -> None:
    """Fail with the first of `pairs`, if there is any."""
    if len(pairs):
        pair = int(pairs[0])
        state, label = int(owners(mdp.offsets)[pair]), mdp.names.label(pair)
        raise Violation(f"in state {mdp.names.describe(state)}, `{label}` {fault}", state)
