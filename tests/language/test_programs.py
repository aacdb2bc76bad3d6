"""Declarations and statements, each against numbers worked out by hand."""

import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats

import mdpkit
from mdpkit import Average, Discounted, Total
from mdpkit.core import progress
from mdpkit.language import EvaluatedParameter, Model
from mdpkit.language.exploration.guessing import Rays
from tests.language.tabulate import check_storage, compiled, start, states, steps


def drawn(distribution, most=400):
    text = f"var x: 0..{most} = 0; action go {{ x ~ {distribution} }}; terminal when x > 0"
    return steps(compiled(text))[0, "go"][1]


def test_words_that_are_not_reserved():
    mdp = compiled("""
        param cost = 2; param lambda = 0.5; param chance = 0.25; param γ = 0.9
        var total: 0..1 = 0; var moves: 0..2 = 0; var stop: bool = false; var 库存[2]: 0..1 = 0
        let max = 1
        def move(step) { cost cost * step }
        action stop { stop }
        action move(n: 0..max) when moves < 2 {
            moves += 1; stop = true; 库存[0] = max(0, n); move(n)
            chance { chance: total = 1; else: reward lambda }
        }
        maximize discounted(γ)""")
    assert mdp.actions(0) == ["stop", "move(0)", "move(1)"]
    assert mdp.rewards[:3].tolist() == [0, 0.375, -1.625]


def test_where_a_statement_ends():
    mdp = compiled("""
        var x: {
            low,   # a comment
            high,
        } = low
        action go
        {
            if x == low { x = high }

            # between
            else
            { reward (1 +
                2) }
            chance {
                0.5: if true { cost 2 }
                else: pass
            };;
        }""")
    assert steps(mdp) == {("low", "go"): (-1, {"high": 1}), ("high", "go"): (2, {"high": 1})}


def test_states_are_sorted_as_declared():
    mdp = compiled("var b: {z, a}; var a2: {7, -1}; action go { stop }")
    assert states(mdp) == [("z", -1), ("z", 7), ("a", -1), ("a", 7), "end"]
    assert mdp.index(b="a", a2=-1) == 2


def test_names_compare_by_spelling():
    text = "var a: {low, high}; var b: {high, mid, low}; action go { reward a == b }"
    assert compiled(text).rewards.tolist() == [0, 0, 1, 1, 0, 0]


def test_arguments_depend_on_the_state_and_on_each_other():
    mdp = compiled("var x: 1..2; action go(d: {right, left}, n: 1..x, m: n..1) when n + x < 4 { }")
    assert mdp.actions(1) == ["go(right, 1, 1)", "go(left, 1, 1)"]
    flags = compiled("action set(on: bool, p: [0.5, 1.5]) when on { reward p }")
    assert flags.actions(0) == ["set(true, 0.5)", "set(true, 1.5)"]


def test_an_open_start_leaves_out_terminal_states():
    text = "var x: 0..2; action go { x = 0 }; terminal when x == 0"
    assert start(compiled(text)) == {1: 0.5, 2: 0.5}
    assert start(compiled(text.replace("0..2", "0..2 = 0"))) == {0: 1}


def test_a_random_start():
    text = "var x: 0..1; var y: 0..10**12; start { d ~ uniform(0..1); y = x + d }; action go { }"
    assert start(compiled(text.replace("10**12", "10**12 = 0"))) == dict.fromkeys(
        [(0, 0), (0, 1), (1, 1), (1, 2)], 0.25
    )
    assert start(compiled(text.replace("start {", "start { x = 1;"))) == {(1, 1): 0.5, (1, 2): 0.5}


def test_stop_keeps_what_was_earned_and_skips_the_rest():
    mdp = compiled("""
        var x: 0..0
        action go { reward 1; chance { 0.25: { x = 7; stop; reward 100 }; else: pass } }
        each step { cost 4 }""")
    assert steps(mdp) == {(0, "go"): (-2, {0: 0.75, "end": 0.25})}


