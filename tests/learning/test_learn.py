"""What `learn` promises: budgets, seeds, changing worlds, learned models and clear refusals."""

import multiprocessing
import pickle
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import networkx as nx
import numpy as np
import pytest

import mdpkit
from mdpkit import DynaQ, DynaQPlus, MdpError, PrioritizedSweeping, QLearning, Sarsa
from mdpkit.core import progress
from mdpkit.learning import labels, trial
from mdpkit.learning.agents import AGENTS

MAZE = mdpkit.load("dyna_maze")
LAKE = mdpkit.load("frozen_lake", objective="maximize discounted(0.99)")
LOOP = mdpkit.loads("table { here wait -> here reward 1 }\nmaximize discounted(0.5)")
FIELDS = ("episode_lengths", "returns", "truncated", "q", "policy", "steps", "updates")


def assert_same(run, other, rows=slice(None)):
    for field in FIELDS:
        assert getattr(run, field)[rows].tolist() == getattr(other, field).tolist(), field


def goes_left_at_the_start(policy):
    return policy[0] == 0 and policy[4] == 0 and policy[8] == 3


def test_the_shapes_and_counts():
    run = mdpkit.learn(MAZE, DynaQ(planning_steps=7), episodes=20, runs=3)
    assert run.episode_lengths.shape == run.returns.shape == run.truncated.shape == (3, 20)
    assert (run.q.shape, run.policy.shape) == ((3, MAZE.n_pairs), (3, MAZE.n_states))
    assert run.steps.tolist() == run.episode_lengths.sum(axis=1).tolist()
    assert run.updates.tolist() == (8 * run.steps).tolist()
    assert run.returns == pytest.approx(0.95 ** (run.episode_lengths - 1))
    assert not any(getattr(run, field).flags.writeable for field in FIELDS)
    assert "DynaQ(" in repr(run)


def test_runs_of_unequal_length_are_masked():
    run = mdpkit.learn(MAZE, DynaQ(), steps=2000, runs=5)
    assert run.cumulative_reward.shape == (5, 2000)
    assert len(set(run.episode_lengths.count(axis=1))) > 1
    assert run.episode_lengths.sum(axis=1).tolist() == [2000] * 5
    assert run.cumulative_reward[:, -1].tolist() == (~run.truncated).sum(axis=1).tolist()


@pytest.mark.parametrize("kind", AGENTS)
def test_a_truncated_episode_is_recorded_and_bootstraps(kind):
    run = mdpkit.learn(
        LOOP, kind(alpha=1, **({"kappa": 0} if kind is DynaQPlus else {})), episodes=40, max_steps=1
    )
    assert run.truncated.all()
    assert run.q[0, 0] == pytest.approx(2, abs=1e-3)


def test_costs_are_minimized_and_reported_as_costs():
    rows = "table { a cheap -> b cost 1; a dear -> b cost 5; terminal b }\nminimize total"
    run = mdpkit.learn(mdpkit.loads(rows), QLearning(alpha=1, epsilon=0), episodes=10)
    assert run.q.tolist() == [[1, 5, 0]]
    assert run.policy.tolist() == [[0, 0]]
    assert run.returns.sum() == 9 * 1 + 5
    assert run.curve().title == "total cost per episode"


def test_sarsa_walks_further_from_the_cliff_than_q_learning():
    cliff = mdpkit.loads('''
        grid """
        ............
        ............
        ............
        S~~~~~~~~~~G
        """
        moves up, down, left, right { reward -1 }
        tile "~" { reward -99; goto "S" }
        tile "G" terminal
        maximize total
    ''')
    bold, careful = (
        mdpkit.learn(cliff, kind(alpha=0.5), episodes=500, runs=30) for kind in (QLearning, Sarsa)
    )
    assert bold.policy_value == pytest.approx(-13)
    assert np.median(careful.policy_value) < -14
    assert bold.returns[:, 200:].mean() < -45 < -35 < careful.returns[:, 200:].mean()


