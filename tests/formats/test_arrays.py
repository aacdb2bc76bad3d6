"""The layouts of pymdptoolbox and QuantEcon, in and out, against those libraries."""

import numpy as np
import pytest

import mdpkit
from mdpkit import MDP, Discounted
from mdpkit.formats import to_arrays, to_pairs
from tests.formats.samples import TEXTS, model

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")


@pytest.fixture(params=TEXTS)
def case(request):
    """A model, and its optimal values as a maximizer sees them."""
    mdp = model(request.param)
    mdp = mdp.with_objective(Discounted(0.9, minimize=mdp.objective.minimize))
    return mdp, pytest.approx(mdp.objective.sign * mdpkit.solve(mdp).values, abs=1e-5)


def values_of(mdp):
    return mdpkit.solve(mdp).values


@pytest.mark.parametrize("sparse", [False, True])
def test_arrays_come_back_in(case, sparse):
    P, R, _ = to_arrays(case[0], sparse=sparse)
    assert values_of(MDP.from_arrays(P, R, objective=Discounted(0.9))) == case[1]


def test_pairs_come_back_in_and_are_the_callers_own(case):
    P, R, states, _ = to_pairs(case[0])
    assert values_of(MDP.from_pairs(P, R, states, objective=Discounted(0.9))) == case[1]
    P.data[0] = R[0] = 7
    assert case[0].transitions.data[0] != 7


def test_a_state_repeats_its_first_action_for_one_that_it_lacks():
    P, R, labels = to_arrays(model("robot"))
    assert labels == ("search", "wait", "recharge")
    assert R.tolist() == [[2, 1, 2], [0, 0, 0]]
    assert P[:, 1].tolist() == [[0.4, 0.6], [0.4, 0.6], [1, 0]]


def test_dense_arrays_of_a_large_model_are_refused():
    mdp = mdpkit.load("dyna_maze", params={"scale": 20})
    with pytest.raises(mdpkit.LimitError, match="as dense arrays"):
        to_arrays(mdp)


@pytest.mark.parametrize("sparse", [False, True])
def test_pymdptoolbox_solves_ours(case, sparse):
    toolbox = pytest.importorskip("mdptoolbox.mdp")
    P, R, _ = to_arrays(case[0], sparse=sparse)
    solver = toolbox.PolicyIteration(P, R, 0.9)
    solver.run()
    assert np.array(solver.V) == case[1]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("example", ["forest", "rand"])
def test_we_solve_pymdptoolboxs(example, sparse):
    toolbox = pytest.importorskip("mdptoolbox.mdp")
    examples = pytest.importorskip("mdptoolbox.example")
    np.random.seed(0)  # noqa: NPY002
    P, R = getattr(examples, example)(8, 3, is_sparse=sparse)
    ours = values_of(MDP.from_arrays(P, R, objective=Discounted(0.9)))
    solver = toolbox.PolicyIteration(P, R, 0.9)
    solver.run()
    assert ours == pytest.approx(solver.V)


def test_quantecon_solves_ours(case):
    markov = pytest.importorskip("quantecon.markov")
    P, R, states, actions = to_pairs(case[0])
    assert markov.DiscreteDP(R, P, 0.9, states, actions).solve("pi").v == case[1]


@pytest.mark.parametrize("sparse", [False, True])
def test_we_solve_quantecons(sparse):
    markov = pytest.importorskip("quantecon.markov")
    theirs = markov.random_discrete_dp(9, 3, 0.9, k=4, sparse=sparse, sa_pair=True, random_state=0)
    ours = MDP.from_pairs(theirs.Q, theirs.R, theirs.s_indices, objective=Discounted(0.9))
    assert values_of(ours) == pytest.approx(theirs.solve("pi").v)
