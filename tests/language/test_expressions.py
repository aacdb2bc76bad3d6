"""Expressions mean what they mean in Python, as constants and as columns."""

import math

import numpy as np
import pytest

import mdpkit
from mdpkit.language import parse_constant
from tests.language.tabulate import compiled

AS_IN_PYTHON = [
    *("x + 2 * 3 - 4", "-x ** 2", "2 ** -1 * x", "2 ** 3 ** 2", "x // 2", "x % 3", "x % -3"),
    *("x / 4", "7.5 // 2 + x % 1.5", "True + True + x", "-(x > 0)", "(x > 0) * (x < 2)"),
    *("0 < x < 2", "x == 1 != 2", "not x", "not x == 1", "x or 5", "x and 5", "x or 0.5"),
    *(
        "6 // x if x else 9",
        "x != 0 and 6 // x",
        "x == 0 or 6 // x",
        "1 if x < 0 else 2 if x else 3",
    ),
    *("x in {1, 2}", "x not in [0, 1]", "x in [i * i for i in range(100)]", "[x, 1] == [1, x]"),
    *("min(x, 1, 2)", "max([x, 0.5])", "abs(x)", "round(x / 2)", "round(x / 3, 2)", "+x"),
    *("floor(x / 2)", "ceil(x / 2)", "sqrt(x + 2)", "exp(x)", "log(x + 3)", "log(x + 3, 2)"),
    *("lgamma(x + 3)", "comb(5, x + 2)", "comb(60, 30) % (x + 9)", "len([1] * 3 + [x])"),
    *("sum([])", "prod([])", "any([])", "all([])", "sum(i for i in range(x))", "1_000 + .5 + x"),
    *("max(i * x for i in range(100))", "prod(i + 1 for i in range(x + 2))", "len({x, 1, 1})"),
    *("sum(0.5 * i for i in range(100) if i % 3 == x)", "all(i < 1 for i in range(x))"),
    *("[[1, 2], [3]][x > 0][0]", "[[1, 0.5], [2, 0.25]][x > 0][1]", "[1, 2, 3, 4, 5][x + 2]"),
    *("sum(len([j for j in range(i)]) for i in range(x + 2))", "2 ** 62 + x - 2 ** 62"),
    *("([i for i in range(x)] + [7, x] + [])[1]", "x / 2 in [i / 2 - 1 for i in range(99)]"),
    *("[i for i in range(x)] == [0]", "sum(a * b for a in [1, x] for b in [2, 3] if a != b)"),
]


def written(text):
    return text.replace("range(", "(0..-1 + ")


@pytest.mark.parametrize("text", AS_IN_PYTHON)
def test_as_in_python(text):
    expected = [float(eval(text, vars(math) | {"x": x})) for x in range(-2, 3)]
    step = f"action go {{ reward {written(text)} }}"
    assert compiled(f"var x: -2..2; {step}").rewards == pytest.approx(expected, rel=1e-14)
    constants = [compiled(f"param x = {x}; {step}").rewards[0] for x in range(-2, 3)]
    assert constants == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x * 2 ** 62 * 2", "overflow"),
        ("9223372036854775807 + x", "overflow"),
        ("(x + 1) ** 64", "overflow"),
        ("9 ** 9 ** 9 ** 9", "overflow"),
        ("prod(i + x for i in 1..100)", "overflow"),
        ("sum(2 ** 62 + x for i in 1..100)", "overflow"),
        ("comb(200, 99 + x)", "overflow"),
        ("1e308 * (x + 9)", "overflow"),
        ("exp(1000 * x)", "overflow"),
        ("floor(1e30 * x)", "overflow"),
        ("round(1.7e308 + x, -308)", "overflow"),
        ("1 // x", "division by zero"),
        ("1 % x", "division by zero"),
        ("1 / x", "division by zero"),
        ("x ** -1", "division by zero"),
        ("sqrt(-x)", "not a real number"),
        ("log(x)", "not a real number"),
        ("(-x) ** 0.5", "not a real number"),
        ("[1, 2][x - 1]", "index -1"),
        ("[1, 2][x / 1]", "must be an integer"),
        ("min(i for i in 1..x)", "empty list"),
        ("up + x", "the name `up`"),
        ("[x] + 1", "the list"),
    ],
)
def test_what_numpy_would_let_pass(text, cause):
    with pytest.raises(mdpkit.ModelError, match=cause):
        compiled(f"var x: 0..1; action go {{ reward {text} }}")