class TestSeeds:
    @pytest.mark.parametrize("kind", AGENTS)
    def test_neither_threads_nor_other_runs_matter(self, kind, monkeypatch):
        monkeypatch.setenv("MDPKIT_THREADS", "1")
        few = mdpkit.learn(LAKE, kind(), episodes=200, runs=3, seed=5)
        monkeypatch.setenv("MDPKIT_THREADS", "4")
        assert_same(mdpkit.learn(LAKE, kind(), episodes=200, runs=7, seed=5), few, slice(3))

    def test_runs_and_seeds_differ(self):
        runs = [mdpkit.learn(MAZE, DynaQ(), episodes=5, runs=3, seed=seed) for seed in range(3)]
        assert len({q.tobytes() for run in runs for q in run.q}) == 9

    @pytest.mark.parametrize("kind", AGENTS)
    def test_slices_do_not_matter(self, kind, monkeypatch):
        whole = mdpkit.learn(LAKE, kind(initial_q=1), steps=500)
        monkeypatch.setattr(trial, "_SLICE_EPISODES", 1)
        assert_same(mdpkit.learn(LAKE, kind(initial_q=1), steps=500, snapshot_every=1), whole)

    def test_executors_give_the_local_result(self):
        options = {"episodes": 300, "until": goes_left_at_the_start, "runs": 35}
        local = mdpkit.learn(LAKE, DynaQ(), **options)
        spawning = ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))
        for executor in (ThreadPoolExecutor(3), spawning):
            with executor:
                assert_same(mdpkit.learn(LAKE, DynaQ(), **options, executor=executor), local)

    def test_a_run_pickles(self):
        run = mdpkit.learn(mdpkit.load("blocking_maze"), DynaQ(), steps=1500, runs=2)
        assert_same(pickle.loads(pickle.dumps(run)), run)


class TestUntil:
    def test_it_sees_the_greedy_policy_after_each_episode(self):
        seen = []

        def fourth(policy):
            seen.append(policy)
            return len(seen) == 4

        run = mdpkit.learn(MAZE, DynaQ(), until=fourth, snapshot_every=1)
        assert (run.satisfied.tolist(), run.episode_lengths.shape) == ([True], (1, 4))
        assert np.array_equal(seen, [snapshot.policy for snapshot in run.snapshots[1:]])

    def test_it_has_a_budget_even_if_none_is_given(self):
        run = mdpkit.learn(LOOP, QLearning(), until=lambda policy: False)
        assert (run.satisfied.tolist(), run.steps.tolist()) == ([False], [10_000_000])

    def test_its_exception_reaches_the_caller(self):
        with pytest.raises(ZeroDivisionError):
            mdpkit.learn(MAZE, DynaQ(), until=lambda policy: 1 / 0, runs=3)


class TestChangingWorlds:
    def test_a_change_comes_at_exactly_its_step_across_episodes(self):
        mdp = mdpkit.loads("""
            param pay = 0
            table { a go -> a reward pay }
            after 7 steps set pay = 1
            after 9 steps set pay = 10
            maximize discounted(0.5)
        """)
        run = mdpkit.learn(mdp, QLearning(), steps=11, max_steps=3)
        assert run.cumulative_reward[0].tolist() == [0] * 7 + [1, 2, 12, 22]
        assert run.curve().optimum == pytest.approx(run.cumulative_reward[0])
        assert run.curve("return").optimum == pytest.approx([0, 0, 0, 17.5])

    def test_an_action_that_comes_back_has_kept_its_value(self):
        mdp = mdpkit.loads("""
            param open = true
            var x: 0..0
            action shop when open { reward 5 }
            action wait { reward 1 }
            after 100 steps set open = false
            after 200 steps set open = true
            maximize discounted(0)
        """)
        run = mdpkit.learn(mdp, DynaQ(alpha=1, epsilon=0, initial_q=9), steps=300)
        assert np.diff(run.cumulative_reward[0])[49:].tolist() == [5] * 50 + [1] * 100 + [5] * 100
        closed = mdpkit.learn(mdp, DynaQ(alpha=1), steps=200)
        assert (closed.world.actions(0), closed.q.tolist()) == (["wait"], [[1]])

    def test_sweeping_drops_the_predecessors_that_are_no_more(self):
        mdp = mdpkit.load("blocking_maze")
        agent, gap = PrioritizedSweeping(epsilon=1), mdp.index(row=3, col=8)
        before = mdpkit.learn(mdp, agent, steps=1000, seed=1).predecessor_graph()
        after = mdpkit.learn(mdp, agent, steps=200_000, seed=1).predecessor_graph()
        below = mdp.index(row=4, col=8)
        assert before.has_edge(gap, below)
        assert not after.has_edge(gap, below)

    @pytest.mark.parametrize("kind", [DynaQ, DynaQPlus, PrioritizedSweeping])
    def test_a_stochastic_model_follows_the_change(self, kind):
        mdp = mdpkit.loads("""
            param p = 0.9
            var x: 0..0
            action bet { chance { p: reward 1; else: pass } }
            action bank { reward 0.5 }
            after 20000 steps set p = 0.1
            maximize discounted(0.5)
        """)
        for steps, action in (20_000, 0), (24_000, 1):
            run = mdpkit.learn(mdp, kind(alpha=0.05), steps=steps, runs=10)
            assert run.policy.tolist() == [[action]] * 10