def test_minimize_counts_costs():
    text = "action go { chance { 0.5: cost 10; else: reward 2 } }\nminimize average"
    mdp = mdpkit.loads(text)
    assert (mdp.rewards.tolist(), mdp.outcomes.rewards.tolist()) == ([4], [10, -2])
    assert mdp.with_objective(Total()).rewards.tolist() == [-4]


def test_a_let_reads_the_state_where_it_is_used():
    text = "var x: 0..1 = 0; let now = x; action go { let was = x; x = 1; reward 10 * now + was }"
    assert compiled(text).rewards.tolist() == [10, 11]


def test_a_list_grows_as_the_state_says():
    body = "let near = []; for i in 0..2 { if abs(i - x) == 1 { near += [i] } }; x ~ uniform(near)"
    found = steps(compiled(f"var x: 0..2; action go {{ {body} }}"))
    assert [following for _, following in found.values()] == [{1: 1}, {0: 0.5, 2: 0.5}, {1: 1}]


def test_a_def_in_a_comment_hides_no_keyword():
    assert compiled("# def reward(n) { }\naction go { reward(2) }").rewards[0] == 2


def test_an_array_is_copied():
    text = "var q[2]: 0..1 = [0, 1]; action swap { let was = q; q[0] = was[1]; q[1] = was[0] }"
    assert steps(compiled(text))[(0, 1), "swap"][1] == {(1, 0): 1}


@pytest.mark.parametrize(
    ("written", "exact", "most"),
    [
        ("poisson(4, max=9)", stats.poisson(4), 9),
        ("poisson(0.1, max=40)", stats.poisson(0.1), 40),
        ("poisson(300, max=400)", stats.poisson(300), 400),
        ("geometric(0.3, max=50)", stats.geom(0.3, loc=-1), 50),
        ("binomial(12, 0.3)", stats.binom(12, 0.3), 12),
        ("binomial(3000, 0.5)", stats.binom(3000, 0.5), 3000),
    ],
)
def test_distributions_keep_their_whole_tail(written, exact, most):
    masses = [*exact.pmf(np.arange(most)), exact.sf(most - 1)]
    found = drawn(written, most)
    assert list(found) == list(range(most + 1))
    assert list(found.values()) == approx(masses, rel=1e-10, abs=1e-300)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("bernoulli(0.7 + 0.2 + 0.1)", {1: 1}),
        ("binomial(3, 0)", {0: 1}),
        ("binomial(3, 1)", {3: 1}),
        ("binomial(2, 0.5)", {0: 0.25, 1: 0.5, 2: 0.25}),
        ("poisson(0, max=5)", {0: 1}),
        ("poisson(2, max=0)", {0: 1}),
        ("geometric(0, max=5)", {5: 1}),
        ("geometric(1, max=5)", {0: 1}),
        ("uniform({1, 1, 2})", {1: 0.5, 2: 0.5}),
        ("uniform([1, 1, 1, 2])", {1: 0.75, 2: 0.25}),
        ("categorical([0.5, 0, 0.5])", {0: 0.5, 2: 0.5}),
        ("categorical(weights=[1, 3])", {0: 0.25, 1: 0.75}),
    ],
)
def test_distributions_at_their_edges(written, expected):
    assert drawn(written) == approx(expected, rel=1e-15)


def test_else_after_a_full_sum_adds_no_state():
    text = (
        "var x: 0..9 = 0; action go { chance { 0.7: x = 0; 0.2: x = 1; 0.1: x = 2; else: x = 9 } }"
    )
    assert states(compiled(text)) == [0, 1, 2]


def test_a_row_that_is_nearly_whole_is_stored_whole():
    text = "var x: 0..2; action go { chance { 0.3333333333: x = 0; 0.6666666666: x = 1 } }"
    check_storage(compiled(text))


def test_an_unlikely_outcome_stays_possible():
    text = """var x: 0..1 = 0
        action go { x = 1; for i in 1..9 { c ~ bernoulli(1e-90); x *= c } }"""
    assert states(compiled(text)) == [0, 1]


