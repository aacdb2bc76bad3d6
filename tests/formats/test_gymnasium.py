"""Real environments in, and ours under Gymnasium's own checker."""

import pickle

import numpy as np
import pytest

import mdpkit
from mdpkit import Discounted, Horizon, MdpError, ModelError, Reach, Total
from tests.formats.samples import TEXTS, assert_same_model, model

gym = pytest.importorskip("gymnasium")


def make(name, **options):
    """The latest version of a built-in environment."""
    return gym.make(max(key for key in gym.registry if key.startswith(f"{name}-v")), **options)


def plain_values(table, discount):
    values = np.zeros(len(table))
    for _ in range(200):
        values = np.array(
            [
                max(
                    sum(p * (r + (not done) * discount * values[s]) for p, s, r, done in outcomes)
                    for outcomes in table[state].values()
                )
                for state in range(len(table))
            ]
        )
    return values


@pytest.mark.parametrize(
    ("name", "objective", "start_value"),
    [
        ("Taxi", Total(), 7.93),
        ("Taxi", Discounted(0.9), -1.263323),
        ("CliffWalking", Discounted(0.9), -7.458134),
        ("FrozenLake", Discounted(0.99), 0.542026),
        ("FrozenLake", Reach([15]), 14 / 17),
        ("CliffWalking", Reach([47]), 1),
        ("CliffWalking", Horizon(2, final=np.arange(48.0)), 36 - 2),
    ],
)
def test_known_start_values(name, objective, start_value):
    solution = mdpkit.solve(mdpkit.from_gymnasium(make(name), objective=objective))
    assert solution.start_value == pytest.approx(start_value, abs=1e-6)


@pytest.mark.parametrize("name", ["FrozenLake", "CliffWalkingSlippery"])
def test_every_state_keeps_its_number_and_value(name):
    env = make(name)
    table = env.unwrapped.P
    values = mdpkit.solve(mdpkit.from_gymnasium(env, objective=Discounted(0.9))).values
    assert values[: len(table)] == pytest.approx(plain_values(table, 0.9), abs=1e-6)


def test_the_policy_drives_the_real_taxi():
    env = make("Taxi")
    solution = mdpkit.solve(mdpkit.from_gymnasium(env, objective=Total()))
    (start, _), total, ended = env.reset(seed=3), 0, False
    state = start
    while not ended:
        state, reward, ended, _, _ = env.step(solution.policy[state])
        total += reward
    assert total == pytest.approx(solution.values[start])


def test_steps_have_the_tables_own_rewards_also_after_pickling():
    mdp = mdpkit.from_gymnasium(make("CliffWalkingSlippery"), objective=Total())
    mdp, rng = pickle.loads(pickle.dumps(mdp)), np.random.default_rng(0)
    assert {mdp.step(36, 2, rng)[:2] for _ in range(50)} == {(36, -1), (36, -100)}
    assert (mdp.index(), -1, True) in {mdp.step(35, 2, rng) for _ in range(50)}
    lake = mdpkit.from_gymnasium(make("FrozenLake"), objective=Total())
    assert np.flatnonzero(lake.terminal).tolist() == [5, 7, 11, 12, 15]
    assert {lake.step(14, 2, rng) for _ in range(50)} == {(10, 0, 0), (14, 0, 0), (15, 1, 1)}


def test_the_callers_environment_is_left_alone():
    env, twin = make("FrozenLake"), make("FrozenLake")
    env.reset(seed=1), twin.reset(seed=1)
    mdpkit.from_gymnasium(env, objective=Total())
    assert [env.step(3)[0] for _ in range(20)] == [twin.step(3)[0] for _ in range(20)]


def changed(attribute, value):
    env = make("FrozenLake").unwrapped
    setattr(env, attribute, value(env))
    return env


Lake = type(make("FrozenLake").unwrapped)


class Jackpot(Lake):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, 100 * reward, *rest


