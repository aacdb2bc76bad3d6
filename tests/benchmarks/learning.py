"""What an update costs through `learn`, and the maze experiments from file to numbers."""

import os
import statistics
import time
from functools import partial
from unittest import mock

import numba
import numpy as np
import scipy.sparse as sp

import mdpkit
from mdpkit import DynaQ, DynaQPlus, ExpectedSarsa, PrioritizedSweeping, QLearning, Sarsa
from mdpkit.core.threads import thread_count

EXPERIMENTS = {"dyna_maze": 10, "blocking_maze": 20, "shortcut_maze": 5}


def timed(task, repeats):
    task()
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = task()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds), result


def nanoseconds_an_update(mdp, agent, threads, repeats, **options):
    with mock.patch.dict(os.environ, MDPKIT_THREADS=str(threads)):
        seconds, run = timed(partial(mdpkit.learn, mdp, agent, **options), repeats)
    return 1e9 * seconds / run.updates.sum(), run


def table(*headings):
    print("\n| " + " | ".join(headings) + " |\n| --- |" + " ---: |" * (len(headings) - 1))


def on_the_maze():
    maze, threads = mdpkit.load("dyna_maze"), thread_count()
    table("Dyna maze, 30 runs of 50 episodes", "ns an update, 1 thread", f"{threads} threads")
    agents = [QLearning(), Sarsa(), ExpectedSarsa(), DynaQ(), DynaQ(planning_steps=50)]
    agents += [DynaQPlus(planning_steps=50), PrioritizedSweeping(alpha=0.5)]
    for agent in agents:
        (alone, run), (together, same) = (
            nanoseconds_an_update(maze, agent, n, 21, episodes=50, runs=30) for n in (1, threads)
        )
        assert np.array_equal(run.q, same.q)
        assert np.median(run.episode_lengths[:, -10:]) < 20
        planning = f", {n} planning steps" if (n := getattr(agent, "planning_steps", 0)) else ""
        print(f"| {agent.name}{planning} | {alone:.1f} | {together:.1f} |")


def experiments():
    table("experiment", "runs", "ms")
    for name, runs in EXPERIMENTS.items():
        seconds, finding = timed(partial(mdpkit.reproduce, name, runs=runs), 21)
        first, *_, last = (next(iter(row.values())).mean for row in finding.summary.values())
        assert first > last if name == "dyna_maze" else first < last
        print(f"| {name} | {runs} | {1000 * seconds:.1f} |")


def scattered(n_states):
    """Four actions, each to a random state: nothing that a step reads is near the last thing."""
    rng, n_pairs = np.random.default_rng(0), 4 * n_states
    rows = np.ones(n_pairs), rng.integers(n_states, size=n_pairs), np.arange(n_pairs + 1)
    matrix, states = sp.csr_array(rows, (n_pairs, n_states)), np.arange(n_pairs) // 4
    costs = mdpkit.Discounted(0.95, minimize=True)
    return mdpkit.MDP.from_pairs(matrix, rng.random(n_pairs), states, objective=costs)


@numba.njit
def chase(following, n_reads):
    place = 0
    for _ in range(n_reads):
        place = following[place]
    return place


def nanoseconds_a_read(n_bytes):
    order = np.random.default_rng(0).permutation(n_bytes // 8)
    following = np.empty_like(order)
    following[order] = np.roll(order, 1)
    return 1000 * timed(partial(chase, following, 1_000_000), 3)[0]


def as_models_grow():
    table("states of a random model", "ns a Dyna-Q update", "ns a read at random in as much memory")
    for n_states in 100, 10_000, 100_000, 1_000_000:
        mdp, agent = scattered(n_states), DynaQ(planning_steps=10)
        cost, run = nanoseconds_an_update(mdp, agent, 1, 1, steps=2_000_000)
        model = run.learned_model()
        tried = np.flatnonzero(np.diff(model.offsets))
        assert np.array_equal(model.next_states, mdp.transitions.indices[tried])
        # A pair has a value, a record and an outcome in the learner, and an outcome in the model.
        print(f"| {n_states:,} | {cost:.1f} | {nanoseconds_a_read(100 * mdp.n_pairs):.1f} |")


if __name__ == "__main__":
    on_the_maze()
    experiments()
    as_models_grow()
