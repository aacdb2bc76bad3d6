"""The answer is that of the model as its author wrote it, in models where doubles mislead."""

import numpy as np
import pytest

import mdpkit
from mdpkit import MdpError
from tests.benchmarks import families


@pytest.mark.parametrize("p", [0.7, 0.8])
def test_net_winnings_are_at_most_what_there_is_to_win(p):
    solution = mdpkit.solve(
        mdpkit.loads(f"""
        var x: 0..100 = 50
        action bet(n: 1..min(x, 100 - x, 3), side: 0..1) {{ chance {{
            ({p} if side == 0 else 1 - {p}): {{ x += n; reward n }}
            else: {{ x -= n; cost n }}
        }} }}
        terminal when x in {{0, 100}}
        maximize total""")
    )
    assert abs(solution.start_value - 50) <= solution.error_bound + 1e-14
    assert solution.error_bound <= 1e-6


@pytest.mark.parametrize(
    ("side", "potential", "rise"),
    [
        (3, "1000 + row + col", 4),
        (20, "-sqrt((height - 1 - row) ** 2 + (width - 1 - col) ** 2)", 19 * 2**0.5),
        (70, "row + col", 138),
    ],
)
def test_shaping_adds_the_rise_of_its_potential(side, potential, rise):
    cells = "S" + "." * (side * side - 2) + "G"
    rows = "\n".join(cells[i : i + side] for i in range(0, len(cells), side))
    mdp = mdpkit.loads(f'''
        grid """\n{rows}\n"""
        let phi = {potential}
        moves up, down, left, right slip 0.2 {{ cost phi }}
        each step {{ reward phi }}
        tile "G" terminal {{ reward 10 }}
        maximize total''')
    assert mdpkit.solve(mdp).start_value == pytest.approx(10 + rise, abs=1e-6)