def test_forty_dice_are_summed_without_listing_their_paths():
    body = "let s = 0; for i in 1..40 { d ~ uniform(1..6); s += d }; reward s == 140"
    ways = sum((-1) ** k * math.comb(40, k) * math.comb(139 - 6 * k, 39) for k in range(17))
    assert compiled(f"action roll {{ {body} }}").rewards[0] == approx(
        Fraction(ways, 6**40), rel=1e-12
    )


def test_a_fault_that_cannot_be_reached_is_no_fault():
    mdp = compiled("""
        var x: 0..4 = 0
        action go when x != 3 {
            while x == 1 { }
            reward 1 if x == 0 else 6 // (x - 1)
            chance { 0: x += 1; else: x += 2 }
        }
        terminal when x == 4 or 1 // (x - 1) == 7""")
    assert steps(mdp) == {(0, "go"): (1, {2: 1}), (2, "go"): (6, {4: 1})}


def test_the_side_that_is_not_taken_may_be_a_faulty_constant():
    assert compiled("param n = 0; let r = 1 / n; action a { reward r if n else 2 }").rewards[0] == 2


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ("x += 1", 100_001),
        ("x += 4; y += 1", 25_001),
        ("if y == 2 { y = 0; x += 5 } else { y += 1 }", 60_001),
        ("chance { 0.5: x += 1; else: y = 1 - y }", 200_002),
    ],
)
def test_a_long_thin_model_in_a_huge_box_takes_few_rounds(body, count):
    reports = []
    with progress.listening(lambda *report: reports.append(report)):
        mdp = compiled(f"""
            var y: 0..10**6 = 0; var x: 0..10**6 = 0
            action go {{ {body} }}
            terminal when x == 100_000""")
    assert mdp.n_states == count
    assert 0 < len(reports) < 200


def test_a_hundred_flags_do_not_overflow_a_key():
    mdp = compiled(
        "var on[100]: bool = false; action go { on[sum(on)] = true }; terminal when all(on)"
    )
    assert [sum(state) for state in states(mdp)] == list(range(101))


@pytest.mark.parametrize("threads", ["1", "3"])
def test_many_batches_make_one_model(threads, monkeypatch):
    monkeypatch.setenv("MDPKIT_THREADS", threads)
    n = 300
    mdp = compiled(f"""
        var a: 0..{n - 1} = 0; var b: 0..{n - 1} = 0
        action go(k: 0..1) {{
            reward a - b * k
            chance {{ 0.25: a = (a + 1) % {n}; else: b = (b + k) % {n} }}
        }}""")
    check_storage(mdp)
    a, b, k = np.indices((n, n, 2)).reshape(3, -1)
    assert (mdp.rewards == a - b * k).all()
    means = 0.25 * ((a + 1) % n * n + b) + 0.75 * (a * n + (b + k) % n)
    assert (mdp.transitions @ np.arange(n * n) == means).all()


def test_a_large_constant_counts_once_however_often_it_is_used(monkeypatch):
    monkeypatch.setenv("MDPKIT_MAX_TERMS", "500")
    text = f"var x: 0..1; let f(i) = xs[i]; let xs = {list(range(300))}"
    assert compiled(f"{text}; action go {{ reward f(x) + f(x + 1) + f(9) }}").rewards[1] == 12


def test_objectives():
    text = "param g = 0.5; var x: 0..2 = 0; action go { x += 1; cost 1 }; terminal when x == 2"

    def objective(words):
        return mdpkit.loads(text, objective=words).objective

    assert objective("maximize discounted(g)") == Discounted(0.5)
    assert objective("minimize average") == Average(minimize=True)
    assert objective("maximize reach(x >= 1)").target.tolist() == [False, True, True]
    horizon = objective("minimize horizon(3, discount=g, final=6 // (2 - x))")
    assert (horizon.n, horizon.discount, horizon.final.tolist()) == (3, 0.5, [3, 6, 0])


