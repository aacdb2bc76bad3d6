"""What a policy does from the start: how often it takes each pair, and so what amounts add up to.

One adjoint solve gives the steps by pair, and each amount is then a dot product. Where the error of
that solve is too large for an amount, the policy is evaluated with the amount as its reward.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from mdpkit.core.mdp import MDP
from mdpkit.core.objectives import Average, Discounted, Objective
from mdpkit.core.policy import Policy, has_stages, read_policy
from mdpkit.core.rows import EPSILON, owners
from mdpkit.core.sharded import ShardedTransitions
from mdpkit.core.types import Floats, Ints, Mask
from mdpkit.errors import MdpError, SolveError, unknown
from mdpkit.solvers.cycles.classification import NoLimit
from mdpkit.solvers.durations import uniformization
from mdpkit.solvers.job import Job, Uncertified, Unproven
from mdpkit.solvers.objectives import solve_stationary
from mdpkit.solvers.objectives.bias import RelativeValues
from mdpkit.solvers.occupancy import Chain, Mass
from mdpkit.solvers.operators.base import NeedsFlat
from mdpkit.solvers.posing import pose, pose_chain
from mdpkit.solvers.problem import Problem

T = TypeVar("T")


def amounts_of(mdp: MDP, names: Iterable[str] = ()) -> dict[str, Floats]:
    """Return these amounts, or all. A model that names none has its `reward`, or its `cost`."""
    amounts: Mapping[str, Floats] = mdp.amounts or {
        "cost" if mdp.objective.minimize else "reward": mdp.rewards
    }
    for name in (names := list(names)):
        if not isinstance(name, str) or name not in amounts:
            raise MdpError(unknown("amount", name, list(amounts)))
    return {name: amounts[name] for name in names or amounts}


def summing(objective: Objective) -> Objective:
    """Return the objective, to be maximized, that adds up an amount as this one does its own."""
    return Average() if objective.is_average else Discounted(objective.discount)


@dataclass(eq=False)
class Occupation:
    """The occupation measures of a policy, each computed on first use.

    `followed` is a `Policy` or a `Solution`. Unless `check` is set, no error is bounded.
    """

    mdp: MDP
    followed: Any
    tol: float
    check: bool = True
    _chains: dict[tuple[bool, ...], Chain] = field(default_factory=dict)

    @cached_property
    def policy(self) -> Policy:
        """The policy; of a plan for a horizon, that of the first step."""
        followed = self.followed
        return followed if isinstance(followed, Policy) else read_policy(self.mdp, followed)

    def probabilities(self) -> Floats:
        return self.policy.by_pair(self.mdp.n_pairs)

    def totals(self, names: Iterable[str]) -> dict[str, float]:
        objective, amounts = self.mdp.objective, amounts_of(self.mdp, names)
        if objective.is_average:
            return self.rates(amounts)
        with _reported():
            if objective.steps is not None:
                return {name: _dot(self._planned, each) for name, each in amounts.items()}
            if self._is_sharded:
                return {n: self._evaluated(each, summing(objective)) for n, each in amounts.items()}
            return self._sums(amounts, self.visits, self.recurrent, summing(objective))

    def rates(self, names: Iterable[str]) -> dict[str, float]:
        amounts = amounts_of(self.mdp, names)
        with _reported():
            if self._is_sharded:
                return {name: self._evaluated(each, Average()) for name, each in amounts.items()}
            return self._sums(amounts, self.frequencies, None, Average())

    def occupancy(self) -> Floats:
        with _reported():
            if self.mdp.objective.steps is not None:
                return np.add.reduceat(self._planned, self.mdp.offsets[:-1])
            steps = self._accurate(self.visits, self._visits)
            return np.add.reduceat(
                np.where(self.recurrent, np.inf, steps), self.policy.offsets[:-1]
            )

    def stationary(self) -> Floats:
        with _reported():
            return self._accurate(self._shares, self._limit).copy()

    @cached_property
    def visits(self) -> Mass:
        """By pair of the policy, the discounted steps; none where they are infinitely many."""
        return self._visits()

    @cached_property
    def recurrent(self) -> Mask:
        """By pair of the policy, whether its steps add up to infinity."""
        if self.mdp.objective.discount < 1:
            return np.zeros(len(self.policy.pairs), bool)
        return self._on_chain(lambda chain: chain.by_pair((chain.classes >= 0).astype(float)) > 0)

    @cached_property
    def frequencies(self) -> Mass:
        """By pair of the policy, the long-run number of steps in a unit of time."""
        (shares, error), durations = self._shares, self._durations
        if durations is not None:
            shares, error = shares / durations, error / durations.min()
        return Mass(self._on_chain(lambda chain: chain.by_pair(shares)), error)

    def evaluate(self, amount: Floats, objective: Objective, tol: float) -> tuple[float, float]:
        """Return the start value of the policy with `amount` as its reward, and a proven error."""
        mdp, job = self.mdp, Job(self.mdp.n_states, tol=tol, is_auxiliary=True)
        if objective.is_total and not self._is_sharded:
            # What cannot be reached does not count, and may have no limit.
            amount = amount * self._on_chain(lambda chain: chain.reachable)[owners(mdp.offsets)]
        model = replace(
            mdp, rewards=amount, reward_errors=None, build_outcomes=None, objective=objective
        )

        def answer(flatten: bool) -> tuple[float, float]:
            chain = pose_chain(model, pose(model, flatten=flatten).deciding(mdp.ends), self.policy)
            found = solve_stationary(objective, chain, job)
            return start_value(mdp, found.values, found.errors)

        try:
            # On a factored model, a gain takes no notice of an end that is not terminal.
            return answer(objective.is_average and mdp.objective.target is not None)
        except NeedsFlat:
            return answer(True)

    def centred(self, bias: RelativeValues) -> Floats:
        """Return the `bias` with a long-run mean of 0."""

        def on(problem: Problem) -> Floats:
            chain = pose_chain(self.mdp, problem, self.policy)
            return bias.centred(chain, Job(self.mdp.n_states, tol=self.tol))

        with _reported():
            try:
                return on(pose(self.mdp))
            except NeedsFlat:
                return on(pose(self.mdp, flatten=True))

    def _sums(
        self, amounts: dict[str, Floats], steps: Mass, endless: Mask | None, objective: Objective
    ) -> dict[str, float]:
        is_taken = ~self.mdp.ends.repeat(np.diff(self.policy.offsets))
        pairs, weights = self.policy.pairs[is_taken].astype(np.intp), steps.values[is_taken]
        lasting = pairs[:0] if endless is None else pairs[endless[is_taken]]

        def total(amount: Floats) -> float:
            taken = amount[pairs]
            if not (size := max(taken.max(initial=0), -taken.min(initial=0))):
                return 0.0
            found = _dot(weights, taken)
            is_accurate = steps.error * size <= self.tol * min(abs(found), 1)
            if is_accurate and not amount[lasting].any():
                return found
            return self._evaluated(amount, objective)

        return {name: total(amount) for name, amount in amounts.items()}

    def _evaluated(self, amount: Floats, objective: Objective) -> float:
        try:
            return self.evaluate(amount, objective, self.tol)[0]
        except NoLimit:
            return np.nan

    @property
    def _is_sharded(self) -> bool:
        """A cluster computes no adjoint, so there each amount takes an evaluation."""
        return isinstance(self.mdp.operator, ShardedTransitions)

    def _accurate(self, found: Mass, compute: Callable[[bool], Mass]) -> Floats:
        if not found.error <= self.tol * max(found.values.sum(), 1) < np.inf:
            found = compute(True)
        if not np.isfinite(found.values).all():
            raise Uncertified()
        return found.values

    def _visits(self, eliminate: bool = False) -> Mass:
        discount = self.mdp.objective.discount
        timing = uniformization(self.mdp) if discount < 1 else None

        def steps(chain: Chain) -> Mass:
            visits, error = chain.visits(timing.discount if timing else discount)
            scale = timing.scale[self.policy.pairs] if timing else 1.0
            return Mass(scale * chain.by_pair(visits), error)

        return self._on_chain(steps, is_timed=timing is not None, eliminate=eliminate)

    @cached_property
    def _shares(self) -> Mass:
        return self._limit()

    def _limit(self, eliminate: bool = False) -> Mass:
        return self._on_chain(lambda chain: chain.limit(self._durations), eliminate=eliminate)

    @cached_property
    def _durations(self) -> Floats | None:
        """By state, the mean duration of the policy's step."""
        if self.mdp.durations is None:
            return None
        offsets, pairs, probabilities = self.policy
        return np.add.reduceat(probabilities * self.mdp.durations[pairs], offsets[:-1])

    @cached_property
    def _planned(self) -> Floats:
        """By pair of the model, the discounted steps within the horizon."""
        mdp, steps, mass = self.mdp, np.zeros(self.mdp.n_pairs), self.mdp.start
        chain, is_staged = Chain(mdp, self.policy), has_stages(mdp, self.followed)
        for taken in range(mdp.objective.steps or 0):
            if is_staged and taken:
                chain = Chain(mdp, read_policy(mdp, self.followed.stage(taken)))
            steps[chain.policy.pairs] += chain.by_pair(mass)
            mass = mdp.objective.discount * chain.push(mass)
        return steps

    def _on_chain(
        self, task: Callable[[Chain], T], *, is_timed: bool = False, eliminate: bool = False
    ) -> T:
        """Run `task` on the chain as it is stored, and again on its flat form if it needs that."""

        def chain(flatten: bool) -> Chain:
            timing = uniformization(self.mdp) if is_timed else None
            options = {"flatten": flatten, "eliminate": eliminate, "check": self.check}
            self._chains[key] = Chain(self.mdp, self.policy, timing, **options)
            return self._chains[key]

        key = is_timed, eliminate
        try:
            return task(self._chains.get(key) or chain(False))
        except NeedsFlat:
            return task(chain(True))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_chains": {}}


def start_value(mdp: MDP, values: Floats, errors: Floats) -> tuple[float, float]:
    """Return the mean of `values` over the start, and a bound on its error."""
    states: Ints = np.flatnonzero(mdp.start)
    terms = mdp.start[states] * values[states]
    # NumPy adds in pairs, so that rounding grows only with the logarithm of their number.
    rounding = np.log2(len(states)) * 4 * EPSILON * np.abs(terms[np.isfinite(terms)]).sum()
    return float(terms.sum()), _dot(mdp.start[states], errors[states]) + float(rounding)


def _dot(first: Floats, second: Floats) -> float:
    return float(np.sum(first * second)) + 0.0


@contextmanager
def _reported() -> Iterator[None]:
    # Overflow and NaN are no accidents here: what holds them is found out by its error.
    with np.errstate(all="ignore"):
        try:
            yield
        except Unproven as failure:
            raise SolveError(str(failure)) from None