@pytest.mark.parametrize("n", [50, 100, 3_000])
def test_of_two_ways_to_one_gain_the_policy_takes_the_cheaper(n):
    mdp = mdpkit.loads(f"""
        var x: 0..{n}
        let inside = 0 < x < {n}
        action dear when inside {{ d ~ uniform([-1, 1]); x += d; cost 100 }}
        action cheap when inside {{ d ~ uniform([-1, 1]); x += d }}
        action rest when not inside {{ reward 1 }}
        maximize average""")
    solution = mdpkit.solve(mdp)
    assert solution.action(x=n // 2) == "cheap"
    assert solution.best_actions(x=n // 2) == ["cheap"]
    assert solution.bias[n // 2] == pytest.approx(-((n // 2) ** 2), rel=1e-6)


def test_of_two_equal_gains_the_bias_picks_the_way_out():
    rows = """0 wait -> 0; 0 go -> 0 prob 1/3; 0 go -> 1 prob 2/3; 1 back -> 0 cost 0.3
        1 try -> 0 prob 1/2 reward 0.1; 1 try -> 2 prob 1/2 reward 0.1; terminal 2"""
    solution = mdpkit.solve(
        mdpkit.loads(f"table {{\n{rows.replace(';', chr(10))}\n}}\nmaximize average")
    )
    assert np.abs(solution.values).max() <= solution.error_bound <= 1e-12
    assert solution.bias == pytest.approx([0.2, 0.2, 0])


ORDERS = """param least = 0
var x: 0..5 = 0
action order(q: least..8) {
    d ~ poisson(3, max=20)
    let y = min(x + q, 5)
    cost q + 4 * max(d - y, 0) + 0.2 * y
    x = max(y - d, 0)
}
minimize discounted(0.95)"""


def test_the_solution_of_another_model_applies_by_its_labels():
    mdp, other = mdpkit.loads(ORDERS), mdpkit.solve(mdpkit.loads(ORDERS, params={"least": 1}))
    by_label = mdpkit.evaluate(mdp, lambda state: other.action(**state)).start_value
    assert mdpkit.evaluate(mdp, other).start_value == by_label == pytest.approx(91.157808)
    assert mdpkit.simulate(mdp, other, episodes=2_000, seed=0).mean == pytest.approx(by_label, 0.02)


@pytest.mark.parametrize("run", [mdpkit.evaluate, mdpkit.simulate])
def test_a_solution_whose_action_a_state_lacks_is_refused(run):
    with pytest.raises(MdpError, match=r"x=\d.*order\(0\)|order\(0\).*x=\d"):
        run(mdpkit.loads(ORDERS, params={"least": 1}), mdpkit.solve(mdpkit.loads(ORDERS)))


def test_a_number_that_could_be_a_position_or_an_argument_is_refused():
    with pytest.raises(MdpError, match=r"move\(0\)"):
        mdpkit.evaluate(mdpkit.load("car_rental"), lambda _: 0)


def test_an_objective_of_an_unknown_class_is_refused():
    class Risky(mdpkit.Total):
        pass

    with pytest.raises(MdpError, match="no solver for the objective class Risky"):
        mdpkit.load("forest").with_objective(Risky())


def test_a_rate_of_loss_far_below_the_tolerance_is_an_answer():
    solution = mdpkit.solve(families.blocking(60))
    assert 0 <= solution.start_value <= solution.error_bound + (2 / 3) ** 100 <= 1e-6


@pytest.mark.parametrize(
    ("mdp", "ratio"),
    [
        (lambda: families.overflow(5_000), 11 / 9),
        (lambda: families.overflow(9_000), 11 / 9),
        (lambda: families.gambler(2_000), 1.5),
    ],
)
def test_probabilities_that_underflow_leave_the_others_their_digits(mdp, ratio):
    """Both come to the gambler's ruin."""
    solution = mdpkit.solve(mdp())
    n = len(solution.values) - 1
    exact = ratio ** (np.arange(n + 1.0) - n) - ratio**-n
    assert (np.abs(solution.values - exact) <= solution.errors + 1e-11 * exact).all()
    assert (solution.errors <= 1e-6 * np.maximum(exact, 1e-280)).all()


def test_the_least_probability_of_a_hole_is_the_rest_of_the_most_of_the_goal():
    hole, goal = (mdpkit.solve(families.lake(150, avoid)) for avoid in (True, False))
    # No cell of this lake lets a policy stay for ever, so it ends in the one or the other.
    assert (np.abs(hole.values + goal.values - 1) <= hole.errors + goal.errors + 1e-15).all()
    assert max(hole.error_bound, goal.error_bound) <= 1e-6


@pytest.mark.parametrize(
    ("family", "size"),
    [("clusters", 1_000), ("river", 20_000), ("terrain, average", 80), ("islands", 200)],
)
def test_a_slowly_mixing_model_meets_its_optimality_equations(family, size):
    mdp = families.FAMILIES[family][0](size)
    solution = mdpkit.solve(mdp)
    P, firsts, values = mdp.transitions, mdp.offsets[:-1], solution.values
    assert solution.iterations < 400
    if not mdp.objective.is_average:
        backup = np.maximum.reduceat(mdp.rewards + mdp.objective.discount * (P @ values), firsts)
        assert np.abs(backup - values).max() <= 2 * solution.error_bound <= 2e-6
        return
    assert np.maximum.reduceat(P @ values, firsts) == pytest.approx(values, abs=2e-6)
    taken = (mdp.rewards + P @ solution.bias)[firsts + solution.policy]
    assert taken - solution.bias == pytest.approx(values, abs=2e-6)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("rewarding", [0.01, 1])
def test_many_end_components_with_different_gains_stay_within_the_tolerance(seed, rewarding):
    rng, states = np.random.default_rng(seed), np.arange(1_500).repeat(3)
    targets = np.clip(states[:, None] + rng.integers(-1, 2, (len(states), 3)), 0, 1_499)
    rewards = rng.integers(1, 3, len(states)) * (rng.random(len(states)) < rewarding)
    options = {"objective": mdpkit.Average(), "terminal": rng.random(1_500) < 0.1}
    mdp = families.from_table(targets, 1 / 3, rewards, states, **options)
    solution = mdpkit.solve(mdp)
    best = np.maximum.reduceat(mdp.transitions @ solution.values, mdp.offsets[:-1])
    assert best == pytest.approx(solution.values, abs=2e-6)
    assert mdpkit.evaluate(mdp, solution).values == pytest.approx(solution.values, abs=2e-6)
