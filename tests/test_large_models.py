"""Every interface works on a model whose flat form cannot fit, and gives independent values."""

from functools import cache

import numpy as np
import pytest
from scipy import stats

import mdpkit
from mdpkit.cli import main

# 4,096 states that each lead to all the others in 30 ways: 5e8 transitions.
TEXT = """param price = 1 in 1..2
    var level[3]: 0..15 = 0
    action push(n: 0..29) {
        cost 1 + price * n * n / 64
        for i in 0..2 { level[i] ~ binomial(15, (1 + level[i] + n * (i == 0)) / 50) }
        reward level[0]
    }
    maximize discounted(0.9)
    property "more is better" when level[0] < 15:
        value(level = [level[0] + 1, level[1], level[2]]) >= value"""

ENDING = TEXT.replace("reward level[0]", "").replace(
    "maximize", "terminal when level[0] > 12\nmaximize"
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "large.mdp"
    path.write_text(TEXT)
    return path


@cache
def solution():
    mdp = mdpkit.loads(TEXT)
    with pytest.raises(mdpkit.LimitError):
        mdp.operator.tocsr()
    return mdpkit.solve(mdp)


def first_level_alone(objective, *, price=1, pays=True, terminal=None):
    """The other two levels bear on nothing, so 16 states give the same values."""
    level, n = np.arange(16), np.arange(30)[:, None]
    P = stats.binom.pmf(level, 15, ((1 + level + n) / 50)[..., None])
    R = (pays * P @ level - 1 - price * n * n / 64).T
    return mdpkit.MDP.from_arrays(P, R, objective=objective, terminal=terminal)


def assert_same_values(found, small):
    levels = found.mdp.names.variable("level").codes[:, 0]
    assert not found.mdp.operator.is_flat
    assert found.error_bound <= 1e-6
    np.testing.assert_allclose(found.values, small.values[levels], atol=2e-6, rtol=0)


@pytest.mark.parametrize(
    "objective",
    [mdpkit.Discounted(0.9), mdpkit.Discounted(0.9999), mdpkit.Horizon(7), mdpkit.Average()],
    ids=str,
)
def test_it_is_solved_and_evaluated(objective):
    mdp, small = solution().mdp.with_objective(objective), first_level_alone(objective)
    assert_same_values(mdpkit.solve(mdp), mdpkit.solve(small))
    assert_same_values(mdpkit.evaluate(mdp, "uniform"), mdpkit.evaluate(small, "uniform"))


def test_a_total_where_every_step_costs():
    small = first_level_alone(mdpkit.Total(), pays=False, terminal=[13, 14, 15])
    assert_same_values(
        mdpkit.solve(mdpkit.loads(ENDING, objective="maximize total")), mdpkit.solve(small)
    )


def test_a_probability_where_every_policy_ends():
    text = ENDING.replace("level[0] > 12", "level[0] > 12 or level[0] == 2")
    mdp = mdpkit.loads(text, objective="maximize reach(level[0] > 12)")
    small = first_level_alone(mdpkit.Reach(np.arange(16) > 12), terminal=[2, 13, 14, 15])
    assert_same_values(mdpkit.solve(mdp), mdpkit.solve(small))


# The other two levels again bear on nothing. A plant never shrinks, and the largest is a mistake.
PLANTS = """var plant: 0..3 = 0
    var level[3]: 0..15 = 0
    def day(n) {
        for i in 0..2 { level[i] ~ binomial(15, (1 + level[i] + n * (i == 0)) / 50) }
        reward level[0] * [1, 3, 2, 0][plant] - n * n / 64
    }
    action push(n: 0..29) { day(n) }
    action grow { cost 9; k ~ uniform(1..2); plant = min(plant + k, 3); day(0) }
    maximize average"""


def test_an_average_whose_states_differ_in_gain():
    large = mdpkit.loads(PLANTS)
    small = mdpkit.solve(mdpkit.loads(PLANTS.replace("i in 0..2", "i in 0..0")))
    with pytest.raises(mdpkit.LimitError):
        large.operator.tocsr()
    plants, levels = (large.names.variable(name).codes for name in ("plant", "level"))
    states, found = 16 * plants + levels[:, 0], mdpkit.solve(large)
    assert len(set(small.values.round(3))) == 4
    for result in found, mdpkit.evaluate(large, found):
        assert result.error_bound <= 1e-6
        np.testing.assert_allclose(result.values, small.values[states], atol=2e-6, rtol=0)
        np.testing.assert_allclose(result.bias, small.bias[states], atol=1e-4, rtol=0)
    shares = np.bincount(states, found.stationary())
    np.testing.assert_allclose(shares, small.stationary(), atol=1e-6)


def test_loops_that_tie_in_gain_have_a_bias_each():
    mdp = mdpkit.loads("""var side: 0..1; var level[3]: 0..15
        action go(n: 0..1) {
            reward (level[0] - 7.5) * (1 + side) - n
            for i in 0..2 { level[i] ~ binomial(15, 0.25 + level[i] / 30) }
        }
        maximize average""")
    solution = mdpkit.solve(mdp)
    sides, levels = (mdp.names.variable(name).codes for name in ("side", "level"))
    # The mean level closes half of its distance to 7.5 in each step.
    expected = 2 * (levels[:, 0] - 7.5) * (1 + sides)
    assert not mdp.operator.is_flat
    np.testing.assert_allclose(solution.bias, expected, atol=1e-4, rtol=0)


def test_a_probability_where_play_can_go_on_for_ever():
    text = ENDING.replace("level[0] > 12", "level[0] > 12 or level[0] == 2")
    text = text.replace(
        "terminal", "action wait { for i in 1..2 { level[i] ~ uniform(0..15) } }\nterminal"
    )
    mdp = mdpkit.loads(text, objective="maximize reach(level[0] > 12)")
    small = first_level_alone(mdpkit.Reach(np.arange(16) > 12), terminal=[2, 13, 14, 15])
    assert_same_values(mdpkit.solve(mdp), mdpkit.solve(small))


def test_a_method_that_needs_the_flat_form_says_so():
    with pytest.raises(mdpkit.LimitError, match="must be multiplied out for"):
        mdpkit.solve(solution().mdp, method="linear-program")


def test_it_is_simulated():
    estimate = mdpkit.simulate(solution().mdp, solution(), episodes=500, seed=0)
    assert estimate.mean == pytest.approx(solution().start_value, rel=0.03)


def test_it_is_learned():
    run = mdpkit.learn(solution().mdp, mdpkit.QLearning(), steps=500, seed=0)
    assert np.count_nonzero(run.q) > 100


def test_it_is_verified(path):
    report = mdpkit.verify(path)
    assert not report.failures
    assert not report.undecided


def test_it_is_swept(path):
    table = mdpkit.sweep(path, {"price": [1, 2]})
    expected = [mdpkit.solve(first_level_alone(mdpkit.Discounted(0.9), price=p)) for p in (1, 2)]
    found = [point.start_value for point in table.points]
    assert found == pytest.approx([each.values[0] for each in expected])


@pytest.mark.parametrize("command", ["check", "solve"])
def test_commands_take_it(path, command, capsys):
    with pytest.raises(SystemExit) as caught:
        main([command, str(path)])
    assert not caught.value.code
    assert "4,096" in capsys.readouterr().out


def test_it_is_drawn(tmp_path):
    mdpkit.plot.save(mdpkit.plot.overview(solution()), tmp_path / "overview.png")
    assert (tmp_path / "overview.png").stat().st_size > 10_000


def test_it_is_an_environment():
    pytest.importorskip("gymnasium")
    mdp = solution().mdp
    environment = mdpkit.to_gymnasium(mdp)
    environment.reset(seed=0)
    state, reward, *_ = environment.step(8)
    assert reward == mdp.state(state)["level"][0] - 2
    environments = mdpkit.to_gymnasium(mdp, num_envs=5)
    environments.reset(seed=0)
    states, rewards, *_ = environments.step(np.full(5, 8))
    assert rewards.tolist() == [mdp.state(state)["level"][0] - 2 for state in states]