class OwnLake(gym.Env):
    """It has the large lake's table, and steps of its own that pay `prize` at the far goal."""

    def __init__(self, prize):
        self.P, self.prize = Lake(map_name="8x8").P, prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return 0, {}

    def step(self, action):
        outcomes = self.P[self.cell][action]
        _, self.cell, reward, ended = outcomes[self.np_random.integers(len(outcomes))]
        return self.cell, self.prize * reward, ended, False, {}


class Restarted(gym.Wrapper):
    def reset(self, **options):
        self.env.reset(**options)
        self.unwrapped.s = 14
        return 14, {}


class Scaled(gym.wrappers.TimeLimit):
    step = gym.wrappers.TransformReward.step


class NearTheGoal(Lake):
    def reset(self, **options):
        return 14, {}


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: "FrozenLake-v1", "expected an environment"),
        (lambda: make("Blackjack"), "no table"),
        (lambda: make("Taxi", fickle_passenger=True), "fickle"),
        (lambda: gym.wrappers.TransformReward(make("FrozenLake"), abs), "TransformReward"),
        (lambda: gym.wrappers.StickyAction(make("FrozenLake"), 0.5), "StickyAction"),
        (Jackpot, "overrides `step`"),
        (lambda: changed("step", lambda env: print), "overrides `step`"),
        (lambda: OwnLake(100), "reward 100.* which P does not list"),
        (lambda: Restarted(make("FrozenLake")), "Restarted changes `reset`"),
        (lambda: Scaled(make("FrozenLake"), 10), "Scaled changes `step`"),
        (NearTheGoal, "overrides `reset`"),
        (lambda: {0: {0: [(1, 0, 0, True)]}, 1: {}}, "every state and action"),
        (lambda: changed("P", lambda env: {0: env.P[0]}), "every state and action"),
        (lambda: changed("P", lambda env: env.P | {5: [[(1, 16, 0, 0)]] * 4}), "state 16"),
        (lambda: changed("P", lambda env: env.P | {0: [[(0.5, 0, 0, 0)]] * 4}), "sum to 0.5"),
    ],
)
def test_an_environment_that_its_table_does_not_describe_is_refused(env, message):
    with pytest.raises(MdpError, match=message):
        mdpkit.from_gymnasium(env(), objective=Total())


def test_a_class_of_its_own_and_a_bare_table_give_the_tables_model():
    lake = mdpkit.from_gymnasium(make("FrozenLake8x8"), objective=Total())
    for env, start in (OwnLake(1), None), (OwnLake(1).P, 0):
        assert_same_model(mdpkit.from_gymnasium(env, objective=Total(), start=start), lake)


class Bare(gym.Env):
    P = ({0: [(0.25, 1, 4.0, True), (0.75, 1, 0.0, True)]}, {0: [(1.0, 1, 0.0, True)]})


class OldStyle(Bare):
    def reset(self):
        return 0

    def step(self, action):
        return 1, 0.0, True, {}


@pytest.mark.parametrize("env", [Bare, OldStyle])
def test_an_environment_needs_only_its_table(env):
    assert mdpkit.solve(mdpkit.from_gymnasium(env(), objective=Total())).start_value == 1


def test_a_random_start_that_is_not_stated_must_be_given():
    env = mdpkit.to_gymnasium(model("queues").with_objective(Total()))
    del env.initial_state_distrib
    with pytest.raises(ModelError, match="pass `start`"):
        mdpkit.from_gymnasium(env, objective=Discounted(0.9))
    assert mdpkit.from_gymnasium(env, objective=Discounted(0.9), start=3).start[3] == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", TEXTS)
def test_check_env_passes(name):
    from gymnasium.utils.env_checker import check_env

    env = mdpkit.to_gymnasium(model(name), render_mode="ansi")
    check_env(env)
    assert env.reset(seed=0)[1]["action_mask"].dtype == np.int8


