"""Agents of one's own: the protocol, its objectives, its measures and its errors."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import networkx as nx
import numpy as np
import pytest

import mdpkit
from mdpkit import Agent, MdpError, SolveError, decay, learn
from mdpkit.learning import labels, truth

MAZE = mdpkit.load("dyna_maze")
LINE = (
    "var x: 0..3 = 0\naction go { x += 1; cost 2 }\naction rest { cost 1 }\nterminal when x == 3\n"
)
COSTLY = mdpkit.loads(LINE + "minimize total")


class Diary(Agent):
    """Always takes one action, and tells a function of all that happens."""

    def __init__(self, write, action=0):
        self.write, self.action = write, action

    def act(self, state):
        return self.action

    def observe(self, *step):
        self.write(step)

    def end_episode(self):
        self.write("end")


def diary(mdp, action=0, **options):
    entries = []
    return learn(mdp, Diary(lambda entry: entries.append(entry), action), **options), entries


class Greedy(Agent):
    def __init__(self, epsilon=0.2):
        self.epsilon = epsilon

    def start(self, task, rng):
        self.task, self.rng, self.q = task, rng, np.zeros(task.n_pairs)

    def act(self, state):
        q = self.q[self.task.pairs(state)]
        return self.rng.choice(np.flatnonzero((self.rng.random() < self.epsilon) | (q == q.max())))

    def observe(self, state, action, reward, next_state, done):
        rest = 0 if done else self.task.discount * self.q[self.task.pairs(next_state)].max()
        self.q[self.task.pairs(state)][action] = reward + rest


def test_step_gives_a_cost_as_a_negative_reward():
    mdp = mdpkit.loads("action a { cost 1; stop }\nminimize total")
    assert mdp.step(0, 0, np.random.default_rng(0))[1] == -1


def test_an_agent_maximizes_and_results_have_the_models_sense():
    run, entries = diary(COSTLY, episodes=1)
    assert entries == [(0, 0, -2, 1, False), (1, 0, -2, 2, False), (2, 0, -2, 3, True), "end"]
    assert run.returns.tolist() == [[6]]
    run = learn(COSTLY, Greedy(), episodes=30)
    assert (run.values.tolist(), run.policy_value.tolist()) == ([[6, 4, 2, 0]], [6])
    assert run.curve("rms error").mean[-1] == pytest.approx(0, abs=1e-6)


def test_a_truncated_episode_ends_without_being_done():
    run, entries = diary(COSTLY, action=1, episodes=2, max_steps=1)
    assert entries == [(0, 1, -1, 0, False), "end"] * 2
    assert run.truncated.all()


def test_a_horizon_ends_an_episode_with_its_final_value():
    mdp = mdpkit.loads(LINE + "minimize horizon(2, discount=0.5, final=8 * x)")
    run, entries = diary(mdp, episodes=1)
    assert entries == [(0, 0, -2, 1, False), (1, 0, -10, 2, True), "end"]
    assert run.returns[0, 0] == 7 == mdpkit.evaluate(mdp, "go").start_value
    assert not run.truncated.any()
    assert run.curve("regret").mean == pytest.approx([7 - 1.5])


def test_an_average_goes_on_where_an_episode_stopped():
    mdp = mdpkit.loads("var x: 0..2 = 0\naction a { reward x; x = (x + 1) % 3 }\nmaximize average")
    run, entries = diary(mdp, steps=6, max_steps=2)
    assert [entry[0] for entry in entries if entry != "end"] == [0, 1, 2, 0, 1, 2]
    assert run.curve("regret").mean == pytest.approx([1, 1, 0, 1, 1, 0], abs=1e-5)


def test_each_run_has_its_own_copy_and_seed():
    agent = Greedy()
    few = learn(MAZE, agent, episodes=2, runs=2, max_steps=300)
    with ThreadPoolExecutor(2) as pool:
        many = learn(MAZE, agent, episodes=2, runs=3, max_steps=300, executor=pool)
    assert many.episode_lengths[:2].tolist() == few.episode_lengths.tolist()
    assert vars(agent) == {"epsilon": 0.2}


def test_the_generator_is_numpys_too():
    class Draws(Agent):
        def act(self, state):
            assert isinstance(self.rng, np.random.Generator)
            assert self.rng.random(3).shape == self.rng.dirichlet([1, 1, 1]).shape
            assert self.rng.choice([5, 7], p=[0, 1]) == 7
            return self.rng.choice(range(2))

    coin = mdpkit.loads("action a { reward 1 }\naction b { pass }\nmaximize average")
    assert learn(coin, Draws(), steps=900).cumulative_reward[0, -1] == pytest.approx(450, abs=50)


def test_a_schedule_becomes_its_value_in_each_episode():
    seen = []

    class Watcher(Greedy):
        def end_episode(self):
            seen.append(self.epsilon)

    learn(COSTLY, Watcher(decay(1, 0.2, episodes=4)), episodes=6)
    assert seen == pytest.approx([1, 0.8, 0.6, 0.4, 0.2, 0.2])


def test_an_override_runs():
    class Stubborn(mdpkit.QLearning):
        def update(self, pair, target):
            self.q[pair] = 7

    assert learn(COSTLY, Stubborn(epsilon=1), episodes=9).q[0, :-1].tolist() == [-7] * 6
    patched = mdpkit.QLearning()
    patched.act = lambda state: 1
    assert learn(COSTLY, patched, episodes=1, max_steps=20).returns.tolist() == [[20]]


def test_sweeping_walks_a_networkx_graph():
    class Amnesic(mdpkit.PrioritizedSweeping):
        def plan(self):
            assert type(self.model.graph) is nx.DiGraph
            if self.theta:
                for _, _, pairs in self.model.graph.edges(data="pairs"):
                    pairs.clear()
            super().plan()

    sweeps, forgets = (learn(MAZE, Amnesic(theta=theta), episodes=1) for theta in (0, 1e-9))
    assert np.count_nonzero(sweeps.q) > np.count_nonzero(forgets.q) == 1


def test_state_values_give_a_policy_by_lookahead():
    class Oracle(Agent):
        values = mdpkit.solve(MAZE).values

        def act(self, state):
            return 0

    run = learn(MAZE, Oracle(), steps=3)
    assert run.q[0] == pytest.approx(mdpkit.solve(MAZE).q)
    assert run.curve("policy value").mean == pytest.approx([0.95**13] * 3)


def test_a_table_by_state_and_action_is_read_too():
    class Square(Agent):
        q = np.array([[1, 2], [4, 3], [5, 6], [9, 9]])

        def act(self, state):
            return 0

    assert learn(COSTLY, Square(), episodes=1).q.tolist() == [[-1, -2, -4, -3, -5, -6, 0]]


@pytest.mark.parametrize("shape", [(2, 4), (3, 4), (2, 2, 2)], ids=str)
def test_a_table_by_stage_gives_a_policy_by_stage(shape):
    class Planned(Agent):
        q = np.resize([0, 1, 0, 1, 1, 0, 1, 0], shape)

        def act(self, state):
            return 0

    mdp = mdpkit.loads("""
        var size: 0..1 = 0
        action harvest { reward 1 + 5 * size; size = 0 }
        action grow { size = 1 }
        maximize horizon(2)
    """)
    assert learn(mdp, Planned(), episodes=1).policy_value.tolist() == [6]


def test_an_agent_without_a_table_has_curves_but_no_policy():
    run, _ = diary(COSTLY, episodes=3)
    assert run.curve("regret").mean == pytest.approx([0, 0, 0])
    assert "Diary" in repr(run)
    with pytest.raises(MdpError, match="the attribute `q`, of 7 numbers"):
        run.curve("policy value")


def test_an_agent_is_told_which_actions_are_open():
    mdp = mdpkit.loads("""
        param open = true
        action shop when open { reward 5 }
        action wait { reward 1 }
        after 2 steps set open = false
        maximize discounted(0.5)
    """)

    class First(Agent):
        def act(self, state):
            return self.task.actions(state)[0]

    assert learn(mdp, First(), steps=4).cumulative_reward.tolist() == [[5, 10, 11, 12]]
    with pytest.raises(MdpError, match=r"(?s)step 3.*gives: 1 \(wait\)"):
        diary(mdp, steps=4)


@pytest.mark.parametrize("action", [2, -1, None, 1.0, "go", np.array([0, 1])], ids=repr)
def test_an_illegal_action_is_placed(action):
    with pytest.raises(MdpError, match=r"(?s)no legal action.*run 0, episode 1, step 1, state 0"):
        diary(COSTLY, action, episodes=1)


def test_an_exception_is_placed():
    class Broken(Diary):
        def observe(self, state, *rest):
            return 1 / (self.task.episode - state + 1)

    with pytest.raises(MdpError, match=r"Broken\.observe raised ZeroDivisionError") as caught:
        learn(COSTLY, Broken(print), episodes=2)
    place, line = caught.value.diagnostics[0].notes
    assert place == "in run 0, episode 1, step 2, state 1 (x=1)"
    assert line.endswith("return 1 / (self.task.episode - state + 1)")
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_a_policy_that_cannot_be_evaluated_loses_nothing_else(monkeypatch):
    refusals = [SolveError("doubles cannot certify")]

    def evaluate(*arguments, **options):
        if refusals:
            raise refusals.pop()
        return mdpkit.evaluate(*arguments, **options)

    monkeypatch.setattr(truth, "evaluate", evaluate)
    run = learn(MAZE, mdpkit.DynaQ(), episodes=20, runs=4)
    assert np.isnan(run.policy_value).tolist() == [True, False, False, False]
    curve = run.curve("policy value", points=1)
    assert (curve.is_median, curve.mean[0]) == (True, np.median(run.policy_value[1:]))


def test_checkpoints_line_up_in_runs_of_unknown_length():
    run = learn(MAZE, Greedy(), steps=400, until=lambda policy: False, max_steps=9, runs=2)
    at = run.curve("rms error").at
    assert at[:20].tolist() == list(range(1, 21))
    assert (len(at) < 45, at[-1]) == (True, 45)
    spaced = learn(COSTLY, Greedy(), episodes=25, runs=2, snapshot_every=10)
    assert spaced.curve("rms error").at.tolist() == [10, 20, 25]


def test_labels_name_a_subclass_and_its_settings():
    @dataclass
    class Mine(mdpkit.DynaQ):
        n: float = 0.5

    agents = [Mine(), Mine(n=0.25), Greedy(), Greedy(decay(1, 0, episodes=5))]
    assert labels(agents) == [
        *["Mine, n 0.5", "Mine, n 0.25"],
        *["Greedy, epsilon 0.2", "Greedy, epsilon decay(1, 0, episodes=5)"],
    ]


def test_an_agent_in_python_needs_no_numba():
    code = (
        "import sys, mdpkit as m; m.learn(m.load('cliff'), m.NStepSarsa(), episodes=2).curve();"
        "m.DynaQ(); sys.exit('numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


class Shadowed(mdpkit.QLearning):
    alpha = 0.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: learn(MAZE, Agent(), steps=1), "needs the method `act"),
        (lambda: learn(MAZE, object(), steps=1), "derive your own class"),
        (lambda: learn(MAZE, Diary(x for x in ""), steps=1), "own copy"),
        (lambda: Shadowed(), "would be hidden"),
        (lambda: decay(1, 0, episodes=0), "episodes of a decay"),
        (lambda: mdpkit.Sarsa(epsilon=decay(2, 0, episodes=5)), "epsilon must be"),
        (lambda: mdpkit.NStepSarsa(n=0), "n must be"),
        (lambda: learn(MAZE, mdpkit.TDPrediction("sideways"), steps=1), "sideways"),
        (lambda: learn(mdpkit.load("riverswim"), mdpkit.MonteCarloControl(), steps=1), "has none"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(MdpError, match=message):
        call()


@pytest.mark.parametrize(
    ("method", "place"), [("start", "before step 1"), ("end_episode", "episode 1, step 4")]
)
def test_an_exception_between_steps_names_its_method(method, place):
    kind = type("Faulty", (Diary,), {method: lambda *_: 1 / 0})
    with pytest.raises(MdpError, match=f"Faulty.{method} raised ZeroDivisionError(?s:.*){place}"):
        learn(COSTLY, kind(len), episodes=1)


def test_values_by_stage_look_ahead_to_the_next_stage():
    mdp = mdpkit.loads(LINE + "minimize horizon(4, final=10)")
    exact, agent = mdpkit.solve(mdp), Diary(len)
    agent.values = [-exact.stage(stage).values for stage in range(4)]
    run = learn(mdp, agent, episodes=1)
    assert run.q[0] == pytest.approx(exact.q)
    assert run.policy_value[0] == pytest.approx(exact.start_value)


def test_what_cannot_reach_another_process_is_named():
    class Pickling(ThreadPoolExecutor):
        def submit(self, *call):
            return super().submit(*pickle.loads(pickle.dumps(call)))

    with Pickling() as pool, pytest.raises(MdpError, match="until cannot be pickled"):
        learn(MAZE, mdpkit.QLearning(), until=lambda _: True, executor=pool)
