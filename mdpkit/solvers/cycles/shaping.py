"""Potential shaping (Ng, Harada and Russell, 1999), found and taken out of undiscounted rewards.

With rewards `phi(next) - phi(state)`, every cycle sums to exactly 0, and a policy may run round for
1e18 steps. A mean reward that is rounded cannot show that. The rewards of the outcomes can, and
Johnson's reweighting (1977) turns them into rewards that are exactly 0, or negative.
"""

from collections.abc import Iterator

import numpy as np

from mdpkit.core.outcomes import expected_rewards
from mdpkit.core.rows import EPSILON, owners
from mdpkit.core.types import Floats, Ints
from mdpkit.solvers import tuning
from mdpkit.solvers.certificate.rounding import shifted
from mdpkit.solvers.cycles.classification import ZERO_GAIN, collapse_shaped
from mdpkit.solvers.graph.components import end_components, strong_components
from mdpkit.solvers.job import Job
from mdpkit.solvers.problem import Problem
from mdpkit.solvers.reductions.step import Reduced


def remove_potential(problem: Problem, job: Job) -> Iterator[Reduced]:
    """Shape the rewards so that none within a strong component is positive, if that can be done."""
    if problem.sign or not problem.is_flat:
        return
    rows = problem.rows
    if not (problem.open_pairs & (problem.rewards > 0) & ~rows.entering(problem.decided)).any():
        return
    labels = strong_components(rows.graph, problem.decided).labels
    table = problem.outcome_table()
    sources = owners(table.offsets[rows.offsets])
    is_inner = (labels.take(sources) == labels.take(table.next_states)) & (
        labels.take(sources) >= 0
    )
    high, low, most = (
        np.zeros(problem.n_states),
        np.zeros(problem.n_states),
        _most_noise(table.rewards),
    )
    graph = table.offsets[rows.offsets], table.next_states.astype(np.int32), table.rewards, is_inner
    scratch = np.zeros(problem.n_states, np.int8), np.empty(problem.n_states + 1, np.int32)
    noise, budget = (
        (ZERO_GAIN, np.abs(table.rewards).max(), most),
        tuning.REWEIGHTING_PASSES * len(sources),
    )
    if not (rows.run(_longest_paths, graph, noise, budget, high, low, *scratch) and high.any()):
        return
    here, there = high.take(sources), high.take(table.next_states)
    rewards = table.rewards - (there - here) - (low.take(table.next_states) - low.take(sources))
    allowed = np.minimum(ZERO_GAIN * (np.abs(here) + np.abs(there) + noise[1]), most)
    is_zero = is_inner & (np.abs(rewards) <= 2 * allowed)
    dropped = np.abs(rewards[is_zero]).max(initial=0)
    rewards[is_zero] = 0
    means, errors = expected_rewards(table.probabilities, rewards, table.offsets)
    sizes = np.where(
        is_zero, 0.0, np.abs(table.rewards) + np.abs(there - here) + EPSILON * np.abs(here)
    )
    errors += 4 * EPSILON * np.add.reduceat(table.probabilities * sizes, table.offsets[:-1])
    errors += (
        2
        * problem.probability_error
        * np.add.reduceat(table.probabilities * np.abs(rewards), table.offsets[:-1])
    )
    shaped, potential, error = problem.with_rewards(means, errors), 0.0 - (high + low), 4 * dropped
    yield Reduced(
        shaped, lambda bounds: shifted(bounds, potential, error * ~problem.decided), is_trusted=True
    )
    free = end_components(rows, shaped.open_pairs & (errors == 0))
    yield from collapse_shaped(shaped, free, potential, np.full(len(high), error), job)


def _most_noise(rewards: Floats) -> float:
    """Return the most that may be taken for rounding, which is far below the faintest reward."""
    sizes = np.abs(rewards[rewards != 0])
    return float(min(1e-4 * sizes.min(), 1e-10 * np.quantile(sizes, 0.01, method="lower")))


def _longest_paths(
    graph: tuple[Ints, Ints, Floats, Ints],
    noise: tuple[float, float, float],
    budget: int,
    high: Floats,
    low: Floats,
    marks: Ints,
    queue: Ints,
) -> bool:
    """Run Bellman and Ford's algorithm from one state of each strong component.

    A length is `high + low`, so that long paths do not round. A state is marked 1 once it has a
    length, and 2 while it is queued. Return False if `budget` edges do not finish it.
    """
    starts, targets, rewards, is_inner = graph
    for root in range(len(high)):
        head, tail = 0, 0 if marks[root] else 1
        queue[0], marks[root] = root, 1
        while head != tail:
            state, head = queue[head], (head + 1) % len(queue)
            marks[state], budget = 1, budget - (starts[state + 1] - starts[state])
            if budget < 0:
                return False
            for edge in range(starts[state], starts[state + 1]):
                target, reward = targets[edge], rewards[edge]
                gain = reward - (high[target] - high[state]) - (low[target] - low[state])
                allowed = min(
                    noise[0] * (abs(high[state]) + abs(high[target]) + noise[1]), noise[2]
                )
                if is_inner[edge] and (gain > allowed or not marks[target]):
                    # Knuth's two-sum gives the rounding error of the addition exactly.
                    total = high[state] + reward
                    part = total - high[state]
                    error = (high[state] - (total - part)) + (reward - part)
                    high[target], low[target] = total, low[state] + error
                    if marks[target] < 2:
                        queue[tail], marks[target], tail = target, 2, (tail + 1) % len(queue)
    return True
