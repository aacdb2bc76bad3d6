"""`arrival`: a total over the proper policies, which reach the target almost surely.

The graph decides which states are infinite. Of the rest, only pairs that stay in Prob1E are kept,
and the MECs without rewards are collapsed, with no option to stay (de Alfaro, 1999).
"""

from dataclasses import replace

import numpy as np

from mdpkit.core.rows import EPSILON
from mdpkit.core.types import Ints, Mask
from mdpkit.solvers.accuracy import is_acceptable
from mdpkit.solvers.cycles.classification import NoLimit
from mdpkit.solvers.graph.attractors import attractor_strategy, reaching, safe_pairs
from mdpkit.solvers.graph.components import end_components
from mdpkit.solvers.graph.qualitative import prob1e
from mdpkit.solvers.job import Job, Uncertified, Unproven
from mdpkit.solvers.objectives.answer import Answer
from mdpkit.solvers.objectives.sums import TOTAL, solve_by
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.reductions.quotient import Quotient

_BONUSES = 32.0 ** np.arange(1, 6)
"""What arriving may have to pay, in units of the largest reward, to beat every balanced cycle."""


def solve_arrival(problem: Problem, target: Mask, never: float, job: Job) -> Answer:
    """Return the optimal sum until `target`, where a policy that may not arrive earns `never`."""
    infinite, usable, policy = (_avoiding if never > 0 else _arriving)(problem, target)
    finite = problem.deciding(infinite)
    finite, pairs = finite.keeping(usable | ~finite.open_pairs)
    try:
        found = _without_free_cycles(finite, job)
    except Unproven as failure:
        # Its bounds are those of another problem.
        raise Unproven(str(failure)) from None
    return found._replace(
        values=np.where(infinite, never, found.values),
        errors=np.where(infinite, 0.0, found.errors),
        policy=np.where(infinite, policy, pairs.take(found.policy)),
    )


def _arriving(problem: Problem, target: Mask) -> tuple[Mask, Mask, Ints]:
    """Return the states outside Prob1E, the pairs that avoid them, and a policy for them."""
    operator, pairs = problem.operator, problem.open_pairs
    sure, usable = prob1e(operator, target, pairs, reaching(operator, target, pairs).found)
    policy = problem.first_policy() if sure.all() else attractor_strategy(operator, target, pairs)
    return ~sure, usable, policy


def _avoiding(problem: Problem, target: Mask) -> tuple[Mask, Mask, Ints]:
    """Return the states outside Prob1A, all pairs, and a policy that may miss the target."""
    operator, pairs, missed = problem.operator, problem.open_pairs, problem.decided & ~target
    avoiding = safe_pairs(operator, pairs, missed)
    prob0e = missed | operator.states_of(avoiding)
    policy = np.where(prob0e, operator.first(avoiding), attractor_strategy(operator, prob0e, pairs))
    return reaching(operator, prob0e, pairs).found, pairs, policy


def _without_free_cycles(problem: Problem, job: Job) -> Answer:
    operator = problem.operator
    components = end_components(operator, problem.open_pairs & (problem.rewards == 0))
    if not components:
        return _best_proper(problem, job)
    quotient = Quotient.of(problem, components, np.zeros(problem.n_states))
    leaving, pairs = quotient.problem.keeping(quotient.sources >= 0)
    found, classes = _best_proper(leaving, job), quotient.classes
    # All the states of a component head for the one whose pair leaves it.
    exits = quotient.sources[pairs[found.policy[classes]]]
    is_own = operator.owners.take(exits) == np.arange(problem.n_states)
    policy = np.where(is_own, exits, attractor_strategy(operator, is_own, components.pairs))
    return Answer(found.values[classes], found.errors[classes], policy)


def _best_proper(problem: Problem, job: Job) -> Answer:
    """An optimal policy of the total is best among the proper ones, if it is proper.

    It is, unless it stays in a cycle whose rewards cancel. A bonus for arriving then adds the same
    to every proper policy, and makes staying worse.
    """
    if problem.sign:
        return solve_by(TOTAL, problem, job)
    for bonus in (0.0, *(problem.scale * _BONUSES)):
        try:
            found = solve_by(TOTAL, _with_bonus(problem, bonus), job)
        except NoLimit:
            continue
        chain, is_open = problem.following(found.policy).operator, ~problem.decided
        if reaching(chain, problem.decided | np.isinf(found.values), is_open).found.all():
            values = found.values - bonus * is_open
            errors = found.errors + EPSILON * np.nan_to_num(np.abs(values), posinf=0) * (bonus > 0)
            if is_acceptable(problem, values, errors, job.tol):
                return found._replace(values=values, errors=errors)
    raise Uncertified()


def _with_bonus(problem: Problem, bonus: float) -> Problem:
    if not bonus:
        return problem
    extra = problem.operator.expect(np.where(problem.decided, bonus, 0.0))
    rewards = problem.rewards + extra
    errors = (problem.operator.rounding + 2 * problem.probability_error) * extra
    errors += EPSILON * np.abs(rewards) * (extra > 0)
    errors += 0.0 if problem.reward_errors is None else problem.reward_errors
    return replace(problem.with_rewards(rewards, errors), sign=0)