class TestLearnedModels:
    def test_a_deterministic_one_becomes_the_true_graph(self):
        run = mdpkit.learn(MAZE, PrioritizedSweeping(epsilon=1), steps=100_000)
        true = MAZE.predecessor_graph()
        true.remove_edges_from([(goal, goal) for goal in np.flatnonzero(MAZE.terminal)])
        assert nx.utils.graphs_equal(run.predecessor_graph(), true)

    def test_a_stochastic_one_holds_the_frequencies(self):
        coin = (
            "table { a toss -> a prob 0.3 cost 1; a toss -> a prob 0.7 }\nminimize discounted(0.5)"
        )
        run = mdpkit.learn(mdpkit.loads(coin), DynaQ(), steps=1000)
        model, heads = run.learned_model(), run.cumulative_reward[0, -1] / 1000
        learned = dict(zip(model.rewards, model.probabilities, strict=True))
        assert learned == pytest.approx({1: heads, 0: 1 - heads}, abs=1e-12)
        assert list(run.predecessor_graph().edges(data="probability")) == [(0, 0, pytest.approx(1))]

    @pytest.mark.parametrize("kind", [QLearning, DynaQ, DynaQPlus, PrioritizedSweeping])
    @pytest.mark.parametrize("mdp", [LAKE, mdpkit.load("inventory")], ids=["lake", "inventory"])
    def test_with_a_decaying_step_size_the_policy_nears_the_optimum(self, mdp, kind):
        agent = kind(
            alpha=1, alpha_decay=0.6, epsilon=0.5, **({"kappa": 1e-6} if kind is DynaQPlus else {})
        )
        steps = 1_000_000 if kind is QLearning else 100_000
        run = mdpkit.learn(mdp, agent, steps=steps, runs=4)
        assert run.optimal_value == mdpkit.solve(mdp).start_value
        assert run.policy_value.mean() > 0.98 * run.optimal_value

    def test_the_last_outcome_alone_misleads_on_the_lake(self):
        agent = DynaQ(alpha=1, alpha_decay=0.6, epsilon=0.5, memory=1, planning_steps=50)
        run = mdpkit.learn(LAKE, agent, steps=20_000, runs=10)
        assert run.policy_value.mean() < 0.8 * run.optimal_value


def test_snapshots_are_what_a_shorter_run_ends_with():
    mdp = mdpkit.load("blocking_maze")
    snapshots = mdpkit.learn(mdp, DynaQ(), steps=2500, runs=2, snapshot_every=1000).snapshots
    assert [snapshot.steps for snapshot in snapshots] == [0, 1000, 2000, 2500]
    assert [snapshot.world is mdp for snapshot in snapshots] == [True, True, False, False]
    shorter = mdpkit.learn(mdp, DynaQ(), steps=2000)
    assert snapshots[2].q.tolist() == shorter.q[0].tolist()
    assert snapshots[2].values[0] == shorter.q[0, mdp.pairs(0)].max()