@pytest.mark.parametrize(
    "body",
    [
        "reward 0.1 + 0.2 - 0.3",
        "reward 1 - 0.9999 - 0.0001",
        "reward 0.1; reward 0.2; cost 0.3",
        "reward sum([0.1, 0.2, -0.3])",
        "reward sum(0.1 if i < 100 else -10 for i in 0..100)",
        "chance { 0.1: reward 9; else: cost 1 }",
        "k ~ binomial(30, 0.3); reward k - 9",
        "reward 0.3; k ~ uniform(1..3); cost k * 0.15",
    ],
)
def test_a_sum_that_is_zero_but_for_rounding_is_zero(body):
    assert compiled(f"action go {{ {body} }}").rewards.tolist() == [0]


def test_a_small_reward_is_kept():
    rewards = compiled("action a { reward 1e-300 }; action b { reward 1; cost 1 - 1e-12 }").rewards
    assert rewards == pytest.approx([1e-300, 1e-12], rel=1e-3, abs=0)


@pytest.mark.parametrize("text", ["1e308", "1.5e308 - 0.5e308", "sum(1e306 for i in 1..100)"])
def test_a_huge_reward_is_kept(text):
    assert compiled(f"action go {{ reward {text} }}").rewards[0] == pytest.approx(1e308)


def test_a_record_keeps_the_type_of_each_field():
    text = "var x: 0..1; let jobs = [[1, 0.5], [0, 0.25]]"
    mdp = compiled(f"{text}; action go {{ reward jobs[x][1]; x = jobs[x][0] }}")
    assert mdp.rewards.tolist() == [0.5, 0.25]
    assert mdp.transitions.indices.tolist() == [1, 0]


def test_a_list_parameter_may_be_a_list_or_an_array():
    text = "param P = [[1]]; var s: 0..len(P) - 1; action go { s ~ categorical(P[s]) }"
    matrix = np.array([[0.25, 0.75, 0], [0, 0, 1], [0.5, 0.25, 0.25]])
    for given in (
        matrix,
        matrix.astype(np.float32),
        matrix.tolist(),
        [[0.25, 0.75], [0, 0, 1], matrix[2]],
    ):
        assert (compiled(text, P=given).transitions.toarray() == matrix).all()


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3", 3),
        ("-1/4", -0.25),
        ("1e3", 1000.0),
        ("true", True),
        ("[1, [2.5]]", [1, [2.5]]),
        ("up", "up"),
    ],
)
def test_parse_constant(text, value):
    parsed = parse_constant(text, "--set p")
    assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.parametrize("text", ["", "1 +", "1 / 0", "[a]", "__import__('os')", "1; 2"])
def test_a_bad_constant_names_its_origin(text):
    with pytest.raises(mdpkit.ModelError, match="--set p:1:"):
        parse_constant(text, "--set p")


@pytest.mark.parametrize("items", ["1, -2, 3", "1.5, -2e3, 3.0", "1, -2.5, 10E-1"])
@pytest.mark.parametrize("end", ["", ",\n", ", 1/2", ", 1e300"])
def test_a_long_list_of_numbers_keeps_the_type_of_each(items, end):
    text = "[" + ",\n ".join([items] * 9) + end + "]"
    assert repr(parse_constant(text, "xs")) == repr(eval(text))


@pytest.mark.parametrize("text", ["100%-p", "5% + p", "p*10%+2", "2.5 % - p", "(100%\n - p)"])
def test_a_percentage_is_never_a_remainder(text):
    with pytest.raises(mdpkit.ModelError, match="could be a percentage"):
        compiled(f"param p = 3; action go {{ reward {text} }}")


@pytest.mark.parametrize("text", ["10 % -p", "10%p", "10% p", "7%-3", "10%(-p)", "p%-2", "(10)%-p"])
def test_a_remainder_is_no_percentage(text):
    mdp = compiled(f"param p = 3; action go {{ reward {text} }}")
    assert mdp.rewards.tolist() == [eval(text, {"p": 3})]


@pytest.mark.parametrize("draw", ["bernoulli(p)", "binomial(1, p)", "geometric(p, max=1)"])
@pytest.mark.parametrize(
    ("p", "outcomes"), [("0.7 + 0.2 + 0.1", 1), ("1 - 5e-16", 2), ("1e-20", 2)]
)
def test_only_rounding_makes_a_trial_certain(draw, p, outcomes):
    mdp = compiled(f"let p = {p}; var x: 0..1 = 0; action go {{ x ~ {draw} }}")
    assert np.diff(mdp.transitions.indptr)[0] == outcomes