@pytest.mark.parametrize("action", ["action go when x < 2 { x += 1 }", "action go { x += 1 }"])
def test_a_target_needs_no_way_on(action):
    mdp = mdpkit.loads(f"var x: 0..2 = 0; {action}; maximize reach(x == 2)")
    assert mdp.terminal.tolist() == mdp.objective.target.tolist() == [False, False, True]


def test_the_states_beyond_a_target_may_be_too_many(monkeypatch):
    monkeypatch.setenv("MDPKIT_MAX_STATES", "1000")
    mdp = mdpkit.loads("var x: 0..10**9 = 0; action go { x += 1 }; maximize reach(x == 2)")
    assert states(mdp) == [0, 1, 2]


def test_the_limits_of_a_start_are_for_each_initial_state(monkeypatch):
    monkeypatch.setenv("MDPKIT_MAX_OUTCOMES", "1000")
    mdp = compiled("var x: 0..99; var y: 0..99 = 0; start { y ~ uniform(0..x) }; action go { }")
    assert start(mdp)[9, 3] == approx(1 / 100 / 10)


def test_play_goes_on_past_a_target_where_it_can():
    mdp = mdpkit.loads(
        "var x: 0..2 = 0; action go { x = (x + 1) % 3; cost 1 }; maximize reach(x == 1)"
    )
    assert mdp.rewards.tolist() == [-1, -1, -1]


def test_changes_add_up_over_the_same_states():
    mdp = compiled("""
        param jump = 0; param pay = 1; param twice = 2 * pay
        var x: 0..9 = 0
        action go { x = jump; reward twice }
        after 20 steps set jump = 5
        after 10 steps set pay = pay + 1, jump = 3
        after 20 steps set pay = pay * 10""")
    worlds = [mdp, *(change.world for change in mdp.changes)]
    assert [change.steps for change in mdp.changes] == [10, 20]
    assert all(states(world) == [0, 3, 5] for world in worlds)
    assert [steps(world)[5, "go"] for world in worlds] == [(2, {0: 1}), (4, {3: 1}), (40, {5: 1})]


PARAMETERS = """
    param n = 3 in 1..2 * m; param m = 5; param p = 1 in 0.0..1.0; param on = true
    param xs = [1, 2]
    assume n <= m
    action go { reward n + m + p + on + sum(xs) }
    maximize average"""


def test_parameters_describe_themselves():
    model = Model(PARAMETERS)
    assert model.parameters == (
        EvaluatedParameter("n", 3, (1, 10), "integer"),
        EvaluatedParameter("m", 5, None, "integer"),
        EvaluatedParameter("p", 1, (0.0, 1.0), "real"),
        EvaluatedParameter("on", True, None, "bool"),
        EvaluatedParameter("xs", [1, 2], None, "list"),
    )
    assert (model.admits({"n": 5}), model.admits({"n": 6})) == (True, False)


def test_a_range_does_not_limit_a_setting():
    params = {"n": np.float64(20), "m": 30.5, "p": 4, "on": False, "xs": range(4)}
    assert Model(PARAMETERS).compile(params).rewards[0] == 60.5


@pytest.mark.parametrize(
    "params",
    [
        {"n": 2.5},
        {"n": "3"},
        {"n": 10**30},
        {"p": math.nan},
        {"p": None},
        {"on": 2},
        {"xs": 3},
        {"xs": [None]},
        {"m": [1]},
    ],
)
def test_a_setting_of_the_wrong_kind_is_refused(params):
    with pytest.raises(mdpkit.ModelError, match=f"`{next(iter(params))}`"):
        Model(PARAMETERS).compile(params)


def test_a_step_gives_a_reward_that_occurs_also_after_pickling():
    mdp = compiled("action go { cost 1; chance { 0.5: reward 11; else: reward 1 } }")
    copy, rng = pickle.loads(pickle.dumps(mdp)), np.random.default_rng(0)
    assert {copy.step(0, 0, rng)[1] for _ in range(30)} == {0, 10}


