"""Seeded benchmark models as arrays. Rewards are maximized."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
from scipy.ndimage import label

from mdpkit import MDP, Discounted


@dataclass(frozen=True)
class Workload:
    """A row of `P` for each pair, grouped by `offsets`. State `goal` absorbs, if there is one."""

    P: sp.csr_array
    R: np.ndarray
    offsets: np.ndarray
    discount: float
    goal: int | None = None

    @property
    def states(self):
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def mdp(self, objective=None):
        objective = objective or Discounted(self.discount)
        return MDP.from_pairs(self.P, self.R, self.states, objective=objective, terminal=self.goal)

    def shuffled(self, seed=0):
        """The same model with its states numbered at random."""
        numbers = np.random.default_rng(seed).permutation(len(self.offsets) - 1).astype(np.int32)
        rows = np.argsort(numbers[self.states], kind="stable")
        P = sp.csr_array((self.P.data, numbers[self.P.indices], self.P.indptr), self.P.shape)[rows]
        P.sort_indices()
        offsets = np.r_[0, np.cumsum(np.bincount(numbers[self.states]))]
        goal = None if self.goal is None else int(numbers[self.goal])
        return replace(self, P=P, R=self.R[rows], offsets=offsets, goal=goal)


def _pack(columns, chances, rewards, counts, discount, goal=None):
    """From (pairs, k) tables of next states and their chances."""
    n_pairs, k = columns.shape
    data = np.array(np.broadcast_to(chances, columns.shape), float, order="C").ravel()
    indptr = np.arange(n_pairs + 1, dtype=np.int32) * k
    P = sp.csr_array((data, columns.astype(np.int32).ravel(), indptr), (n_pairs, len(counts)))
    P.sum_duplicates()
    P.eliminate_zeros()
    return Workload(P, np.ravel(rewards) + 0.0, np.r_[0, np.cumsum(counts)], discount, goal)


def grid(n, discount, seed=0):
    """An n by n maze, a fifth walls, with slip 0.2 and -1 a move until the bottom right corner."""
    free = np.random.default_rng(seed).random((n, n)) >= 0.2
    free[:3, :3] = free[-3:, -3:] = True
    regions, _ = label(free)
    y, x = np.nonzero(regions == regions[-1, -1] if discount == 1 else free)
    cells = np.arange(len(y), dtype=np.int32)
    number = np.full((n + 2, n + 2), -1, np.int32)
    number[y + 1, x + 1] = cells
    ways = ((-1, 0), (0, 1), (1, 0), (0, -1))
    ahead = np.stack([number[y + 1 + dy, x + 1 + dx] for dy, dx in ways], axis=1)
    ahead = np.where(ahead < 0, cells[:, None], ahead)
    goal = int(number[n, n])
    rewards = np.full(ahead.shape, -1.0)
    ahead[goal], rewards[goal] = goal, 0
    columns = ahead[:, [[a, (a + 1) % 4, (a + 3) % 4] for a in range(4)]].reshape(-1, 3)
    return _pack(columns, [0.8, 0.1, 0.1], rewards, np.full(len(cells), 4), discount, goal)


def garnet(n, actions=10, branches=10, discount=0.99, seed=0):
    """Random successors, flat Dirichlet chances and uniform rewards."""
    rng = np.random.default_rng(seed)
    columns = np.sort(rng.integers(0, n - branches + 1, (n * actions, branches)), axis=1)
    chances = rng.dirichlet(np.ones(branches), n * actions)
    rewards = rng.random(n * actions)
    return _pack(columns + np.arange(branches), chances, rewards, np.full(n, actions), discount)


def forest(n, discount=0.96, fire=0.1):
    """Wait, or cut, in a forest of n ages."""
    columns = np.zeros((n, 2, 2), int)
    columns[:, 0, 1] = np.minimum(np.arange(n) + 1, n - 1)
    chances = np.tile([[fire, 1 - fire], [1, 0]], (n, 1))
    rewards = np.zeros((n, 2))
    rewards[1:, 1] = 1
    rewards[-1] = 4, 2
    return _pack(columns.reshape(-1, 2), chances, rewards, np.full(n, 2), discount)


def inventory(capacity, discount=0.99, rate=20.0, most=40):
    """Lost sales under Poisson demand, with a fixed cost for each order."""
    demand = np.arange(most + 1)
    chances = np.exp(-rate) * np.r_[1, np.cumprod(rate / demand[1:])]
    chances[-1] = 1 - chances[:-1].sum()
    stock, filled = np.triu_indices(capacity + 1)
    left = np.maximum(filled[:, None] - demand, 0)
    takings = (5 * (filled[:, None] - left) - 0.1 * left) @ chances
    rewards = takings - 2 * (filled - stock) - 100 * (filled > stock)
    return _pack(left, chances, rewards, np.arange(capacity + 1, 0, -1), discount)


def queue(n, discount=0.999, rates=(0.48, 0.30, 0.22)):
    """Reject an arrival, or route it to one of two queues shorter than n."""
    first, second = np.divmod(np.arange(n * n), n)
    allowed = np.stack([np.ones(n * n, bool), first < n - 1, second < n - 1], axis=1)
    s, action = np.nonzero(allowed)
    arrival = s + np.array([0, n, 1])[action]
    columns = np.stack([arrival, s - n * (first[s] > 0), s - (second[s] > 0)], axis=1)
    rewards = -(0.01 * first[s] + 0.015 * second[s]) - rates[0] * 10 * (action == 0)
    return _pack(columns, rates, rewards, allowed.sum(axis=1), discount)
