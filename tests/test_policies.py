"""Policies as functions and as dicts, against the arrays that say the same."""

import numpy as np
import pytest

import mdpkit
from mdpkit import MdpError

CORRIDOR = """
var x: 0..999
start { x = 3 }
terminal when x == 0 or x == 999
action left { x -= 1; cost 1 }
action right { x += 1; cost 2 }
minimize discounted(0.9)
"""


@pytest.mark.parametrize("max_steps", [20, 10_000])
@pytest.mark.parametrize(
    ("answer", "chances"),
    [("right", [0, 1]), (np.int64(0), [1, 0]), ({"left": 0.25, 1: 0.75}, [0.25, 0.75])],
)
def test_a_function_gives_the_episodes_and_values_of_its_table(answer, chances, max_steps):
    mdp, table = mdpkit.loads(CORRIDOR), np.tile(chances, (1000, 1))
    ours, theirs = (
        mdpkit.simulate(mdp, policy, episodes=400, max_steps=max_steps)
        for policy in (lambda _: answer, table)
    )
    assert np.array_equal(ours.returns, theirs.returns)
    assert np.array_equal(ours.lengths, theirs.lengths)
    values = [mdpkit.evaluate(mdp, policy).values for policy in (lambda _: answer, table)]
    assert np.array_equal(*values)


def test_a_simulation_asks_a_function_once_in_each_state_that_it_comes_to():
    asked = []
    mdpkit.simulate(mdpkit.loads(CORRIDOR), lambda state: asked.append(state["x"]) or "left")
    assert asked == [3, 2, 1]


def test_a_dict_goes_by_the_values_of_the_variables():
    robot = mdpkit.load("recycling_robot")
    best = mdpkit.evaluate(robot, {"low": "recharge", "high": {"search": 1}})
    assert best.values == pytest.approx(mdpkit.solve(robot).values, abs=1e-5)
    solution = mdpkit.solve(grid := mdpkit.load("barrier_grid"))
    policy = {tuple(grid.state(s).values()): solution.action(s) for s in range(1, grid.n_states)}
    assert mdpkit.evaluate(grid, policy).values == pytest.approx(solution.values)


@pytest.mark.parametrize("run", [mdpkit.evaluate, mdpkit.simulate])
@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ({3: "left"}, r"no entry for the state \(x=1\)\n.*key is 1"),
        (lambda _: "lft", "did you mean `left`"),
        (lambda _: 2, "takes `2`"),
        (lambda _: None, "takes `None`"),
        (lambda _: ["left"], "no such action"),
        (lambda _: {"left": 0.5}, "sum to 0.5"),
        (lambda _: {"left": "half"}, "the probability 'half'"),
        (lambda _: {"left": 2, "right": -1}, "the probability -1"),
    ],
)
def test_a_wrong_answer_is_explained(run, policy, words):
    with pytest.raises(MdpError, match=words):
        run(mdpkit.loads(CORRIDOR), policy)