def test_labels_show_only_what_differs():
    agents = [DynaQ(planning_steps=0), DynaQ(planning_steps=50), Sarsa(alpha=1)]
    assert labels(agents) == ["Dyna-Q, planning steps 0", "Dyna-Q, planning steps 50", "Sarsa"]


def test_ctrl_c_stops_every_thread():
    # A process that was started in the background ignores the signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    before = threading.active_count()
    interrupting = progress.listening(lambda *_: signal.raise_signal(signal.SIGINT))
    with interrupting, pytest.raises(KeyboardInterrupt):
        mdpkit.learn(LOOP, DynaQ(), episodes=1, max_steps=10**15, runs=4)
    assert threading.active_count() == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: QLearning(alpha=2), "alpha must be a number from 0 to 1"),
        (lambda: Sarsa(epsilon=float("nan")), "epsilon must be"),
        (lambda: DynaQ(planning_steps=2.5), "planning_steps must be a whole number"),
        (lambda: DynaQ(memory=0), "memory must be"),
        (lambda: DynaQPlus(kappa=-1), "kappa must be"),
        (lambda: PrioritizedSweeping(planning_steps=0), "only plans"),
        (lambda: mdpkit.learn("dyna_maze", DynaQ(), steps=1), "expected an MDP"),
        (lambda: mdpkit.learn(MAZE, DynaQ, steps=1), r"such as QLearning\(\)"),
        (lambda: mdpkit.learn(MAZE, DynaQ()), "how long"),
        (lambda: mdpkit.learn(MAZE, DynaQ(), episodes=0), "episodes must be"),
        (lambda: mdpkit.learn(MAZE, DynaQ(), steps=1, max_steps=None), "max_steps must be"),
        (lambda: mdpkit.learn(MAZE, DynaQ(), steps=1, seed=-1), "seed must be"),
        (lambda: mdpkit.learn(MAZE, DynaQ(), until=5), "until must be"),
        (lambda: mdpkit.learn(MAZE, DynaQ(), steps=1, executor=2), "executor"),
        (lambda: mdpkit.learn(MAZE, DynaQ(), steps=10**30), "MDPKIT_MAX_RECORDS"),
        (lambda: mdpkit.learn(LOOP, DynaQ(), steps=1, runs=10**7), "MDPKIT_MAX_RUNS"),
        (lambda: mdpkit.learn(MAZE, DynaQ(), episodes=1).cumulative_reward, "when steps is given"),
        (lambda: mdpkit.learn(MAZE, Sarsa(), steps=1).predecessor_graph(), "learns no model"),
        (lambda: mdpkit.learn(MAZE, DynaQ(), steps=1).learned_model(1), "from 0 to 0"),
        (lambda: mdpkit.learn(MAZE, DynaQ(), steps=1).curve("fun"), "a curve shows"),
    ],
)
def test_a_bad_call_is_refused(call, message):
    with pytest.raises(MdpError, match=message):
        call()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("table { a go -> a reward 1 }\nmaximize horizon(0)", "nothing to learn"),
        ("table { a go -> a }\nmaximize reach(state == a)", "pay 1 on arrival"),
        ("table { a go -> b reward 1; start b; terminal b }\nmaximize total", "nothing to learn"),
        ("table { a go -> a reward 1e308 }\nmaximize total", "overflowed"),
    ],
)
def test_a_model_that_cannot_be_learned_is_refused(text, message):
    with pytest.raises(MdpError, match=message):
        mdpkit.learn(mdpkit.loads(text), PrioritizedSweeping(), steps=1000)


def test_a_state_that_is_worth_staying_in_gets_no_note():
    text = "table { idle apply -> hired; hired work -> hired reward 1 }; maximize discounted(0.9)"
    assert not mdpkit.learn(mdpkit.loads(text), QLearning(), episodes=3, max_steps=20).notes
