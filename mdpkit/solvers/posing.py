"""A model, or the Markov chain of a policy on it, as a problem to maximize."""

from dataclasses import replace
from functools import partial

import numpy as np

from mdpkit.core.factored import FactoredTransitions
from mdpkit.core.mdp import MDP
from mdpkit.core.outcomes import Outcomes, expected_rewards
from mdpkit.core.policy import Policy
from mdpkit.core.rows import EPSILON, members, offsets_of, sizes_of
from mdpkit.core.sharded import ShardedTransitions
from mdpkit.core.transitions import Transitions
from mdpkit.core.types import Floats, Ints
from mdpkit.solvers import tuning
from mdpkit.solvers.durations import Uniformization, lazy, uniformization
from mdpkit.solvers.operators.base import Operator
from mdpkit.solvers.operators.factored import FactoredOperator
from mdpkit.solvers.operators.flat import FlatOperator
from mdpkit.solvers.operators.sharded import sharded_operator
from mdpkit.solvers.problem import Problem, sign_of


def pose(mdp: MDP, *, flatten: bool = False) -> Problem:
    """Return the problem whose values are the model's times the objective's sign."""
    objective, errors = mdp.objective, None
    if objective.is_probability:
        rewards, sign = np.zeros_like(mdp.rewards), int(objective.sign)
        terminal_values = np.where(objective.target, objective.sign, 0.0)
    else:
        rewards = 0.0 - mdp.rewards if objective.minimize else mdp.rewards
        terminal_values, sign = np.zeros(mdp.n_states), sign_of(rewards)
        errors = mdp.reward_errors
        if errors is not None and (flatten or mdp.operator.is_flat or objective.is_total):
            # A mean that is zero but for rounding is zero, and any other has its true sign.
            errors = np.minimum(np.abs(rewards), errors)
    outcomes = partial(_outcomes, mdp) if mdp.build_outcomes else None
    timing = uniformization(mdp)
    operator = operator_of(timing.transitions if timing else mdp.operator, mdp.offsets, flatten)
    problem = Problem(
        operator,
        rewards,
        objective.discount,
        mdp.ends,
        terminal_values,
        sign,
        errors,
        outcomes=outcomes,
    )
    if timing is None:
        return problem
    problem = replace(
        problem,
        operator=lazy(operator, timing.moving),
        discount=timing.discount,
        probability_error=timing.error + 2 * operator.rounding,
    )
    return pose_sum(problem, timing, rewards, errors)


def pose_sum(
    problem: Problem, timing: Uniformization | None, rewards: Floats, errors: Floats | None = None
) -> Problem:
    """Return a model's `problem` with other rewards, and with no terminal values."""
    if timing:
        rewards = timing.scale * rewards
        errors = timing.error * np.abs(rewards) + (0 if errors is None else timing.scale * errors)
    summed = problem.with_rewards(rewards, errors)
    return replace(summed, terminal_values=np.zeros(problem.n_states), sign=sign_of(rewards))


def operator_of(transitions: Transitions, offsets: Ints, flatten: bool = False) -> Operator:
    """Return the solvers' form of `transitions`, whose rows `offsets` groups into states."""
    if isinstance(transitions, ShardedTransitions) and not flatten:
        return sharded_operator(offsets, transitions)
    n_pairs = offsets.item(-1)
    if isinstance(transitions, FactoredTransitions) and not flatten:
        return FactoredOperator(offsets, False, transitions)
    matrix = transitions.tocsr()
    is_large = tuning.is_large(n_pairs, len(matrix.data))
    return FlatOperator(offsets, is_large, matrix.indptr, matrix.indices, matrix.data)


def _outcomes(mdp: MDP) -> Outcomes:
    return mdp.outcomes.negated() if mdp.objective.minimize else mdp.outcomes


def pose_chain(mdp: MDP, problem: Problem, policy: Policy) -> Problem:
    """Return the model's `problem` with one action in each state, which is to follow `policy`.

    Under logit choice, the policy also earns its entropy times the scale.
    """
    if timing := uniformization(mdp):
        policy = timing.weighing(policy)
    taken = problem.taking(policy.pairs, policy.offsets)
    if mdp.objective.logit is not None and not policy.is_deterministic:
        taken = _with_entropy(taken, policy, mdp.objective.logit)
    outcomes = partial(_mixed_outcomes, problem, policy) if problem.outcomes else None
    chain = replace(taken, sign=taken.sign or sign_of(taken.rewards), outcomes=outcomes)
    if policy.is_deterministic:
        return chain
    rewards, errors = expected_rewards(policy.probabilities, taken.rewards, policy.offsets)
    if taken.reward_errors is not None:
        errors += 2 * np.add.reduceat(
            policy.probabilities * taken.reward_errors, policy.offsets[:-1]
        )
    # Each row deviates from sum 1 on its own, before the mixture is scaled to sum 1 as a whole.
    mixing_error = 2 * taken.operator.rounding + 4 * EPSILON if problem.is_flat else 0.0
    return replace(
        chain,
        operator=taken.operator.mix(policy.probabilities),
        rewards=rewards,
        reward_errors=np.minimum(errors, np.abs(rewards)),
        probability_error=2 * problem.probability_error + mixing_error,
        origins=policy.pairs.take(policy.offsets[:-1]),
        outcomes=outcomes or partial(_mixed_outcomes, problem, policy),
    )


def _with_entropy(taken: Problem, policy: Policy, scale: float) -> Problem:
    bonuses = -scale * np.log(policy.probabilities)
    rewards, counts = taken.rewards + bonuses, taken.operator.by_pair(np.diff(policy.offsets))
    errors = 4 * EPSILON * (np.abs(rewards) + bonuses + scale * (counts - 1))
    errors += 0.0 if taken.reward_errors is None else taken.reward_errors
    return replace(taken.with_rewards(rewards, errors), sign=0)


def _mixed_outcomes(problem: Problem, policy: Policy) -> Outcomes:
    table = problem.outcome_table()
    entries, lengths = members(table.offsets, policy.pairs), sizes_of(table.offsets, policy.pairs)
    probabilities = table.probabilities.take(entries) * policy.probabilities.repeat(lengths)
    offsets = offsets_of(lengths).take(policy.offsets)
    return Outcomes(
        offsets, table.next_states.take(entries), probabilities, table.rewards.take(entries)
    )
