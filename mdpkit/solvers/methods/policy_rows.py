"""A policy's rows, packed for speed and kept up to date as the policy changes."""

from dataclasses import replace

import numpy as np

from mdpkit.core.types import Ints
from mdpkit.solvers.bellman.rows import Rows
from mdpkit.solvers.problem import Problem


class PolicyRows:
    """Where rows are about equally long, all get one width, and only changed ones are copied."""

    def __init__(self, problem: Problem) -> None:
        rows, n = problem.rows, problem.n_states
        self._problem, self._policy = problem, np.full(n, -1, np.int32)
        width = rows.longest
        self._is_even = problem.large and width * rows.n_pairs <= 1.5 * rows.size < 2**31
        if self._is_even:
            self._offsets = np.arange(n + 1, dtype=np.int32)
            self._indptr = self._offsets * width
            self._indices, self._data = np.empty(n * width, np.int32), np.empty(n * width)
            self._rewards = np.empty(n)

    def of(self, policy: Ints) -> Problem:
        """The policy's Markov chain, which is valid until the next call."""
        problem = self._problem
        if not self._is_even:
            return problem if problem.rows.is_chain else problem.following(policy)
        changed = policy != self._policy
        states = slice(None) if changed.all() else np.flatnonzero(changed)
        pairs = self._policy[states] = policy[states]
        places = self._indptr[:-1][states], self._indptr[1:][states]
        problem.arithmetic.copy_rows(problem.rows, pairs, *places, self._indices, self._data)
        self._rewards[states] = problem.rewards[pairs]
        rows = Rows(
            self._offsets, self._indptr, self._indices.view(), self._data.view(), problem.large
        )
        return replace(problem, rows=rows, rewards=self._rewards.view(), reward_errors=None)
