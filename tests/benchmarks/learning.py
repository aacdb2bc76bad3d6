"""What an update of the kernel, a step of the driver and a step of an environment cost."""

import os
import statistics
import sys
import time
from functools import partial
from itertools import product
from unittest import mock

import gymnasium
import numba
import numpy as np
import scipy.sparse as sp

import mdpkit
from mdpkit import DynaQ, DynaQPlus, ExpectedSarsa, PrioritizedSweeping, QLearning, Sarsa
from mdpkit.core.workers import thread_count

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


class Cycling(mdpkit.Agent):
    """It does next to nothing, so that a step's time is the driver's. Its `q` is checkpointed."""

    def start(self, task, rng):
        self.q, self.counts = np.zeros(task.n_pairs), np.diff(task.offsets).tolist()
        self.clock = 0

    def act(self, state):
        self.clock += 1
        return self.clock // 3 % self.counts[state]


def the_driver():
    table("model", "steps an episode", "µs a step, with an idle agent", "with Q-learning in Python")
    in_python = type("InPython", (QLearning,), {})()
    for name in "cliff", "frozen_lake", "inventory", "riverswim", "blackjack":
        (idle, run), (learning, _) = (
            timed(partial(mdpkit.learn, mdpkit.load(name), agent, steps=40_000), 3)
            for agent in (Cycling(), in_python)
        )
        idle, learning = 1e6 * np.array([idle, learning]) / run.steps[0]
        print(f"| {name} | {run.episode_lengths.mean():,.1f} | {idle:.2f} | {learning:.1f} |")


def single_steps(env, actions):
    env.reset(seed=0)
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()


def vector_steps(envs, actions):
    envs.reset(seed=0)
    for each in actions:
        envs.step(each)


def environments():
    rng = np.random.default_rng(0)
    table("environment, with random actions", "million steps a second")
    singles = {"Gymnasium's FrozenLake, unwrapped": gymnasium.make("FrozenLake-v1").unwrapped}
    mdps = {name: mdpkit.load(name) for name in ("frozen_lake", "taxi", "inventory")}
    for name, env in (singles | {k: mdpkit.to_gymnasium(mdp) for k, mdp in mdps.items()}).items():
        actions = rng.integers(env.action_space.n, size=20_000).tolist()
        print(f"| {name} | {0.02 / timed(partial(single_steps, env, actions), 5)[0]:.2f} |")
    for (name, mdp), count in product(mdps.items(), (256, 1024, 8192)):
        envs = mdpkit.to_gymnasium(mdp, num_envs=count)
        actions = rng.integers(envs.single_action_space.n, size=(100, count))
        seconds, _ = timed(partial(vector_steps, envs, actions), 5)
        print(f"| {name}, {count:,} copies | {actions.size / 1e6 / seconds:.1f} |")


if __name__ == "__main__":
    for part in on_the_maze, experiments, as_models_grow, the_driver, environments:
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