def up_and_down(p, last=""):
    return f"""var x: 0..90
        action go {{
            more ~ binomial(90 - x, {p}); x += more; reward more
            let is_all = more == 88 and x == 90
            if x == 7 {{ stop }}
            less ~ binomial(x, {p}); x -= less
            {last}
        }}"""


def test_draws_that_many_states_share_multiply_as_matrices():
    mdp = compiled(up_and_down(0.3, "again ~ binomial(90 - x, 0.3); x += again; cost x"))
    k = np.arange(91)
    up = stats.binom.pmf(k - k[:, None], 90 - k[:, None], 0.3)
    down = stats.binom.pmf(k[:, None] - k, k[:, None], 0.3)
    going_on = (up * (k != 7)) @ down @ up
    assert mdp.transitions.toarray()[:-1] == approx(np.c_[going_on, up[:, 7]], rel=1e-11, abs=0)
    assert mdp.rewards[:-1] == approx(0.3 * (90 - k) - going_on @ k)


def test_shared_draws_keep_the_unlikely_possible():
    matrix = compiled(up_and_down(1e-30)).transitions
    assert np.diff(matrix.indptr)[:-1].tolist() == [92] * 8 + [91] * 83


def test_a_fault_in_a_shared_draw_blames_only_the_states_that_lead_to_it():
    with pytest.raises(mdpkit.ModelError, match=r"division by zero(.*\n)+.*in state \(x=2\)"):
        compiled(up_and_down(0.5, "reward 1 / (1 - is_all)"))


@pytest.mark.parametrize(
    "objective", ["maximize reach(x == 1 or x > 2)", "minimize horizon(3, final=2 * x)"]
)
def test_an_objective_prints_as_it_was_written(objective):
    text = "var x: 0..3; action go { }\n" + objective.replace(" or ", " # a note\n  or ")
    assert str(compiled(text).objective) == objective


@pytest.mark.parametrize("sense", ["maximize", "minimize"])
def test_a_large_model_steps_as_its_table_of_outcomes_does(sense):
    mdp = compiled(f"""var x: 0..29_999
        action go(n: 0..x % 3) {{
            k ~ uniform(0..4); reward k * n; x = x // 2 + k
            if k == n {{ stop }}
        }}
        terminal when x % 100 == 0
        {sense} total""")
    copy, table = pickle.loads(pickle.dumps(mdp)), mdp.outcomes
    for state in [*range(0, mdp.n_states, 37), mdp.n_states - 2, mdp.n_states - 1]:
        action = len(mdp.actions(state)) - 1
        drawn = table.draw(mdp.offsets[state] + action, np.random.default_rng(state).random())
        expected = table.next_states[drawn], table.rewards[drawn]
        following, reward, _ = copy.step(state, action, np.random.default_rng(state))
        assert (following, copy.objective.sign * reward) == expected


def test_a_power_is_an_integer_wherever_its_exponent_is_not_negative():
    text = "var x: 0..8; action a { let k = 2 ** (x - 1); reward k; if x > 0 { x = min(k, 8) } }"
    mdp = compiled(text)
    assert mdp.transitions.indices.tolist() == [0, 1, 2, 4, 8, 8, 8, 8, 8]
    assert type(mdp.rewards) is np.ndarray
    assert mdp.rewards.tolist() == [2.0 ** (x - 1) for x in range(9)]
    with pytest.raises(mdpkit.ModelError, match=r"real number 0\.5"):
        compiled(text.replace("x > 0", "x >= 0"))


def test_a_deep_model_whose_stride_grows_takes_few_rounds(monkeypatch):
    rounds, learn = [], Rays.learn
    monkeypatch.setattr(Rays, "learn", lambda *given: rounds.append(learn(*given)))
    mdp = compiled("""var x: 0..10**8 = 0; var v: 0..10_000 = 0
        action a { v += 1; x += v }
        terminal when v == 10_000""")
    assert mdp.state(10_000) == {"x": 50_005_000, "v": 10_000}
    assert len(rounds) < 100