@pytest.mark.parametrize("name", TEXTS)
def test_episodes_earn_what_the_solver_says(name):
    mdp = model(name)
    if name in ("robot", "machine"):
        mdp = mdp.with_objective(Horizon(5, minimize=mdp.objective.minimize))
    solution, env, returns = mdpkit.solve(mdp), mdpkit.to_gymnasium(mdp), []
    stages = [solution.stage(t) for t in range(getattr(mdp.objective, "n", 0))]
    for seed in range(600):
        (state, _), total, steps, over = env.reset(seed=seed), 0, 0, False
        while not over:
            label = (stages[steps] if stages else solution).action(state)
            state, reward, ended, truncated, info = env.step(env.action_labels.index(label))
            total += reward * getattr(mdp.objective, "discount", 1) ** steps
            steps, over = steps + 1, ended or truncated
            assert info["allowed"]
        returns.append(mdp.objective.sign * total)
    assert abs(np.mean(returns) - solution.start_value) < 4 * np.std(returns) / 600**0.5


def test_an_action_that_is_not_allowed_is_the_states_first():
    env = mdpkit.to_gymnasium(model("robot"))
    assert env.action_labels == ("search", "wait", "recharge")
    assert env.reset(seed=0)[1]["action_mask"].tolist() == [1, 1, 0]
    _, reward, _, _, info = env.step(2)
    assert (reward, info["allowed"]) == (2, False)
    with pytest.raises(MdpError, match="from 0 to 2"):
        env.step(3)


def test_a_model_comes_back_from_its_environment():
    mdp = model("door")
    again = mdpkit.from_gymnasium(mdpkit.to_gymnasium(mdp), objective=Total())
    assert mdpkit.solve(again).values == pytest.approx(-mdpkit.solve(mdp).values)


def test_the_world_changes_across_episodes_until_a_new_seed():
    text = "param r = 1\naction a { reward r; stop }\nafter 2 steps set r = 5\nmaximize total"
    env, rewards = mdpkit.to_gymnasium(mdpkit.loads(text)), []
    for seed in (0, None, None, 0):
        env.reset(seed=seed)
        rewards.append(env.step(0)[1])
    assert rewards == [1, 1, 5, 1]


def test_rendering():
    text, image = (mdpkit.to_gymnasium(model("door"), render_mode=m) for m in ("ansi", "rgb_array"))
    text.reset(seed=0), image.reset(seed=0)
    assert text.render() == "@.#..\n.kD~G\n(row=0, col=0, has_key=false)\n"
    assert image.render()[0, 0].tolist() == [213, 94, 0]
    with pytest.raises(MdpError, match="renders as ansi or human"):
        mdpkit.to_gymnasium(model("robot"), render_mode="rgb_array")


class TwoStarts(OwnLake):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = int(self.np_random.integers(2))
        return self.cell, {}


def test_a_stated_start_is_believed_only_if_the_resets_follow_it():
    env = TwoStarts(1)
    env.initial_state_distrib = np.r_[0.5, 0.5, np.zeros(62)]
    assert mdpkit.from_gymnasium(env, objective=Total()).start[:3].tolist() == [0.5, 0.5, 0]
    env.initial_state_distrib = np.r_[0.95, 0.05, np.zeros(62)]
    with pytest.raises(ModelError, match="starts at random"):
        mdpkit.from_gymnasium(env, objective=Total())


@pytest.mark.parametrize("options", [{}, {"num_envs": 2}])
def test_an_environment_needs_a_reset_and_then_shows_each_step(options, capsys):
    env = mdpkit.to_gymnasium(model("robot"), render_mode="human", **options)
    with pytest.raises(gym.error.ResetNeeded):
        env.action_masks()
    env.reset(seed=0)
    env.step(np.array([1, 1]) if options else 1)
    assert capsys.readouterr().out.count("=") == 2 * options.get("num_envs", 1)
