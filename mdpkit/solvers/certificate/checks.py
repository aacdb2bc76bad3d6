"""The inequalities that prove bounds on an optimal sum of rewards, or on an optimal gain.

An upper bound U must be superharmonic: it is at least the terminal value in each decided state, and
no pair's Bellman residual is positive. Then under any policy the rewards so far, plus U of the
current state, do not rise in expectation. With a discount, U is therefore above the optimum
(Puterman, Markov Decision Processes, theorem 6.2.2).

Without one, a policy could stay for ever where U is below what staying earns. It loses without
limit unless it ends up in an end component of *tight* pairs, whose residual is not provably
negative. So a tight pair is *suspect* if staying may earn more than U, and a ranking function must
show that no end component of tight pairs holds a suspect one.

A lower bound is an upper bound on the negated rewards of the policy's Markov chain. The same checks
therefore prove it, and prove that the policy earns it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeAlias

import numpy as np

from mdpkit.core.rows import members
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.solvers.certificate.residuals import ceilings, is_policy, pair_ceilings, residuals
from mdpkit.solvers.certificate.rounding import BIAS_ROUNDING, round_down, round_up
from mdpkit.solvers.problem import Bounds, Problem, Reals

FindRanks: TypeAlias = Callable[[Problem, Ints, Mask], Ints]
"""Proposes a rank for each state, given the tight pairs and which of them are suspect."""


class Rejected(Exception):
    """The bounds are not proven. The message names the condition that failed."""


def check_sums(problem: Problem, bounds: Bounds, find_ranks: FindRanks) -> None:
    """Raise `Rejected` unless `bounds` hold for the expected sum of the problem's rewards."""
    for side in _sides(problem, bounds):
        is_tight = side.check_superharmonic(problem)
        # Staying for ever, with residuals of zero, earns nothing beyond what U has counted.
        is_suspect = side.bound < 0 if side.sign > 0 else side.bound > 0
        if problem.discount == 1 and (is_tight & is_suspect).any():
            pairs = side.tight_pairs(problem, is_tight)
            _check_ranks(
                problem, pairs, is_suspect.take(problem.operator.owners[pairs]), find_ranks
            )


def check_gains(problem: Problem, bounds: Bounds, bias: Reals, find_ranks: FindRanks) -> None:
    """Raise `Rejected` unless `bounds` hold for the long-run mean of the problem's rewards.

    The bounds must be superharmonic where nothing is earned. Within an end component they are then
    constant, and staying there gains at most the largest residual of any `bias` (Puterman, theorem
    8.4.1), and at most the largest reward.
    """
    unpaid = cache(problem.without_rewards)
    for side in _sides(problem, bounds):
        is_constant = not problem.is_absorbing and side.bound.min() == side.bound.max()
        is_tight = ~problem.decided if is_constant else side.check_superharmonic(unpaid())
        staying = ceilings(problem, bias, side.policy, side.sign)
        if (is_tight & _may_gain_more(problem, side, staying, side.signed)).any():
            pairs = side.tight_pairs(unpaid(), is_tight)
            staying = pair_ceilings(problem, bias, pairs, side.sign)
            bound = side.signed.take(problem.operator.owners[pairs])
            _check_ranks(problem, pairs, _may_gain_more(problem, side, staying, bound), find_ranks)


def check_bias(
    problem: Problem, bounds: Bounds, bias: Floats, keeping: Mask, slack: Floats
) -> None:
    """Raise `Rejected` unless `gain + bias = max(r + P @ bias)`, up to `slack` and rounding.

    The maximum is over the pairs `keeping` the gain, and the policy must attain it.
    """
    operator, (found, errors) = problem.operator, residuals(problem, bias)
    found -= operator.by_pair(bounds.values)
    errors += operator.by_pair(slack + BIAS_ROUNDING * (np.abs(bias).max() + problem.scale))
    is_open = ~problem.decided & operator.states_of(keeping)
    _require((found <= errors)[keeping].all(), "an action that keeps the gain has a higher bias")
    _require((found >= -errors)[bounds.policy[is_open]].all(), "the policy falls short of the bias")


@dataclass(frozen=True)
class _Side:
    """The claim that `sign * bound` is an upper bound, over all policies or for one `policy`."""

    bound: Reals
    sign: int
    policy: Ints | None

    @cached_property
    def signed(self) -> Floats:
        """The greatest doubles that are not above `sign * bound`."""
        return round_down(self.bound) if self.sign > 0 else -round_up(self.bound)

    def check_superharmonic(self, problem: Problem) -> Mask:
        """Check the Bellman inequalities, and return the states that have a tight pair."""
        decided = problem.decided.nonzero()[0]
        own, given = self.bound.take(decided), problem.terminal_values.take(decided)
        covers = own >= given if self.sign > 0 else own <= given
        _require(covers.all(), "it misses a terminal value")
        highest = ceilings(problem, self.bound, self.policy, self.sign)
        highest[decided] = -1
        _require((highest <= 0).all(), "a backup moves it outwards")
        is_tight: Mask = highest == 0
        return is_tight

    def tight_pairs(self, problem: Problem, is_tight: Mask) -> Ints:
        if self.policy is not None:
            return self.policy.compress(is_tight)
        pairs = members(problem.operator.offsets, is_tight.nonzero()[0])
        return pairs.compress(pair_ceilings(problem, self.bound, pairs, self.sign) >= 0)


def _sides(problem: Problem, bounds: Bounds) -> tuple[_Side, _Side]:
    policy = bounds.policy
    _require(is_policy(problem.operator.offsets, policy), "the policy takes another state's action")
    return _Side(bounds.upper, 1, None), _Side(bounds.lower, -1, policy)


def _check_ranks(problem: Problem, pairs: Ints, is_suspect: Mask, find_ranks: FindRanks) -> None:
    """Check that no end component of `pairs` holds a suspect one.

    Each pair must be able to lower the rank, or else be no suspect and unable to raise it. The
    lowest states of an end component have only the second kind, and so they are all of it.
    """
    if not is_suspect.any():
        return
    operator, ranks = problem.operator, find_ranks(problem, pairs, is_suspect).astype(float)
    own, (lowest, highest) = ranks.take(operator.owners[pairs]), operator.extremes(ranks, pairs)
    falls, rises = lowest < own, highest > own
    _require((falls | ~is_suspect).all(), "a suspect pair cannot lower the rank")
    _require((falls | ~rises).all(), "a pair can raise the rank and not lower it")


def _may_gain_more(problem: Problem, side: _Side, staying: Reals, bound: Floats) -> Mask:
    """Where no reward is positive, nor is any gain; the sign of a stored reward is certain."""
    has_positive_reward = max(side.sign * reward for reward in problem.reward_range) > 0
    is_covered: Mask = (staying <= bound) | ((bound >= 0) & (not has_positive_reward))
    return ~is_covered


def _require(condition: Any, failure: str) -> None:
    if not condition:
        raise Rejected(failure)
