"""Models from arrays: every layout, every refusal, and nothing shared with the caller."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp

import mdpkit
from mdpkit import MDP, Average, Discounted, Horizon, MdpError, ModelError, Reach, Total

P = np.array([[[0.25, 0.75, 0], [0, 0.5, 0.5], [0, 0, 1]], [[1, 0, 0], [0.5, 0, 0.5], [0, 1, 0]]])
R = np.array([[1.0, 2], [3, 4], [5, 6]])
ROWS, STATES = P.transpose(1, 0, 2).reshape(6, 3), np.repeat([0, 1, 2], 2)
GOAL = Discounted(0.9)


def changed(array, index, value):
    copy = np.array(array, float)
    copy[index] = value
    return copy


@pytest.mark.parametrize("matrices", [P, P.tolist(), P.astype("f4"), [sp.coo_matrix(m) for m in P]])
@pytest.mark.parametrize(
    "rewards",
    [
        R,
        R.tolist(),
        np.repeat(R.T[..., None], 3, 2),
        [sp.csr_array(np.outer(r, [1, 1, 1])) for r in R.T],
    ],
)
def test_each_layout_gives_the_same_model(matrices, rewards):
    mdp = MDP.from_arrays(matrices, rewards, objective=GOAL)
    assert np.array_equal(mdp.transitions.toarray(), ROWS)
    assert np.array_equal(mdp.rewards, R.ravel())
    assert mdp.offsets.tolist() == [0, 2, 4, 6]


def test_rows_may_come_in_any_order_and_keep_theirs_within_a_state():
    order = [4, 2, 0, 3, 5, 1]
    labels = np.array(["rest", "work"] * 3)[order]
    mdp = MDP.from_pairs(
        ROWS[order], R.ravel()[order], STATES[order], objective=GOAL, actions=labels
    )
    assert np.array_equal(mdp.transitions.toarray(), ROWS)
    assert mdp.actions(1) == ["rest", "work"]


def test_single_precision_rows_are_stored_as_distributions():
    mdp = MDP.from_arrays(np.full((1, 7, 7), 1 / 7, "f4"), np.ones(7), objective=Discounted(0.999))
    assert mdpkit.solve(mdp).values == pytest.approx(1000, abs=1e-9)


def test_a_terminal_states_rows_are_ignored():
    mdp = MDP.from_arrays(
        changed(P, (0, 2, 2), np.nan), changed(R, 2, np.inf), objective=Total(), terminal=[2]
    )
    assert mdp.transitions[[4]].toarray().tolist() == [[0, 0, 1]]
    assert (mdp.rewards[4], mdp.actions(2), mdp.start.tolist()) == (0, ["-"], [0.5, 0.5, 0])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"P": changed(P, (1, 2, 1), 0.999)}, "row 2 of action 1 sum to 0.999"),
        ({"P": changed(P, (0, 1), [-0.5, 1, 0.5])}, "row 1 of action 0 has the probability -0.5"),
        ({"P": changed(P, (0, 1, 0), np.nan)}, "row 1 of action 0 has the probability nan"),
        ({"P": changed(P, (1, 0), 0)}, "row 0 of action 1 sum to 0"),
        ({"P": P[0]}, "a square matrix for each action"),
        ({"P": P[:, :2]}, r"P\[0\] has shape \(2, 3\)"),
        ({"P": [[["a"]]]}, "not a matrix of real numbers"),
        ({"R": R.T}, r"R has shape \(2, 3\)"),
        ({"R": changed(R, (1, 1), np.nan)}, "reward of row 1 of action 1 is nan"),
        ({"R": [[1, 2], [3], [4, 5]]}, "rectangular"),
        ({"terminal": [3]}, "state 3, outside 0..2"),
        ({"terminal": [0, 0, 1]}, "could be a mask"),
        ({"start": [0.5, 0.4, 0.0]}, "sum to 1"),
        ({"objective": Reach([-1])}, "state -1"),
        ({"objective": Horizon(2, final=[1, 2])}, "each of the 3 states"),
    ],
)
def test_bad_arrays_are_refused_by_name(arguments, words):
    with pytest.raises(ModelError, match=words):
        MDP.from_arrays(**{"P": P, "R": R, "objective": GOAL, **arguments})


@pytest.mark.parametrize(
    ("states", "words"),
    [
        ([0, 0, 0, 0, 2, 2], "state 1 has no action"),
        ([0, 0, 1, 1, 2, 3], "row 5 belongs to state 3"),
        ([0, 1, 2], "each of the 6 rows"),
    ],
)
def test_bad_pairs_are_refused_by_name(states, words):
    with pytest.raises(ModelError, match=words):
        MDP.from_pairs(ROWS, R.ravel(), states, objective=GOAL)


@pytest.mark.parametrize(
    "make", [lambda: Discounted(1.5), lambda: Horizon(-1), lambda: Horizon(2.5)]
)
def test_a_bad_objective_is_refused(make):
    with pytest.raises(MdpError, match="must be"):
        make()


def test_the_callers_arrays_are_neither_changed_nor_shared():
    matrix = sp.csr_array(([0.5, 0.25, 0.25, 1.0], [1, 0, 1, 1], [0, 3, 4]), (2, 2))
    rewards = np.ones(2)
    mdp = MDP.from_pairs(matrix, rewards, [0, 1], objective=GOAL)
    assert matrix.indices.tolist() == [1, 0, 1, 1]
    matrix.data[:] = rewards[:] = 7
    assert mdp.transitions.toarray().tolist() == [[0.25, 0.75], [0, 1]]
    assert mdp.rewards.tolist() == [1, 1]
    assert not pickle.loads(pickle.dumps(mdp)).rewards.flags.writeable


@pytest.mark.parametrize("kind", [list, np.array])
def test_durations_may_be_a_list_and_stay_the_callers(kind):
    durations = kind([2.0])
    mdp = replace(MDP.from_arrays([[[1]]], [3], objective=Average()), durations=durations)
    durations[0] = 5.0
    assert mdpkit.solve(mdp).start_value == pytest.approx(1.5)


def test_a_step_gives_a_reward_that_really_occurs():
    mdp = MDP.from_arrays(P, P * 0 + [0, 10, 20], objective=GOAL, terminal=[2])
    rng = np.random.default_rng(0)
    steps = [mdp.step(0, 0, rng) for _ in range(2000)]
    assert set(steps) == {(0, 0.0, False), (1, 10.0, False)}
    assert steps.count((0, 0.0, False)) == pytest.approx(500, abs=70)
    with pytest.raises(MdpError, match="from 0 to 1"):
        mdp.step(0, 2, rng)


def test_the_predecessor_graph_has_an_edge_back_for_each_action():
    graph = MDP.from_arrays(P, R, objective=GOAL).predecessor_graph()
    edges = {(t, s, a): P[a, s, t] for a, s, t in zip(*P.nonzero(), strict=True)}
    assert {(t, s, a): p for t, s, a, p in graph.edges(keys=True, data="probability")} == edges


def test_another_sense_keeps_arrays_but_negates_a_files_rewards():
    costs = Average(minimize=True)
    assert np.array_equal(
        MDP.from_arrays(P, R, objective=GOAL).with_objective(costs).rewards, R.ravel()
    )
    rewritten = mdpkit.load("forest", objective="minimize average")
    assert np.array_equal(mdpkit.load("forest").with_objective(costs).rewards, rewritten.rewards)


def test_states_are_found_by_name_and_back():
    mdp = mdpkit.load("blackjack")
    assert [mdp.index(**mdp.state(s)) for s in range(mdp.n_states)] == list(range(mdp.n_states))
    with pytest.raises(MdpError, match="did you mean `points`"):
        mdp.index(point=12, ace=False, showing=3)
    with pytest.raises(MdpError, match=r"no state \(points=40"):
        mdp.index(points=40, ace=False, showing=3)


@pytest.mark.parametrize("seed", range(40))
def test_rows_in_any_order_are_stored_by_state_and_the_callers_stay_theirs(seed):
    rng = np.random.default_rng(seed)
    terminal = rng.random(4) < 0.4
    states = np.repeat(range(4), rng.choice([0, 1, 1, 1, 2], 4) + 2 * ~terminal)
    states = rng.permutation(states) if seed % 2 else states
    rows = np.eye(4)[rng.integers(4, size=(len(states), 1 + seed % 3 // 2))].mean(axis=1)
    given, rewards = sp.csr_array(rows), rng.random(len(states))
    mdp = MDP.from_pairs(given, rewards, states, objective=GOAL, terminal=terminal)
    for s in range(4):
        expected = (
            (np.eye(4)[[s]], [0]) if terminal[s] else (rows[states == s], rewards[states == s])
        )
        assert np.array_equal(mdp.transitions[mdp.pairs(s)].toarray(), expected[0])
        assert np.array_equal(mdp.rewards[mdp.pairs(s)], expected[1])
    assert np.array_equal(given.toarray(), rows)
    assert not np.shares_memory(given.data, mdp.transitions.data)


def test_the_matrix_of_a_lone_action_is_copied():
    given = sp.csr_array(np.eye(3)[[1, 2, 0]])
    MDP.from_arrays([given], np.zeros(3), objective=GOAL, terminal=[2])
    assert given.indices.tolist() == [1, 2, 0]
    assert given.data.flags.writeable


def test_the_predecessor_graph_is_the_one_that_networkx_would_build():
    import networkx as nx

    graph, expected = MDP.from_arrays(P, R, objective=GOAL).predecessor_graph(), nx.MultiDiGraph()
    for a, s, following in np.argwhere(P).tolist():
        expected.add_edge(following, s, a, action=str(a), probability=P[a, s, following])
    for each in graph, expected:
        each.remove_edge(2, 1, 0)
    assert (graph.succ, graph.pred) == (expected.succ, expected.pred)


def test_an_objective_in_words_is_pointed_to_load():
    with pytest.raises(MdpError, match=r"load\(path, objective='maximize average'\)"):
        MDP.from_arrays(P, R, objective=GOAL).with_objective("maximize average")


def test_a_message_quotes_a_name_that_is_no_identifier():
    mdp = mdpkit.loads('table { "a, b" go -> c; c go -> c }; maximize total')
    assert [mdp.names.describe(state) for state in (0, 1)] == ['(state="a, b")', "(state=c)"]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda _: MDP.from_arrays(P, R, objective=GOAL, start=[0, [1]]), "rows of start"),
        (lambda _: MDP.from_pairs(ROWS, R.ravel(), STATES, objective=GOAL, actions=2), "a label"),
        (lambda mdp: mdp.with_objective(Total(minimize="no")), "True or False"),
        (lambda _: Discounted(10**400), "from 0 to 1"),
        (lambda mdp: mdpkit.formats.export(mdp, None), "path of a file"),
        (lambda mdp: mdpkit.formats.write_csv("a.csv", mdpkit.solve(mdp)), "columns"),
        (lambda _: mdpkit.formats.write_csv("a.csv", {"a": R[0], "b": STATES}), "one length"),
        (lambda mdp: mdpkit.plot.save(mdpkit.solve(mdp), "a.png"), "expected a picture"),
        (lambda mdp: mdpkit.plot.values(mdpkit.solve(mdp), limits=5), "low and the high"),
        (lambda mdp: mdpkit.plot.values(mdpkit.solve(mdp), where="state"), "fixes variables"),
        (lambda mdp: mdpkit.plot.convergence([mdpkit.solve(mdp)]), "each as an argument"),
        (lambda mdp: mdpkit.testing.policies(mdpkit.solve(mdp)), "expected an MDP"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_explained(call, words):
    with pytest.raises(MdpError, match=words):
        call(MDP.from_arrays(P, R, objective=GOAL))
